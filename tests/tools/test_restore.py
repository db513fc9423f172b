"""`freeze` and `restore` for one user; tests/cluster/test_sharing.py has two."""

import os
import re
import sys

from support import tools
from support.shell import UV, gpu_code
from support.tools import write

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FROM_ELSEWHERE = """format = 1
modules = ["StdEnv/2020", "cuda/12.4", "tool/1"]
archs = ["7.0", "8.0"]
archs_stated = true
[toolchain]
torch = "2.6.0+cu124"
cuda = "12.4"
[[extension]]
name = "quick"
version = "1.0"
source = "index"
"""


def test_on_another_cluster_it_picks_what_fits_and_says_what_differs(site):
    python = site.venv()
    site.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    for version in "12":
        site.modulefile(f"tool/{version}", "conflict tool")
    site.module("load", "tool/2")
    write(site.folder / "frozen.toml", FROM_ELSEWHERE + "variables = { QUICK_LEVEL = 2 }")
    plan = site.cudabuild("restore", "--dry-run", "frozen.toml").stdout
    for line in (
        "the module cuda/12.4 cannot be loaded here",
        "cuda was 12.4, and here is 13.0",
        "torch was 2.6.0+cu124",
        "were 7.0, 8.0, of which this nvcc knows 8.0",
        "module load tool/1 cuda/13.0",
        f"QUICK_LEVEL=2 cudabuild --auto-modules --arch=8.0 {python} -m pip install --no-deps",
    ):
        assert line in plan, plan
    assert not list(site.site.glob("quick*"))


def test_the_users_choices_win_and_a_missing_torch_comes_first(shell):
    shell.with_toolkit().venv(torch=False)
    text = FROM_ELSEWHERE + "variables = { QUICK_LEVEL = 2 }"
    plan = shell.cudabuild(
        "--arch=90", "restore", "--dry-run", "-", input=text, QUICK_LEVEL=3
    ).stdout
    assert "and here are 9.0 (--arch)" in plan and "was '2', and yours is '3'" in plan
    assert "QUICK_LEVEL=" not in plan and "install torch==2.6.0\n" in plan

    (shell.folder / "home/copy").mkdir()
    text = FROM_ELSEWHERE.replace('"index"', '"~/copy"')
    plan = shell.cudabuild("--debug", "restore", "--dry-run", "-", input=text).stdout
    assert f"{shell.folder}/home/copy" in plan and "--no-debug, and you have --debug" in plan


def test_a_file_runs_no_program(shell):
    shell.with_toolkit().venv()
    script = write(shell.folder / "script", f"#!/bin/sh\ntouch {shell.folder}/ran\n", True)
    more = f'variables = {{ CC = "{script}" }}\nconfig_settings = {{ "cmake.args" = "-P{script}" }}'
    write(shell.folder / "frozen.toml", FROM_ELSEWHERE + more)
    for words in ([], ["--dry-run"]):
        said = shell.refusal("restore", *words, "frozen.toml", status=1)
        assert f"CC={script}. That may name a program" in said and "setting cmake.args" in said
    assert not (shell.folder / "ran").exists()


def test_an_sdist_comes_back_under_uv_and_a_miss_says_why(shell):
    shell.with_toolkit().venv("first")
    shell.env |= {"UV_CACHE_DIR": str(shell.folder / "home/uv"), "CUDABUILD_VERIFY": "0"}
    tree = tools.copy("packages/quick", shell.folder)
    write(tree / "setup.py", (tree / "setup.py").read_text() + 'os.getenv("QUICK_DIR")\n')
    write(tree / "PKG-INFO", "Metadata-Version: 2.1\nName: quick\nVersion: 1.0\n")
    (shell.folder / "sdists").mkdir()
    shell.run("tar", "czf", "sdists/quick-1.0.tar.gz", "quick")
    words = [UV, "pip", "install", "--no-index", "-f", "sdists", "quick"]
    shell.cudabuild("--arch=80", *words, QUICK_DIR="/opt/a b")
    frozen = write(shell.folder / "frozen.toml", shell.cudabuild("freeze").stdout)

    shell.venv("second")
    shell.env["HOME"] = str(shell.folder / "another-home")
    shell.env["CUDABUILD_SHARED_CACHE"] = str(shell.folder / "home/.cache/cudabuild")
    fix = re.search("fix: (.*)", shell.refusal("restore", frozen, status=1))[1]
    assert "quick: reusing the wheel" in shell.paste(fix).stderr

    said = shell.cudabuild("--arch=90", "restore", frozen, QUICK_DIR="/opt/a b").stderr
    assert "built before: the list of architectures was 8.0, now 9.0\n" in said, said
    assert "restored quick, with the differences above" in said
    assert gpu_code(next(shell.site.glob("quick*.so"))) == {"sm_90"}


def test_a_working_tree_is_frozen_at_its_commit_only_if_it_is_clean(shell):
    from cudabuild._package.provenance import describe_tree

    shell.with_toolkit().venv()
    tree = tools.copy("packages/quick", shell.folder / "repository")
    write(tree / "setup.py", (tree / "setup.py").read_text().replace("import torch", "pass"))
    shell.repository(tree.parent)
    shell.run("git", "remote", "add", "origin", "https://me:hunter2@example.org/a.git", cwd=tree)
    assert describe_tree(tree, os.environ)["url"] == tree.parent.as_uri()  # it is not pushed
    shell.run("git", "update-ref", "refs/remotes/origin/main", "HEAD", cwd=tree)
    words = ["pip", "install", "--no-build-isolation", tree]
    shell.cudabuild("--arch=80", "--no-repair", *words, CFLAGS="-O1", UNREAD_ONE=1)
    (frozen,) = tomllib.loads(shell.cudabuild("freeze").stdout)["extension"]
    assert frozen == {
        "name": "quick",
        "version": "1.0",
        "source": "git+https://example.org/a.git",
        "commit": shell.run("git", "rev-parse", "HEAD", cwd=tree).stdout.strip(),
        "subdirectory": "quick",
        "variables": {"CFLAGS": "-O1"},
        "settings": {"repair": False},
    }
    assert describe_tree(tree, os.environ)  # what a build leaves is no edit
    write(tree / "new.cuh")
    assert describe_tree(tree, os.environ) == {}


def test_freeze_takes_an_old_stamp_and_names_what_it_leaves_out(shell):
    shell.venv()
    old = '{"format": 1, "torch": "2.6.0", "cuda": "12.4", "archs": ["8.0"], "variables": %s}'
    for name, stamp in {
        "deepspeed": old % '{"DS_BUILD_OPS": "1"}',
        "private": old % "{}",
        "damaged": '{"built_with": {"tree": 1}}',
    }.items():
        write(shell.site / f"{name}-1.0.dist-info/cudabuild.json", stamp)
    done = shell.cudabuild("freeze")
    (frozen,) = tomllib.loads(done.stdout)["extension"]
    assert (frozen["source"], frozen["variables"]) == ("index", {"DS_BUILD_OPS": "1"})
    assert "private is left out: nothing records where it came from" in done.stderr
    assert "damaged is left out" in done.stderr and "for another torch" in done.stderr


def test_a_named_cache_is_never_replaced_but_a_sites_is(shell):
    file, anyones = write(shell.folder / "file"), shell.folder / "anyones"
    assert "it is not a folder" in shell.refusal(f"--cache-dir={file}", "cache")
    anyones.mkdir()
    anyones.chmod(0o2777)
    shell.paste(shell.refusal(f"--cache-dir={anyones}", "cache").partition("fix: ")[2])
    assert shell.json("cache", f"--cache-dir={anyones}")["folder"] == str(anyones)
    site = write(shell.folder / "site.toml", f'cache_dir = "{file}/cache"')
    said = shell.cudabuild("cache", CUDABUILD_SITE_CONFIG=site, TMPDIR=shell.folder).stderr
    assert f"using {shell.folder}/cudabuild-{os.geteuid()}/cache" in said
