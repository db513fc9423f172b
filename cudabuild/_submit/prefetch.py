"""Fetch, on the submitting node, all that the job would get from the network."""

from __future__ import annotations

import os
import platform
import re
import shutil
import tarfile
import urllib.request
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from .._errors import UserError
from .._package.nvidia_libraries import kind_of, newer_requirements
from .._plan import arguments
from .._plan.package import build_requirements
from .._plan.steps import torch_pin
from .._recipes import Recipe, canonical
from .._run import installer
from .._run.packages import Package
from .._run.session import Session
from .._run.toolkit_step import wheels_for
from .._run.torch_step import cuda_of, pip_report
from .._storage import digest
from .._survey.command import Kind
from .._survey.programs import ask
from .._survey.request import logical_lines, split_options
from .._textfile import Table
from .._versions import dotted, numbers

_REQUEST_OPTIONS = (
    "-r --requirement --requirements -c --constraint --constraints -e "
    "--editable --no-deps -U --upgrade --no-binary --only-binary"
).split()
_FILE_OPTIONS = ("-r", "--requirement", "--requirements")


class Fetched(NamedTuple):
    argv: list[str]  # the command, with addresses of archives replaced by the fetched files
    variables: dict[str, str]


class Prefetch:
    def __init__(self, session: Session, folder: Path) -> None:
        self._session = session
        self._situation = session.plan.scope.situation
        self._folder = folder
        self._wheelhouse = folder / "wheelhouse"
        self._mirrors: dict[str, Path] = {}
        self._archives: dict[str, Path] = {}
        self._variables: dict[str, str] = {}

    def run(self) -> Fetched:
        session, command = self._session, self._situation.command
        self._wheelhouse.mkdir(parents=True, exist_ok=True)
        session.use(session.plan, resolving=True)
        report = self._resolve()
        met = list(session.packages.met.values())
        self._fetch_items(report)
        self._fetch_build_requirements(met, report)
        for recipe in [package.subject.recipe for package in met if package.subject.recipe]:
            self._fetch_downloads(recipe)
            self._fetch_newer_libraries(recipe, report)
        variables = {**self._variables, **self._git_variables()}
        offline = ["--no-index", "--find-links", str(self._wheelhouse)]
        words = [
            word
            for n, v, written in split_options(command.arguments)
            for word in self._local(n, v, written)
        ]
        return Fetched([*command.head, *offline, *words], variables)

    def _resolve(self) -> list[Table]:
        situation = self._situation
        words = arguments.with_usable_extras(situation, [])
        if situation.command.kind is Kind.UV_PIP or situation.command.verb != "install":
            options = split_options(words)
            words = [
                w
                for name, _, written in options
                if not name or name in _REQUEST_OPTIONS
                for w in written
            ]
            words = [re.sub(r"^(--requirement|--constraint)s\b", r"\1", word) for word in words]
            words += installer.pip_index_options(situation)
        if torch_pin(situation)[0] and situation.torch:
            pin = self._folder / "keep-torch.txt"
            pin.write_text(f"torch=={situation.torch.pin}\n")
            words += ["-c", str(pin)]
        output: list[bytes] = []
        report = pip_report(self._session, words, output)
        if report is None:
            said = "\n  ".join(os.fsdecode(b"".join(output)).strip().splitlines()[-8:])
            raise self._session.packages.failure or UserError(
                f"the request does not resolve:\n  {said}", "mend the request", 1
            )
        return report

    def _fetch_items(self, report: list[Table]) -> None:
        archives = []
        for item in report:
            source, is_direct = item["download_info"], item.get("is_direct")
            if source.get("vcs_info", {}).get("vcs") == "git":
                self._mirror(source["url"], source["vcs_info"]["commit_id"])
            elif "archive_info" in source and not (is_direct and source["url"].startswith("file:")):
                archives.append(installer.pinned(item))
                name = os.path.basename(urllib.request.url2pathname(urlsplit(source["url"]).path))
                self._archives |= {source["url"]: self._wheelhouse / name} if is_direct else {}
        if archives:
            self._download(archives, "--no-deps", "--no-build-isolation", "--use-pep517")

    def _download(self, requirements: list[str], *options: str) -> None:
        situation = self._situation
        assert situation.target is not None
        argv = [*installer.pip_for(situation.target), "download", "--dest", str(self._wheelhouse)]
        argv += [*installer.pip_index_options(situation), *options, *requirements]
        argv += [
            f"{name}={value}"
            for name, value in situation.request.options
            if name in ("--no-binary", "--only-binary")
        ]
        env = installer.helper_environment(self._session.environment())
        if "--no-build-isolation" not in options:
            env = installer.helper_environment(situation.environ)
        output: list[bytes] = []
        if self._session.run(argv, env, output):
            said = os.fsdecode(b"".join(output)).strip().rpartition("\n")[2]
            raise UserError(
                f"cannot fetch {' '.join(requirements)}: {said}",
                "submit from a node with a network",
                1,
            )

    def _fetch_build_requirements(self, met: list[Package], report: list[Table]) -> None:
        situation, toolchain = self._situation, self._session.plan.scope.toolchain
        for package in met:
            wanted = package.requirements or [*build_requirements(package.subject), "wheel"]
            wanted = [text for text in wanted if not re.match(r"torch\w*\b", text)]
            self._download(wanted or ["wheel"])
        torch = next(
            (i["metadata"] for i in report if canonical(i["metadata"]["name"]) == "torch"), None
        )
        cuda = (
            cuda_of(torch["version"], torch.get("requires_dist", []))
            if torch
            else situation.torch and situation.torch.cuda
        )
        if toolchain.cuda is None and cuda and cuda >= (13,) and situation.settings.fetch_toolkit:
            self._download([wheels_for(cuda)])

    def _fetch_newer_libraries(self, recipe: Recipe, report: list[Table]) -> None:
        """Fetch the NVIDIA wheels that the job will add, as those of its torch are too old."""
        situation = self._situation
        if not (recipe.library_symbols and situation.settings.add_libraries):
            return
        coming = {canonical(i["metadata"]["name"]): i["metadata"]["version"] for i in report}
        kinds = filter(None, (kind_of(name, situation.kinds) for name in recipe.library_symbols))
        wheels = [wheel for kind in kinds for wheel in kind.wheels if wheel in coming]
        for wheel in wheels:
            self._download(newer_requirements(wheel, numbers(coming[wheel]))[:1], "--no-deps")
        if not wheels:
            supply = installer.library_supply(self._session.plan.scope, self._session.console)
            for shortfall in supply.declared_shortfalls(recipe):
                supply.find_or_fetch(shortfall, recipe.name)

    def _fetch_downloads(self, recipe: Recipe) -> None:
        cuda = self._session.plan.scope.toolchain.cuda
        for entry in recipe.downloads:
            if "cuda" in entry and not (cuda and dotted(cuda.version) in entry["cuda"]):
                continue
            if "git" in entry:
                self._mirror(entry["git"])
                continue
            variable, _, below = entry["into"].partition("/")
            base = self._situation.environ.get(variable) or str(self._folder / "downloads")
            self._variables[variable] = base
            _unpack(entry["url"].format(machine=platform.machine()), Path(base, below))

    def _git(self, *words: str | Path) -> str:
        answer = ask(["git", *words], self._situation.environ, installer.SLOW_SECONDS)
        if answer.status:
            raise UserError(
                f"git failed: {answer.err.strip()}", "submit from a node with a network", 1
            )
        return answer.out

    def _mirror(self, url: str, commit: str = "HEAD") -> None:
        """A copy of a repository and its submodules, which git will use in their place."""
        given = (item.location.removeprefix("git+") for item in self._situation.request.wanted)
        path = urlsplit(url).path
        # pip's report leaves out the credentials.
        url = next(
            (
                g[: g.index(path) + len(path)]
                for g in given
                if "@" in urlsplit(g).netloc and path in g
            ),
            url,
        )
        if url not in self._mirrors:
            self._session.console.say(f"fetching {url}")
            self._mirrors[url] = self._folder / "git" / f"{digest(url)[:12]}.git"
            self._git("clone", "--quiet", "--mirror", "--", url, self._mirrors[url])
            self._git(
                "-C", self._mirrors[url], "config", "--unset", "remote.origin.url"
            )  # may hold a token
        mirror = self._mirrors[url]
        blob = ["git", "-C", str(mirror), "config", "--blob", f"{commit}:.gitmodules", "--list"]
        listed = dict(
            re.findall(
                r"^submodule\.(.+?\.(?:url|path))=(.*)",
                ask(blob, self._situation.environ).out,
                re.M,
            )
        )
        for key, address in listed.items():
            folder = listed.get(key.removesuffix("url") + "path") if key.endswith(".url") else None
            pinned = (
                self._git("-C", mirror, "ls-tree", commit, "--", folder).split() if folder else []
            )
            if pinned[1:2] == ["commit"]:
                self._mirror(_absolute(address, url), pinned[2])

    def _git_variables(self) -> dict[str, str]:
        pairs = [(f"url.file://{path}.insteadOf", url) for url, path in self._mirrors.items()]
        pairs += [("protocol.file.allow", "always")] if pairs else []
        first = int(self._situation.environ.get("GIT_CONFIG_COUNT") or 0)
        variables = {"GIT_CONFIG_COUNT": str(first + len(pairs))} if pairs else {}
        for index, (key, value) in enumerate(pairs, first):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return variables

    def _local(self, name: str, value: str, written: list[str]) -> list[str]:
        """One argument, without addresses that the job cannot reach."""
        if name in ("-f", "--find-links") and value.startswith("http"):
            return []
        if name in _FILE_OPTIONS and os.path.isfile(value):
            return [name, str(self._local_file(Path(value)))]
        return [self._without_addresses(word) for word in written]

    def _without_addresses(self, text: str) -> str:
        for url, path in self._archives.items():
            text = re.sub(
                rf"https?://([^/\s]*@)?{re.escape(url.partition('://')[2])}", path.as_uri(), text
            )
        return text

    def _local_file(self, path: Path) -> Path:
        lines = logical_lines(path, self._situation.environ)
        changed = []
        for line in lines:
            option = re.fullmatch(
                r"(-[rcf]|--requirement|--constraint|--find-links)[ =]*(.+)", line
            )
            if option and option[2].startswith("http"):
                continue
            if option and option[1] in ("-r", "--requirement"):
                line = f"-r {self._local_file(path.parent / option[2]).absolute().as_uri()}"
            elif option:
                line = f"{option[1]} {(path.parent / option[2]).absolute().as_uri()}"
            changed.append(self._without_addresses(line))
        if changed == lines:
            return path
        copy = self._folder / f"{digest(str(path.resolve()))[:8]}-{path.name}"
        copy.write_text("\n".join(changed) + "\n")
        return copy


def _absolute(address: str, parent: str) -> str:
    if not address.startswith(("./", "../")):
        return address
    parts = parent.rstrip("/").split("/")
    for part in address.split("/"):
        parts = parts[:-1] if part == ".." else parts if part == "." else [*parts, part]
    return "/".join(parts)


def _unpack(url: str, folder: Path) -> None:
    marker = folder / f".{digest(url)[:12]}"
    if marker.exists():
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        archive = folder / os.path.basename(urlsplit(url).path)
        with urllib.request.urlopen(url, timeout=60) as response, archive.open("wb") as file:
            shutil.copyfileobj(response, file)
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as content:
                content.extraction_filter = getattr(tarfile, "data_filter", None)
                content.extractall(folder)
            archive.unlink()
        marker.touch()
    except (OSError, tarfile.TarError) as error:
        raise UserError(
            f"cannot fetch {url}: {error}", "submit from a node with a network", 1
        ) from None
