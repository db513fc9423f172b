"""Sum the compile times of a plain build that runs one compiler at a time, without waiting for it.

speed.py runs this with the Python that has torch, in an unpacked sdist. It prints the sum last.
"""

from __future__ import annotations

import os
import resource
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor


def list_compiles() -> list[list[str]]:
    """Run `setup.py build_ext`, and note its compiles in place of running them and its links."""
    compiles, start = [], subprocess.Popen.__init__

    def note(popen: subprocess.Popen, words: list[str], *more: object, **options: object) -> None:
        if words[0] == "ninja" and "--version" not in words:
            sys.exit("this package uses ninja, so time its baseline instead")
        if "-o" in words and "-c" in words:
            compiles.append(list(words))
        start(popen, ["true"] if "-o" in words else words, *more, **options)

    subprocess.Popen.__init__ = note
    sys.argv = ["setup.py", "build_ext", "--force"]
    runpy.run_path("setup.py", run_name="__main__")
    subprocess.Popen.__init__ = start
    return compiles


def compile_apart(words: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        place = words.index("-o") + 1
        subprocess.run([*words[:place], f"{folder}/a.o", *words[place + 1 :]], check=True)


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    compiles = list_compiles()
    before = cpu_of_children()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(compile_apart, compiles))
    print(f"CPU seconds of {len(compiles)} compiles: {cpu_of_children() - before:.1f}")


if __name__ == "__main__":
    main()
