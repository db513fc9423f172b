"""What `pip install` and `uv pip install` have in common: a list of requirements."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._core.process import Environ, is_on
from .._core.requirements import Wanted, satisfies
from .._core.versions import format_version
from .._host.installed import Distribution
from .._host.python import TargetPython
from .._host.torch import Torch
from .options import OPERAND, Grammar, Option, Options
from .protocol import Action, CommandFacts, Frontend, Step
from .reinstall import REINSTALL_ALONE, by_name_from_source
from .request import Activity, Request
from .requirement_files import Requirements, with_hashes

BUILD_TEXT = "build extensions against the installed torch, and other packages as usual"
PIN_FILE = "<keep-torch.txt>"
_ELSEWHERE = ("--target", "--prefix", "--root", "--dry-run")
_DROPPED_BY_PIP = ("--global-option", "--build-option", "--install-option")
_PARALLEL = re.compile(r"(?<!\S)(?:-j|--parallel)[= ]?(\d*)(?!\S)")
_WHERE_AND_HOW = """
    --user --break-system-packages --system --no-compile --no-deps --quiet --no-cache-dir
    --link-mode --force-reinstall --python --root-user-action
""".split()


def add_extras(
    arguments: Sequence[str], wanted: Sequence[Wanted], extras: Mapping[str, str], notes: list[str]
) -> list[str]:
    """Give each bare name the extra without which it installs an empty package."""
    words = list(arguments)
    for item in wanted:
        if item.name not in extras or item.extras or item.location or item.hashes:
            continue
        usable = re.sub(r"^[\w.-]+", rf"\g<0>[{extras[item.name]}]", item.text)
        notes.append(f"installing {usable}: {item.name} alone is an empty package")
        if item.text in words:
            words[words.index(item.text)] = usable
        else:
            words.append(usable)
    return words


class InstallCommand(Frontend):
    """`TOOL GENERAL-OPTIONS VERB ARGUMENTS`, where `head` is all up to the arguments."""

    switches_for_torch: tuple[str, ...] = ()  # for the rebuild of an extension of torch

    def __init__(
        self,
        head: tuple[str, ...],
        general: Options,
        arguments: Sequence[str],
        grammar: Grammar,
        environ: Environ,
    ) -> None:
        self.head, self.verb, self.general = head, head[-1], general
        self.needs_network = self.can_prefetch = True
        self.arguments = grammar.parse(arguments)
        self._words = list(arguments)
        self.given_words = list(arguments)
        self._extension_config: dict[str, str] = {}
        if self.arguments.has(*_DROPPED_BY_PIP):
            self._translate_dropped_options()
        self.argv = (*head, *self._words)
        implied = grammar.from_variables(environ, general, self.arguments)
        requirements = Requirements([*implied, *general, *self._requirement_options()], environ)
        self.options, self.index_options = requirements.options, requirements.index_options
        options = self.options
        has_index = not options.has("--no-index")
        self.request = Request(
            Activity.PACKAGES,
            wanted=tuple(requirements.wanted),
            installs=self.verb in ("install", "sync") and not options.has(*_ELSEWHERE),
            for_user=options.has("--user"),
            with_dependencies=not options.has("--no-deps"),
            keeps_installed=self.verb == "install"
            and not options.has("--upgrade", "--force-reinstall", "--ignore-installed"),
            makes_wheels=self.verb == "wheel",
            wheel_folders=(Path(options.last("--wheel-dir") or "."),),
            uses_index=has_index,
            is_offline=not has_index or options.has("--offline") or is_on("PIP_NO_INDEX", environ),
            extension_config=self._extension_config,
        )

    def _requirement_options(self) -> list[Option]:
        if self.verb != "sync":
            return list(self.arguments)
        return [
            o._replace(name="--requirement") if o.name == OPERAND else o for o in self.arguments
        ]

    def _translate_dropped_options(self) -> None:
        """pip 25.3 removed --global-option and --build-option, and 23.1 --install-option."""
        text = " ".join(self.arguments.values(*_DROPPED_BY_PIP))
        counts = [count for count in _PARALLEL.findall(text) if count]
        self.implied_variables = {"MAX_JOBS": counts[-1]} if counts else {}
        results = [f"{name}={value}" for name, value in self.implied_variables.items()]
        kept = list(self.arguments.without(*_DROPPED_BY_PIP))
        rest = " ".join(_PARALLEL.sub("", text).split())
        if rest not in ("", "build_ext"):
            setting = f"--build-option={rest}"
            self._extension_config = {"--build-option": rest}
            results.append(f"--config-settings={setting}")
            kept.insert(0, Option("--config-settings", setting, (results[-1],)))
        self.arguments = Options(kept)
        self._words = self.arguments.words
        result = " ".join(results) or "nothing, as it is the default"
        self.notes = (f"pip dropped --global-option; `{text}` becomes {result}",)

    def torch_pin(self, facts: CommandFacts) -> tuple[str, str] | None:
        """Give the option, and the line for its file, that keep the installed torch."""
        torch = facts.torch
        if self.verb in ("install", "sync") and torch and torch.pin:
            return None if self.request.named("torch") else ("--constraint", f"torch=={torch.pin}")
        return None

    def usable_arguments(self, extras: Mapping[str, str], notes: list[str]) -> list[str]:
        """Give the arguments, with the extra that a bare name needs."""
        wanted = () if self.verb == "sync" else self.request.wanted  # sync takes only files
        return add_extras(self._words, wanted, extras, notes)

    def arguments_to_run(self, facts: CommandFacts, notes: list[str]) -> list[str]:
        return self.usable_arguments(facts.extras, notes)

    def files_by_variable(self, option: str, environ: Environ) -> list[str]:
        """Give the files of a variable that this option would override."""
        return []

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        head, files = list(self.head), {}
        if pin := self.torch_pin(facts):
            for file in [PIN_FILE, *self.files_by_variable(pin[0], facts.environ)]:
                head += [pin[0], file]
            files[PIN_FILE] = pin[1]
        words = self.arguments_to_run(facts, notes)
        force = self.arguments.only("--force-reinstall").words
        if not (force and (pin or facts.has_new_torch) and self.request.with_dependencies):
            return [Step(Action.BUILD, BUILD_TEXT, (*head, *words), files)]
        notes.append(f"{force[0]} is applied to the named packages only, so that torch stays")
        unforced = [word for word in words if word not in force]
        return [
            Step(Action.BUILD, BUILD_TEXT, (*head, "--no-deps", *words), files),
            Step(Action.BUILD, "install what they depend on", (*head, *unforced), files),
        ]

    def other_sites(self, python: TargetPython) -> list[Path]:
        if target := self.options.last("--target"):
            return [Path(target).absolute()]
        prefix, root = self.options.last("--prefix"), self.options.last("--root")
        if not (prefix or root):
            return []
        place = Path(prefix).absolute() if prefix else python.prefix
        if root:
            place = Path(root).absolute() / place.relative_to("/")
        site = f"lib*/python{format_version(python.version[:2])}*/*-packages"
        return sorted([*place.glob(site), *place.glob(f"local/{site}")])  # Debian adds local/

    def may_change_torch(self, torch: Torch | None) -> bool:
        named = self.request.named("torch")
        if not self.request.installs:
            return False
        if named is None:
            return torch is None and self.request.with_dependencies and self.verb != "sync"
        if torch is None or named.location or self.options.has("--upgrade", "--force-reinstall"):
            return True
        return not satisfies(torch.pin, named.specifier)

    def torch_install(self, pins: Mapping[str, str], folder: Path) -> list[str]:
        """Give the install of torch alone. The other pins make its dependencies fit them too."""
        hashes = {item.name: item.hashes for item in self.request.wanted if item.hashes}
        lines = {name: with_hashes(pin, hashes.get(name, ())) for name, pin in pins.items()}
        torch, constraints = folder / "torch.txt", folder / "resolved.txt"
        torch.write_text(lines.pop("torch") + "\n")
        constraints.write_text("".join(f"{c}\n" for c in lines.values() if "@ git+" not in c))
        options = self.arguments.only(*_WHERE_AND_HOW).words + self.index_options.words
        if hashes or self.options.has("--require-hashes"):
            options.append("--require-hashes")
        return [*self.head[:-1], "install", *options, "-r", str(torch), "-c", str(constraints)]

    def rebuild_command(
        self,
        package: Distribution,
        source: Sequence[str] | None,
        facts: CommandFacts,
        uses_torch: bool = True,
    ) -> Step | None:
        named, files = self.request.named(package.name), {}
        if package.is_from_wheel_file or (named and named.location.endswith(".whl")):
            return None
        if named and (named.hashes or (named.location and not named.folder)):
            source = ["-r", "<rebuild.txt>"]
            files["<rebuild.txt>"] = with_hashes(named.text, named.hashes)
        elif named and not package.direct_requirement:
            source = by_name_from_source(package) if package.stamp else [package.pin]
        if source is None:
            return None
        place = self.arguments.only("--user", "--break-system-packages", "--system", "--python")
        options = [*REINSTALL_ALONE, *(self.switches_for_torch if uses_torch else ())]
        options += [*place.words, *self.index_options.words]
        options += self.arguments.only("--build-constraint", "--no-cache-dir").words
        return Step(Action.BUILD, "rebuild", (*self.head[:-1], "install", *options, *source), files)
