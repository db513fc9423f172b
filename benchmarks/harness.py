"""What the benchmarks and the real builds share: throw-away venvs, sources, timed commands."""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from html.parser import HTMLParser
from pathlib import Path

INDEX = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/")


def site_packages(python: Path) -> Path:
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    return Path(subprocess.check_output([python, "-c", code], text=True).strip())


def overlay_venv(base_python: Path, folder: Path) -> Path:
    """Make an empty venv that sees the base environment's torch and pip; return its python."""
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run([base_python, "-m", "venv", "--without-pip", folder], check=True)
    python = folder / "bin" / "python"
    (site_packages(python) / "base.pth").write_text(f"{site_packages(base_python)}\n")
    return python


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.found += [value for key, value in attrs if key == "href" and value]


def fetch_sdist(name: str, version: str, folder: Path) -> Path:
    """Download an sdist without running its setup.py, as `pip download` would."""
    target = folder / f"{name.replace('-', '_')}-{version}.tar.gz"
    if not target.exists():
        page = f"{INDEX}/{name}/"
        links = _Links()
        links.feed(urllib.request.urlopen(page).read().decode())
        link = next(url for url in links.found if f"-{version}.tar.gz" in url)
        folder.mkdir(parents=True, exist_ok=True)
        urllib.request.urlretrieve(urllib.parse.urljoin(page, link), target)
    return target


def timed(command: list[str | Path], env: dict[str, str], log: Path) -> dict[str, float]:
    """Run a command to its end; give its status, wall seconds and CPU seconds."""
    log.parent.mkdir(parents=True, exist_ok=True)
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    with log.open("w") as output:
        status = subprocess.call(command, env=env, stdout=output, stderr=subprocess.STDOUT)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"status": status, "wall": round(time.monotonic() - start, 2), "cpu": round(cpu, 1)}


def save_result(file: Path, key: str, result: object) -> None:
    results = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps({**results, key: result}, indent=1))
    print(key, result, flush=True)


def run_until(command: list[str | Path], env: dict[str, str], log: Path, is_enough) -> list[str]:
    """Run a build until `is_enough(names of its objects)`, then stop it as Slurm would."""
    temporary = log.with_suffix(".tmp")
    shutil.rmtree(temporary, ignore_errors=True)
    temporary.mkdir(parents=True)
    env, objects = {**env, "TMPDIR": str(temporary)}, set()
    with log.open("w") as output:
        build = subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
        while build.poll() is None and not is_enough(sorted(objects)):
            time.sleep(1)
            for parent, _, names in os.walk(temporary):
                if not re.search(r"CMakeScratch|CompilerId|/cudabuild-|/tmp\w{8}$", parent):
                    made = (name for name in names if not name.startswith("tmpxft"))  # nvcc's own
                    objects.update(name for name in made if name.endswith(".o"))
        time.sleep(1)
        build.terminate()
        build.wait()
    shutil.rmtree(temporary, ignore_errors=True)
    return sorted(objects)


def cudabuild(*words: str | Path) -> list[str | Path]:
    return [sys.executable, "-m", "cudabuild", *words]


def argument_parser(
    description: str, name: str, needs_cuda: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--python", type=Path, required=True, help="a Python that has torch")
    if needs_cuda:
        parser.add_argument("--cuda", type=Path, required=True, help="the toolkit for that torch")
    parser.add_argument("--work", type=Path, default=Path("build", name).absolute())
    return parser
