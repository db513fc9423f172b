"""Show that merging a package's C++ files changes no code, and print the digest for its recipe.

Every file is compiled alone, and all of them together, to unoptimised assembly. A macro, `using`
or overload that leaked from one file into the next would change some function's instructions or
callees, or some object's value, so each of those must be the same both ways.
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

from cudabuild._plan.package import merge_digest
from cudabuild._recipes import Recipes

STOP = "--cudabuild-stop-here"
# One of each exists per translation unit, so they differ by design.
PER_UNIT = re.compile(r"static_initialization_and_destruction|_GLOBAL__sub_I|__tcf_|__tls_")


def compile_flags(python: Path, tree: Path) -> list[str]:
    """Let setup.py write its build.ninja, and fail at the first compile."""
    env = {**os.environ, "CXXFLAGS": STOP, "CFLAGS": STOP}
    subprocess.run([python, "setup.py", "build_ext"], cwd=tree, env=env, capture_output=True)
    folder = next(tree.glob("build/*/build.ninja")).parent
    edge = json.loads(subprocess.check_output(["ninja", "-t", "compdb"], cwd=folder))[0]
    words = shlex.split(edge["command"])
    dropped = {STOP, "-MMD", "-MF", "-c", "-o", edge["file"], edge["output"], edge["output"] + ".d"}
    return [word for word in words if word not in dropped and not word.startswith("-O")]


def definitions(assembly: str) -> dict[str, str]:
    """Each function and object, with local labels replaced by what they stand for."""
    constants = dict(
        re.findall(
            r"^(\.LC\d+):\n((?:\t\.(?!sec|text|ali|p2al|glob|weak|type|loc|data|bss|hid|set|ident)\w+\s.*\n)*)",
            assembly,
            re.M,
        )
    )
    found = {}
    pattern = r"^\t\.type\t(\S+), @\w+\n(?:\t\.size.*\n)?\1:\n((?:(?!\t\.(?:size|type|cfi_endproc)|\.LC).*\n)*)"
    for name, body in re.findall(pattern, assembly, re.M):
        labels: dict[str, str] = {}

        def rename(match: re.Match[str], labels: dict[str, str] = labels) -> str:
            return constants.get(match[0]) or labels.setdefault(match[0], f"L{len(labels)}")

        body = re.sub(
            r"(?m)^\t\.(section|text|data|bss|align|globl|weak|hidden|local|comm|ident|set)\b.*\n",
            "",
            body,
        )
        if not PER_UNIT.search(name):
            found[name] = re.sub(r"\.L[A-Z]*\d+", rename, body)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("tree", type=Path, help="the freshly unpacked sdist")
    parser.add_argument("--python", type=Path, required=True, help="a Python that has torch")
    options = parser.parse_args()
    recipe, tree = Recipes([]).named(options.recipe), options.tree.resolve()
    digest, files = merge_digest(recipe, tree), sorted(map(str, tree.glob(recipe.merge["files"])))
    flags = compile_flags(options.python, tree)
    merged = tree / "build/merged.cpp"
    merged.write_text("".join(f'#include "{file}"\n' for file in files))

    def assemble(source: str) -> dict[str, str]:
        output = tree / "build" / (os.path.relpath(source, tree).replace("/", "_") + ".s")
        if not output.exists():
            subprocess.run([*flags, "-O0", "-DNDEBUG", "-S", source, "-o", output], check=True)
        return definitions(output.read_text(errors="replace"))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        together, *singles = pool.map(assemble, [str(merged), *files])
    # An inline function may differ between two files, as in its __FILE__; the linker keeps one.
    variants: dict[str, set[str]] = {}
    for single in singles:
        for name, body in single.items():
            variants.setdefault(name, set()).add(body)
    different = [name for name, bodies in variants.items() if together.get(name) not in bodies]
    print(f"{len(files)} files, {len(variants)} definitions, {len(different)} differ")
    print("\n".join(different) or f"digest: {digest}")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
