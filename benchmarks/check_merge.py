"""Show that merging a package's C++ files changes no code, and print the digest for its recipe.

Every file is compiled alone, and all of them together, to unoptimised assembly. A macro, `using`
or overload that leaked from one file into the next would change the callees, strings or numbers
of some function or object, so each of those must be the same both ways.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudabuild._package.merging import merge_digest, merge_groups
from cudabuild._package.recipes import Recipes

STOP = "--cudabuild-stop-here"
# One of each exists per translation unit, so they differ by design.
PER_UNIT = re.compile(r"static_initialization_and_destruction|_GLOBAL__sub_I|__tcf_|__tls_")

# gcc leaves out clean-up code around a callee that it can see does not throw; and pybind11 calls
# std::launder, which returns its argument, only if a standard header was read before it.
HARMLESS = re.compile(
    r"D[012]Ev$|_Unwind_Resume|^__cxa_|^_Zd[la]Pv|9terminate|personality|^_ZSt7launder"
)


def compile_flags(python: Path, tree: Path) -> list[str]:
    """Let setup.py write its build.ninja, and fail at the first compile."""
    env = {**os.environ, "CXXFLAGS": STOP, "CFLAGS": STOP}
    subprocess.run([python, "setup.py", "build_ext"], cwd=tree, env=env, capture_output=True)
    folder = next(tree.glob("build/*/build.ninja")).parent
    edge = json.loads(subprocess.check_output(["ninja", "-t", "compdb"], cwd=folder))[0]
    words = shlex.split(edge["command"])
    dropped = {STOP, "-MMD", "-MF", "-c", "-o", edge["file"], edge["output"], edge["output"] + ".d"}
    return [word for word in words if word not in dropped and not word.startswith("-O")]


def definitions(assembly: str) -> dict[str, frozenset[str]]:
    """For each function and object: the symbols, strings and numbers that it uses."""
    # __FILE__ spells the route by which a header was first reached, and templates take its length.
    assembly = re.sub(
        r"A\d+_c", "A_c", re.sub(r"/\w+/\.\.(?=/)", "", re.sub(r"/\w+/\.\.(?=/)", "", assembly))
    )
    data = r"\t\.(?:string|ascii|long|quad|value|byte|zero)\s.*\n"
    constants = dict(re.findall(rf"^(\.LC\d+):\n((?:{data})*)", assembly, re.M))
    body = r"(?:(?!\t\.(?:size|type|cfi_endproc)|\.LC).*\n)*"
    pattern = rf"^\t\.type\t(\S+), @\w+\n(?:\t\.size.*\n)?\1:\n({body})"
    found = {}
    for name, text in re.findall(pattern, assembly, re.M):
        code = re.sub(
            r"(?m)^\t(\.[^sqlvbza]|\.(section|local|bss|align|set)|.*%rsp$).*\n", "", text
        )
        used = re.findall(
            r'"[^\n]*"|\.LC\d+|\$-?\d+|(?<=\t)-?\d+$|(?<=[\t ])[A-Za-z_]\w{6,}', code, re.M
        )
        if not PER_UNIT.search(name):
            found[name] = frozenset(constants.get(w, w) for w in used if not HARMLESS.search(w))
    return found


def leaking_macros(files: list[str]) -> list[str]:
    """Macros that one file leaves defined and a later one mentions."""
    defined: set[str] = set()
    leaks = []
    for text in (Path(file).read_text() for file in files):
        leaks += sorted(defined & set(re.findall(r"\w+", text)))
        defined |= set(re.findall(r"^\s*#\s*define\s+(\w+)", text, re.M))
        defined -= set(re.findall(r"^\s*#\s*undef\s+(\w+)", text, re.M))
    return leaks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("tree", type=Path, help="the freshly unpacked sdist")
    parser.add_argument("--python", type=Path, required=True, help="a Python that has torch")
    options = parser.parse_args()
    recipe, tree = Recipes([]).named(options.recipe), options.tree.resolve()
    digest, groups = merge_digest(recipe, tree), merge_groups(recipe, tree)
    flags = compile_flags(options.python, tree)

    def assemble(source: str) -> dict[str, frozenset[str]]:
        output = tree / "build" / (os.path.relpath(source, tree).replace("/", "_") + ".s")
        if not output.exists():
            subprocess.run(
                [*flags, "-O0", "-DNDEBUG", "-w", "-S", source, "-o", output], check=True
            )
        return definitions(output.read_text(errors="replace"))

    merged = [tree / f"build/merged{number}.cpp" for number in range(len(groups))]
    for path, files in zip(merged, groups):
        path.write_text("".join(f'#include "{file}"\n' for file in files))
    sources = [*map(str, merged), *(file for files in groups for file in files)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        made = dict(zip(sources, pool.map(assemble, sources)))
    different, count = [], 0
    for path, files in zip(merged, groups):
        together = made[str(path)]
        # A definition that is gone shows as a change in whatever used it.
        pairs = {
            (name, body) for file in files for name, body in made[file].items() if name in together
        }
        different += sorted({name for name, body in pairs if body != together[name]})
        different += leaking_macros(files)
        count += len(pairs)
    print(f"{sum(map(len, groups))} files, {count} definitions, {len(different)} differ")
    print("\n".join(different) or f"digest: {digest}")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
