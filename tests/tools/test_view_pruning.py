"""`cache prune` drops the views that are long unused, and none that a build folder needs."""

import os
import shutil
import time
from pathlib import Path

from support.releases import each_release, released
from support.tools import write

MAKEFILE = "include ../settings.mk\nall:\n\t$(CC) -c a.c\n"


def age(view, days=100):
    then = time.time() - days * 86400
    for path in (view, *view.rglob("*")):
        os.utime(path, (then, then), follow_symlinks=False)


def view_of(compiler):
    return Path(compiler).parents[2]


def test_a_view_stays_while_a_build_folder_names_it(shell):
    project, elsewhere = shell.folder / "project", shell.folder / "elsewhere"
    write(project / "sub/Makefile", MAKEFILE)
    write(project / "sub/a.c")
    elsewhere.mkdir()
    compiler = shell.json("env", cwd=elsewhere)["env"]["CC"]
    view, unused = view_of(compiler), view_of(shell.json("env", CXX="g++-11")["env"]["CC"])
    write(project / "settings.mk", f"CC = {compiler}\n")
    write(shell.folder / "slurm-7.out", f"{unused}/host/cc/gcc -c a.c\n")
    shell.run("make", cwd=project / "sub")  # only the shim learns of this folder

    for one in (view, unused):
        age(one, days=80)
    assert "removed" not in shell.cudabuild("cache", "prune").stderr
    for one in (view, unused):
        age(one)
    assert f"removed the view {unused}" in shell.cudabuild("cache", "prune").stderr
    for name in ("views", "launchers"):
        assert os.listdir(view.parent.with_name(name)) == [view.name]
    shell.run("make", cwd=project / "sub")

    shutil.rmtree(project)
    age(view)
    os.utime(view / "view.json", (time.time(), 0))  # as if something had only read it
    shell.cudabuild("cache", "prune")
    assert view.exists()
    age(view)
    shell.cudabuild("cache", "prune")
    assert not view.exists()


@each_release
def test_a_view_that_cannot_tell_of_its_use_always_stays(shell, release):
    compiler = released(shell, release).json("env")["env"]["CC"]
    age(view_of(compiler), days=1000)
    shell.cudabuild("cache", "prune")
    shell.run(compiler, "-c", write(shell.folder / "a.c"))


def test_an_installers_temporary_folders_share_one_note(shell):
    compiler = shell.json("env")["env"]["CC"]
    for name in ("pip-install-a/x", "pip-req-build-b", "tmpc.build-temp"):
        (shell.folder / name).mkdir(parents=True)
        shell.run(compiler, "--version", cwd=shell.folder / name)
    assert [link.readlink() for link in (view_of(compiler) / "used-in").iterdir()] == [shell.folder]
