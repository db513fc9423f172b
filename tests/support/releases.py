"""The released versions of cudabuild, run from git's history, and how to compare with them."""

import functools
import io
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from support import tools

# The commit or tag of each release. Every test in this folder runs against all of them.
RELEASES = [
    "dc43513",
]

REPOSITORY = tools.TESTS.parent
each_release = pytest.mark.parametrize("release", RELEASES)

_PRIVATE_VARIABLES = {"CUDABUILD_SHIM", "CUDABUILD_HOOK", "CUDABUILD_UNDO"}
# Their keys are sentences or file names, so only the type of their values is promised.
_FREE_FORM_TABLES = {".changes", ".timings.steps", ".timings.files", ".remote"}
_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


class Cudabuild:
    """One version of the command, run in a user's shell."""

    def __init__(self, shell, *program):
        self.shell, self.program = shell, program

    def run(self, *words, **options):
        done = self.shell.run(*self.program, *words, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, command, *words, status=None, **options):
        done = self.run(command, "--format", "json", *words, status=status, **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def findings(self, command, *words, **options):
        return {found["code"]: found for found in self.json(command, *words, **options)["findings"]}


@functools.cache
def _checkout(release):
    archive = subprocess.run(
        ["git", "-C", REPOSITORY, "archive", release, "cudabuild", "docs"], capture_output=True
    )
    if archive.returncode:
        pytest.fail(f"no release {release}; try `git fetch --unshallow`: {archive.stderr.decode()}")
    folder = tempfile.TemporaryDirectory(prefix=f"cudabuild-{release}-")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as file:
        file.extraction_filter = getattr(tarfile, "data_filter", None)
        file.extractall(folder.name)
    return folder


def source_of(release):
    """The folder with the release's `cudabuild/` and `docs/`, unpacked once a session."""
    return Path(_checkout(release).name)


def released(shell, release):
    return Cudabuild(shell, sys.executable, source_of(release) / "cudabuild")


def current(shell):
    return Cudabuild(shell, Path(sys.executable).with_name("cudabuild"))


class Installation(Cudabuild):
    """A release in a venv of its own, to upgrade or delete. It borrows our libraries."""

    def __init__(self, shell, release):
        self.prefix = shell.folder / "installation"
        shell.run(sys.executable, "-m", "venv", "--without-pip", self.prefix)
        site = next(self.prefix.glob("lib/python*/site-packages"))
        tools.write(site / "libraries.pth", str(Path(pytest.__file__).parent.parent))
        self._package = shutil.copytree(source_of(release) / "cudabuild", site / "cudabuild")
        super().__init__(shell, self.prefix / "bin/python", self._package)

    def upgrade(self):
        shutil.rmtree(self._package)
        shutil.copytree(REPOSITORY / "cudabuild", self._package)

    def delete(self):
        shutil.rmtree(self.prefix)


def shape_differences(old, new, path=""):
    """List where the JSON value `new` lacks a key of `old`, or has another type."""
    old_type, new_type = _JSON_TYPES[type(old)], _JSON_TYPES[type(new)]
    if old_type != new_type:
        return [f"{path} was {old_type} and is {new_type}"]
    if isinstance(old, dict) and path in _FREE_FORM_TABLES:
        return shape_differences(list(old.values()), list(new.values()), f"{path}.*")
    differences = []
    if isinstance(old, dict):
        for key in sorted(old.keys() - _PRIVATE_VARIABLES):
            if key in new:
                differences += shape_differences(old[key], new[key], f"{path}.{key}")
            else:
                differences.append(f"{path}.{key} is gone")
    elif isinstance(old, list) and old:
        if not new and isinstance(old[0], dict):
            differences.append(f"{path} is empty")
        for item in new:
            differences += min((shape_differences(was, item, f"{path}[]") for was in old), key=len)
    return differences
