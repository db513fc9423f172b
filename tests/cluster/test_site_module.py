"""cudabuild as a site's module: an admin and a user, both without root."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from cudabuild._core.files import read_toml

from support import tools
from support.tools import write

ADMIN, USER = 65533, 65534
ROOT = tools.TESTS.parent
SETTINGS = "locked = ['arch']\narch = 90\n"

pytestmark = pytest.mark.xdist_group("site")


def run_as(user, *argv, cwd="/", **env):
    """With no network, and with a home that cannot be written."""
    env = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent", "PYTHON": "/usr/bin/python3", **env}
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    argv = ["unshare", "--net", *become, *map(str, argv)]
    return subprocess.run(argv, env=env, cwd=cwd, capture_output=True, text=True, umask=0o077)


def install(site, prefix, *options, wheels="wheels"):
    script = site / "checkout/modulefiles/install"
    return run_as(ADMIN, script, "--wheels", site / wheels, *options, site / "sw" / prefix)


def snapshot(folder):
    return {path: (path.lstat().st_ino, path.lstat().st_size) for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def site():
    """Version 2 is installed beside an older one that has settings, from root's checkout."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("cudabuild", "modulefiles"):
            shutil.copytree(ROOT / part, folder / "checkout" / part)
        for part in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / part, folder / "checkout")
        pins = ["-r", ROOT / "modulefiles/requirements.txt", "-d", folder / "wheels"]
        version = run_as(0, "python3", "-V").stdout.split()[1]
        download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:"]
        subprocess.run([*download, f"--python-version={version}", *pins], check=True)
        for tool in ("cuda", "environment-modules"):  # where those users can read them
            subprocess.run(["cp", "-r", tools.TOOLS / tool, folder], check=True)
        write(folder / "sw/1/modulefiles/lua/cudabuild/0.1.0.lua")
        write(folder / "sw/1/etc/cudabuild/config.toml", SETTINGS)
        subprocess.run(["chmod", "-R", "a+rX,go-w", folder], check=True)
        os.chown(folder / "sw", ADMIN, ADMIN)
        done = install(folder, "version 2")
        assert done.returncode == 0 and "copied from" in done.stdout, done.stderr
        yield folder


@pytest.mark.parametrize(("system", "language"), [("lmod", "lua"), ("modules", "tcl")])
def test_a_user_loads_the_module_and_builds_under_the_sites_lock(site, system, language):
    variable, program = tools.MODULE_COMMANDS[system]
    program = str(program).replace(str(tools.TOOLS), str(site))
    work = site / f"work-{system}"
    write(work / "a.cu", "__global__ void kernel() {}\n")
    write(work / "packaging/__init__.py", "raise SystemExit('the PYTHONPATH leaked in')")
    os.chown(work, USER, USER)
    env = {"TMPDIR": str(work), "PYTHONPATH": str(work), variable: program}
    env["MODULEPATH"] = str(site / f"sw/version 2/modulefiles/{language}")
    env["CUDA_HOME"] = str(site / "cuda/nvidia/cu13")
    script = f"""set -e; eval "$({program} bash load cudabuild)"
        ls "${{PATH%%:*}}"; echo "$PYTHONPATH"
        cudabuild nvcc -Wall -c a.cu; cudabuild verify a.o
        cudabuild report | grep -o '^archs  *9.0$'
        CUDABUILD_SITE_CONFIG=/dev/null cudabuild --arch 80 nvcc -c a.cu"""
    done = run_as(USER, "bash", "-c", script, cwd=work, **env)
    expected = ["cudabuild", str(work), "no findings", "archs      9.0"]
    assert done.stdout.splitlines() == expected, done.stderr
    assert done.returncode == 2 and "--arch: the site has locked arch at 90" in done.stderr
    assert (work / f"cudabuild-{USER}").stat().st_mode & 0o077 == 0


def test_a_failed_install_changes_nothing(site):
    before = snapshot(site / "sw")
    spoilt = Path(shutil.copytree(site / "wheels", site / "spoilt"))
    with next(spoilt.glob("psutil*")).open("ab") as wheel:
        wheel.write(b"more")
    script = site / "checkout/modulefiles/install"
    for done, said in (
        (install(site, "new/3", wheels="spoilt"), "has not the pinned hash"),
        (install(site, "version 2", wheels="checkout"), "has no wheel of ninja"),
        (install(site, "version 2", "--settings", site), "holds settings"),
        (run_as(ADMIN, script, site / "sw/3", PIP_RETRIES="0"), "--wheels"),
        (run_as(ADMIN, script, site / "cuda/nvidia/cu13"), "this script did not make them"),
        (run_as(USER, script, site / "sw/version 2"), "Permission denied"),
    ):
        assert done.returncode == 1 and said in done.stderr and "Traceback" not in done.stderr
    assert snapshot(site / "sw") == before


def test_an_upgrade_in_place_is_all_or_nothing_and_keeps_what_the_site_added(site):
    prefix = site / "sw/version 2"
    kept = write(prefix / "cache/kept")
    (prefix / "modulefiles/tcl/cudabuild").chmod(0o555)  # so that the very last rename fails
    before = snapshot(prefix)
    assert "Permission denied" in install(site, prefix).stderr and snapshot(prefix) == before
    (prefix / "modulefiles/tcl/cudabuild").chmod(0o755)
    left_by_a_kill = prefix / ".installing"
    assert run_as(ADMIN, "mkdir", "-p", left_by_a_kill / "new/bin").returncode == 0
    assert "(kept)" in install(site, prefix).stdout and not left_by_a_kill.exists()
    assert kept.exists() and snapshot(prefix)[prefix / "lib"] != before[prefix / "lib"]
    assert (prefix / "etc/cudabuild/config.toml").read_text() == SETTINGS
    assert run_as(USER, prefix / "bin/cudabuild", "--version").stdout.startswith("cudabuild ")


def test_one_folder_of_settings_is_checked_and_serves_once_users_can_read_it(site):
    folder = write(site / "settings/config.toml", SETTINGS).parent
    recipe = write(folder / "recipes/ours.toml", "name = [")
    os.chown(folder, ADMIN, ADMIN)
    folder.chmod(0o700)
    done = install(site, "linked/1", "--settings", folder)
    assert done.returncode == 1 and "ours.toml" in done.stderr and not (site / "sw/linked").exists()
    recipe.unlink()
    done = install(site, "linked/1", "--settings", folder)
    assert done.returncode == 0 and f"a link to {folder}" in done.stdout
    config = [site / "sw/linked/1/bin/cudabuild", "config"]
    assert "the site's settings are not used" in run_as(USER, *config).stderr
    assert run_as(ADMIN, "sh", "-c", done.stderr.partition("fix: ")[2]).returncode == 0
    assert re.search(r'arch = "90".*locked', run_as(USER, *config).stdout)


def test_the_pins_meet_our_requirements():
    text = (ROOT / "modulefiles/requirements.txt").read_text()
    pins, project = (
        dict(re.findall(r"(?m)^([\w-]+)==(\S+)", text)),
        read_toml(ROOT / "pyproject.toml"),
    )
    for line in [*project["project"]["dependencies"], *project["build-system"]["requires"]]:
        wanted = Requirement(line)
        assert pins[wanted.name.replace("_", "-")] in wanted.specifier
