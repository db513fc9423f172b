"""What a release stored still opens: the part that needs no root, torch, nvcc or module system."""

import re
import shutil

import cudabuild

from support.releases import Installation, current, each_release, released, source_of
from support.tools import write

SIGNATURES = r"""format = 1

[[signature]]
code = "vague"
pattern = 'over quota'
message = "something is full"
fix = "look around"
weak = true

[[signature]]
code = "project-quota"
words = ["quota"]
pattern = 'over quota on (?P<name>\S+)'
needs = 'lustre'
message = "{name} is full"
fix = "showquota {name}"

[[signature]]
code = "no-magma"
pattern = 'MAGMA was not found'
component = "magma"
message = "it needs MAGMA"
fix = "ask for it"
"""
COMPONENT = """format = 1

[magma]
title = "MAGMA"
header = "magma.h"
library = "magma"
files = ["magma*"]
libraries = ["libmagma*"]
version_macros = ["MAGMA_VERSION"]
version_files = ["magma_types.h"]
version_divisors = [1000, 10]
aliases = ["LAVA"]
modules = ["magma-cuda"]
subfolders = ["inner"]
export_root = ["MAGMA_HOME"]
export_include = ["MAGMA_INC"]
export_lib = ["MAGMA_LIBS"]
configure = "magma"
package = "magma"
in_toolkit = false
loaded_by_torch = false
host = false
"""


def user_file(shell, name, text):
    return write(shell.folder / "home/.config/cudabuild" / name, text)


@each_release
def test_layers_of_config_files_give_the_same_settings(shell, release):
    site = 'format = 1\narch = [80, 90]\njobs = 1\nnodes = 2\nshared_cache = ["site-cache"]\n'
    site += '[root]\ncudnn = "cudnn/9"\nnccl = "/sw/nccl"\n[variables]\nnccl = ["A", "B"]\n'
    shell.env["CUDABUILD_SITE_CONFIG"] = str(write(shell.folder / "site/config.toml", site))
    user = '\ufeffjobs = 2\r\nlogin-jobs = 2\r\npch = false\r\nshared_cache = ["/mine"]\r\n'
    user_file(shell, "config.toml", user + '[root]\r\nnccl = "~/nccl"\r\n')
    write(shell.folder / "a/cudabuild.toml", 'jobs = 3\naccount = "a"\n[gpu_names]\nbig = 90\n')
    write(shell.folder / "b/pyproject.toml", '[tool.cudabuild]\njobs = 4\nignore = ["x"]\n')
    for project, jobs in (("a", 3), ("b", 4)):
        below = write(shell.folder / project / "below/file").parent
        old, new = (
            version.json("config", "--nodes=5", cwd=below, CUDABUILD_ACCOUNT="b")["settings"]
            for version in (released(shell, release), current(shell))
        )
        for name, row in old.items():
            assert new[name]["value"] == row["value"], name
        assert new["jobs"]["value"] == jobs


@each_release
def test_signatures_with_every_key_give_the_same_findings(shell, release):
    user_file(shell, "signatures/mine.toml", SIGNATURES)
    user_file(shell, "components/mine.toml", COMPONENT)
    logs = {
        "project-quota": "on lustre\nerror: over quota on /proj\n",
        "vague": "error: over quota on /proj\n",
        "no-magma": "MAGMA was not found\n",
    }
    for code, log in logs.items():
        old = released(shell, release).findings("explain", "-", input=log)
        new = current(shell).findings("explain", "-", input=log)
        assert list(new) == list(old) == [code]
        assert new[code]["message"] == old[code]["message"]
        if code == "no-magma":  # its fix is cudabuild's own advice on that component
            assert "magma" in new[code]["fix"].lower()
        else:
            assert new[code]["fix"] == old[code]["fix"]


@each_release
def test_a_component_with_every_key_is_found_and_exported(shell, release):
    user_file(shell, "components/mine.toml", COMPONENT)
    root = shell.folder / "sw/inner"
    write(root / "include/magma.h")
    write(root / "include/magma_types.h", "#define MAGMA_VERSION 2081\n")
    write(root / "lib/libmagma.so")
    for version in (released(shell, release), current(shell)):
        report = version.json("env", LAVA_ROOT=root.parent)
        magma, env = report["components"]["magma"], report["env"]
        assert (magma["root"], magma["version"]) == (str(root), "2.8")
        shell.run("test", "-e", f"{env['MAGMA_HOME']}/include/magma.h")
        shell.run("test", "-e", f"{env['MAGMA_INC']}/magma_types.h")
        shell.run("test", "-e", f"{env['MAGMA_LIBS']}/libmagma.so")


@each_release
def test_copies_of_the_shipped_data_files_open_as_a_users_own(shell, release):
    shipped, copied = source_of(release) / "cudabuild/_data", shell.folder / "data"
    shutil.copytree(shipped / "recipes", copied / "recipes")
    for kind in ("components", "signatures"):
        write(copied / kind / "copy.toml", (shipped / f"{kind}.toml").read_text())
    shell.env["CUDABUILD_DATA_DIR"] = str(copied)
    log = "a.cu:1:10: fatal error: cudnn.h: No such file or directory\n"
    assert list(current(shell).findings("explain", "-", input=log)) == ["missing-header"]
    assert "wrong-package" in current(shell).findings("run", "--dry-run", "pip", "install", "apex")


@each_release
def test_old_records_and_logs_are_explained(shell, release):
    old, new = released(shell, release), current(shell)
    makefile = "good:\n\ttrue\nbad:\n\t@echo 'cp: error: No space left on device'; false\n"
    write(shell.folder / "Makefile", makefile)
    old.run("make", "bad", status=2)
    findings = new.findings("explain")
    assert list(findings) == ["no-space"]
    assert old.findings("explain")["no-space"].items() <= findings["no-space"].items()
    (log,) = shell.folder.glob("home/.local/share/cudabuild/builds/*/log")
    assert list(new.findings("explain", log)) == ["no-space"]
    old.run("make", "good")
    assert new.json("explain", status=0)["findings"] == []
    new.run("make", "bad", status=2)  # it must sort after the old ones
    assert list(new.findings("explain")) == ["no-space"]


@each_release
def test_a_modulefiles_launcher_and_a_job_script_outlive_an_upgrade(shell, release):
    installation = Installation(shell, release)
    write(installation.prefix / "etc/cudabuild/config.toml", 'account = "from-the-site"\n')
    modulefile = installation.run("modulefile", "--format", "lua").stdout
    folder = re.search(r'prepend_path\("PATH", "(.*)"\)', modulefile)[1]
    flags = ["--arch=90", "--no-pch", "--nodes=1"]
    job = installation.run("submit", "--print", *flags, "sh", "-c", "echo ran; exit 3").stdout
    installation.upgrade()

    launcher = f"{folder}/cudabuild"
    assert shell.run(launcher, "--version").stdout == f"cudabuild {cudabuild.__version__}\n"
    assert "from-the-site" in shell.run(launcher, "config").stdout
    for language in ("lua", "tcl"):
        assert folder in shell.run(launcher, "modulefile", "--format", language).stdout
    assert shell.run("bash", write(shell.folder / "job.sbatch", job), status=3).stdout == "ran\n"
