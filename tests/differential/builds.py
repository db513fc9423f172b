"""Take a walk's steps behind cudabuild, and compare each result with a clean plain build's."""

import json
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from differential import build_project as project
from differential.build_steps import KEEP_TIMES, WIPE, apply

from support import tools
from support.shell import Shell

_ONE_TICK = 0.02  # file times advance by the kernel's tick, and make needs an edit to be newer


class Result(NamedTuple):
    status: int
    output: dict  # what the programs print: {"main library": "1", ...}
    gpu_code: dict  # {architecture: the values that were compiled into its code}
    side_files: frozenset
    log: str


class Difference(NamedTuple):
    step: int  # counted from 1
    lines: dict  # {kind: a line for people}
    log: str

    @property
    def kind(self):
        return min(self.lines)


class Outcome(NamedTuple):
    steps: int
    hits: int
    stops: int  # those after which the printed fix was pasted
    difference: "Difference | None"


class Workplace:
    """One user's shell, modules and checkouts. `cudabuild` is a command's words, or None."""

    def __init__(self, folder, system, cudabuild):
        folder.mkdir()
        self._folder, self._system, self._cudabuild = folder, system, cudabuild
        self._shell = Shell(folder)
        self._environments = {}
        self._written = {}  # {path: text}
        self._built = {}  # {checkout: the state of its last build}
        tools.link(folder / "bin/ninja", Path(sys.executable).with_name("ninja"))
        self._shell.env["PATH"] = f"{folder}/bin:{self._shell.env['PATH']}"
        self._install_libraries()
        self._login_environment = dict(self._shell.env)

    def rebuild(self, state, then=None):
        """Go to a state and build, with a clean only where a user without cudabuild needs one."""
        tree = self._tree(state)
        before = self._built.get(tree)
        if then == WIPE:
            shutil.rmtree(tree / "build", ignore_errors=True)
        if before and (then or project.plain_build_would_be_stale(before, state)):
            self._clean(tree)
        time.sleep(_ONE_TICK)
        changed = self._write(state, tree, keep_times=then == KEEP_TIMES)
        if then == KEEP_TIMES:
            # The other checkouts cannot see such an edit either, if they share the file.
            for other in self._built.keys() - {tree}:
                self._clean(other)
        self._built[tree] = state
        configure = then == KEEP_TIMES and tree / "CMakeLists.txt" in changed
        return self._build(state, tree, configure or not (tree / "build/configured").exists())

    def paste_fix_and_build(self, state, log):
        """Do what cudabuild said when it stopped. Give None if the log holds no such stop."""
        stop = re.search(r"^cudabuild: error: .*\n  fix: (.*)", log, re.MULTILINE)
        if stop is None:
            return None
        tree = self._tree(state)
        self._shell.run("bash", "-c", stop[1], cwd=tree)
        return self._build(state, tree, configure=True)

    def build_from_nothing(self, state):
        """Build in an empty folder. CMake keeps only what it found out about the compilers."""
        tree = self._tree(state)
        for path in [*tree.glob("build/*"), *tree.glob("build/CMakeFiles/*")]:
            if not re.fullmatch(r"CMakeCache\.txt|CMakeFiles|\d[\d.]+.*", path.name):
                _remove(path)
        self._remove_outputs_beside_sources(tree)
        self._write(state, tree, keep_times=False)
        return self._build(state, tree, configure=True)

    def cache_hits(self):
        if self._cudabuild is None:
            return 0
        listing = self._shell.run(*self._cudabuild, "cache", "--format", "json")
        return json.loads(listing.stdout)["hits"]

    def _tree(self, state):
        return self._folder / f"checkout-{state['checkout']}"

    def _install_libraries(self):
        for number, name in enumerate(("a", "b", "stubs"), 1):
            self._library(f"outside/{name}/libmine.so", f"int mine(void) {{ return {number}; }}")
        self._shell.use_modules("lmod")
        self._shell.modulefile(
            "cuda/13",
            f"setenv CUDA_HOME {tools.CUDA}",
            f"prepend-path PATH {tools.CUDA}/bin",
            f"prepend-path LIBRARY_PATH {tools.CUDA}/lib",
        )
        for number in project.VARIABLES["module"]:
            root = self._folder / f"modules/nccl-{number}"
            self._library(root / "lib/libnccl.so.2", f"int nccl_release() {{ return {number}; }}")
            tools.link(root / "lib/libnccl.so", "libnccl.so.2")
            self._shell.modulefile(
                f"nccl/{number}",
                f"setenv NCCL_ROOT {root}",
                f"prepend-path CPATH {root}/include",
                f"prepend-path LIBRARY_PATH {root}/lib",
                f"prepend-path LD_LIBRARY_PATH {root}/lib",
            )

    def _library(self, path, source):
        path = self._folder / path
        path.parent.mkdir(parents=True)
        soname = f"-Wl,-soname,{path.name}"
        self._shell.run("gcc", "-shared", "-fPIC", soname, "-xc", "-", "-o", path, input=source)

    def _log_in(self, state):
        """Give the shell the state's modules, and then the user's own variables."""
        module = state["module"]
        if module not in self._environments:
            self._shell.env = dict(self._login_environment)
            self._shell.module("load", "cuda", f"nccl/{module}")
            self._environments[module] = self._shell.env
        env = self._shell.env = dict(self._environments[module])
        outside = self._folder / "outside"
        env["LD_RUN_PATH"] = str(outside / state["LD_RUN_PATH"])
        if state["CPATH"] != "none":
            folders = [f"{outside}/cpath-{name}" for name in state["CPATH"].split(":")]
            env["CPATH"] = ":".join([*folders, env["CPATH"]])
        if state["NVCC_APPEND_FLAGS"] != "none":
            env["NVCC_APPEND_FLAGS"] = state["NVCC_APPEND_FLAGS"]
        if self._cudabuild is None and _takes_gencode_from_variable(self._system, state):
            entries = (f"-gencode=arch=compute_{n},code=sm_{n}" for n in state["arch"].split(","))
            env["NVCC_GENCODE"] = " ".join(entries)  # what a user types in place of --arch

    def _write(self, state, tree, keep_times):
        """Write the files that differ and delete those that are gone. Give the paths written."""
        wanted = project.files(state, self._system, tree)
        wanted = {Path(os.path.normpath(tree / name)): text for name, text in wanted.items()}
        other_trees = self._built.keys() - {tree}
        for path in self._written.keys() - wanted.keys():
            if other_trees.isdisjoint(path.parents):
                path.unlink()
                del self._written[path]
        changed = [path for path, text in wanted.items() if self._written.get(path) != text]
        for path in changed:
            before = path.stat() if keep_times and path.exists() else None
            self._written[path] = wanted[path]
            tools.write(path, wanted[path])
            if before:
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return changed

    def _clean(self, tree):
        self._remove_outputs_beside_sources(tree)
        if not self._system.startswith("cmake"):
            shutil.rmtree(tree / "build", ignore_errors=True)
        elif (tree / "build/configured").exists():
            self._shell.run("cmake", "--build", "build", "--target", "clean", cwd=tree)
            for path in _side_files(tree):
                path.unlink()

    def _remove_outputs_beside_sources(self, tree):
        for path in [*tree.glob("src/pch.h.*"), *tree.glob("*.lst")]:
            path.unlink()

    def _build(self, state, tree, configure):
        self._log_in(state)
        prefix = [*self._cudabuild, "--arch", state["arch"]] if self._cudabuild else []
        if not self._system.startswith("cmake"):
            done = self._shell.run(*prefix, self._system, "-j2", cwd=tree, status=None)
            return self._observe(state, tree, done)
        if configure:
            generator = "Ninja" if self._system == "cmake-ninja" else "Unix Makefiles"
            words = ["cmake", "-G", generator, "-S", ".", "-B", "build"]
            done = self._shell.run(*prefix, *words, cwd=tree, status=None)
            if done.returncode:
                return self._observe(state, tree, done)
            tools.write(tree / "build/configured")
        done = self._shell.run(*prefix, "cmake", "--build", "build", "-j2", cwd=tree, status=None)
        return self._observe(state, tree, done)

    def _observe(self, state, tree, done):
        log = done.stdout + done.stderr
        if done.returncode:
            return Result(done.returncode, {}, {}, frozenset(), log)
        output, gpu_code = self._run_program(tree, "app"), {}
        if project.KERNEL in state:
            output |= self._run_program(tree, "kernel")
            marks = re.findall(rb"gpu-code (\d+)0 ([ -~]+)", _read(tree / "build/kernel"))
            gpu_code = {int(arch): values.decode() for arch, values in marks}
        side_files = frozenset(str(path.relative_to(tree)) for path in _side_files(tree))
        return Result(0, output, gpu_code, side_files, log)

    def _run_program(self, tree, name):
        done = self._shell.run("env", tree / "build" / name, status=None)
        output = {f"{name} status": str(done.returncode)}
        for line in done.stdout.replace(str(tree), "CHECKOUT").splitlines():
            unit, fact, value = line.split(" ", 2)
            output[f"{unit} {fact}"] = value
        return output


def _takes_gencode_from_variable(system, state):
    return system == "make" and project.KERNEL in state and state["gencode"] == "from-variable"


def _side_files(tree):
    return [path for path in tree.rglob("*") if path.suffix in project.SIDE_SUFFIXES]


def _read(path):
    return path.read_bytes() if path.exists() else b""


def _remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Oracle:
    """What a clean plain build gives in each state. Each is built once."""

    def __init__(self, folder, system):
        self._system = system
        self._workplace = Workplace(folder, system, cudabuild=None)
        self._results = {}

    def result(self, state):
        state = state | {"checkout": "1"}
        if not _takes_gencode_from_variable(self._system, state):
            state["arch"] = ""
        key = frozenset(state.items())
        if key not in self._results:
            result = self._results[key] = self._workplace.build_from_nothing(state)
            _check_plain_result(state, result)
        return self._results[key]


def _check_plain_result(state, result):
    """Two builds that fail alike, or two programs that say nothing, would prove nothing."""
    if result.status:
        # Under -save-temps, gcc 12 loses the macros of a precompiled header.
        loses_macros = project.PRECOMPILED in state and "temporaries" in state.values()
        assert state["error"] == "yes" or loses_macros, f"the plain build failed:\n{result.log}"
        return
    assert result.output["app status"] == "0" and "main library" in result.output, result
    if project.KERNEL in state:
        assert result.gpu_code and result.output["kernel status"] == "0", result


def compare(plain, ours, arch):
    """Give a line for each kind of difference."""
    if plain.status != ours.status:
        return {"status": f"the build's status: plain {plain.status}, ours {ours.status}"}
    lines = {}
    names = sorted({*plain.output, *ours.output})
    failed = [name for name in names if name.endswith(" status") and ours.output[name] != "0"]
    for name in failed or names:  # a program that does not start lacks all its lines
        expected, got = plain.output.get(name), ours.output.get(name)
        if expected != got:
            lines.setdefault(name.split()[1], f"{name}: plain {expected}, ours {got}")
    # Narrowing may drop only code that none of the GPUs in --arch can run.
    gpus = [int(number) for number in arch.split(",")]
    needed = {
        code: values
        for code, values in plain.gpu_code.items()
        if any(code // 10 == gpu // 10 and code <= gpu for gpu in gpus)
    }
    if not needed.items() <= ours.gpu_code.items() <= plain.gpu_code.items():
        lines["gpu-code"] = (
            f"GPU code for --arch {arch}: plain {plain.gpu_code}, ours {ours.gpu_code}"
        )
    # An incremental build may also hold those of earlier states.
    if missing := plain.side_files - ours.side_files:
        lines["side-files"] = f"side files that ours lacks: {' '.join(sorted(missing))}"
    return lines


def run_walk(walk, cudabuild, oracle=None, paste_fixes=False):
    """Take the steps with an empty cache at first, as far as the first difference."""
    with tempfile.TemporaryDirectory(prefix="differential-") as folder:
        folder = Path(folder).resolve()
        oracle = oracle or Oracle(folder / "plain", walk.system)
        ours = Workplace(folder / "ours", walk.system, cudabuild)
        state, stops = project.first_state(walk.cuda), 0
        for number, step in enumerate(walk.steps, 1):
            state = apply(state, step)
            expected = oracle.result(state)
            got = ours.rebuild(state, step.get("then"))
            if paste_fixes and got.status and (again := ours.paste_fix_and_build(state, got.log)):
                got, stops = again, stops + 1
            if lines := compare(expected, got, state["arch"]):
                return Outcome(number, ours.cache_hits(), stops, Difference(number, lines, got.log))
        return Outcome(len(walk.steps), ours.cache_hits(), stops, None)


def shorten(walk, difference, cudabuild, paste_fixes=False, most_builds=60):
    """Give a walk with fewer steps and changes that still ends in this kind of difference."""
    steps, builds = walk.steps[: difference.step], 0
    with tempfile.TemporaryDirectory(prefix="differential-") as folder:
        oracle = Oracle(Path(folder).resolve() / "plain", walk.system)

        def repeats(candidate):
            nonlocal builds, steps
            if builds + len(candidate) > most_builds:
                return False
            builds += len(candidate)
            shorter = walk._replace(steps=candidate)
            found = run_walk(shorter, cudabuild, oracle, paste_fixes).difference
            if found is None or difference.kind not in found.lines:
                return False
            steps = candidate[: found.step]
            return True

        # Most faults need only the last few builds, so the steps before them become one.
        for kept in (0, 1, 2, 4, 8, 16):
            if kept < len(steps) - 1:
                cut = len(steps) - kept
                if repeats([_merge(steps[:cut], project.first_state(walk.cuda)), *steps[cut:]]):
                    break
        names = list(dict.fromkeys(name for step in steps for name in step))
        groups = [names[: len(names) // 2], names[len(names) // 2 :]]
        while groups:
            group = groups.pop(0)
            without = [{n: v for n, v in step.items() if n not in group} for step in steps]
            if without != steps and not repeats(without) and len(group) > 1:
                groups += [group[: len(group) // 2], group[len(group) // 2 :]]
    return walk._replace(steps=steps)


def _merge(steps, first):
    merged = {name: value for step in steps for name, value in step.items() if name != "then"}
    return {name: value for name, value in merged.items() if value != first.get(name, "")}
