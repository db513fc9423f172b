"""Real Apptainer behind a site's wrappers. The image is a folder that borrows the host's /usr."""

import json
import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest

from support import tools
from support.shell import gpu_code
from support.slurm import running_cluster
from support.tools import write

pytestmark = pytest.mark.xdist_group("containers")
APPTAINER = tools.TOOLS / "apptainer/bin/apptainer"
RECIPE = """Bootstrap: scratch
%setup
    cd "$APPTAINER_ROOTFS" && mkdir -p usr mnt etc && cp /etc/ld.so.cache /etc/passwd /etc/group etc
    for name in bin lib lib64 sbin; do ln -s usr/$name $name; done
%environment
    export PATH={venv}/bin:/usr/bin:/bin
"""


@pytest.fixture(scope="module")
def cluster():
    if not APPTAINER.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("there is no Apptainer (see tests/setup)")
    with running_cluster() as running:
        yield running


@pytest.fixture
def user(shell, cluster):
    """Has a toolkit, and wrappers whose container sees none of the user's files or variables."""
    image, venv = shell.folder / "image", shell.venv().parent.parent
    recipe = write(shell.folder / "image.def", RECIPE.format(venv=venv))
    shell.run(APPTAINER, "build", "--sandbox", image, recipe, APPTAINER_TMPDIR=shell.folder)
    python = tools.TORCH_PYTHON.resolve().parent.parent
    contents = ["/usr", "/etc/alternatives", venv, python, tools.TORCH_PYTHON.parent.parent]
    contents.append("/dev/null:/usr/bin/sinfo")  # an image has no Slurm, and this one no toolkit
    if os.path.isdir("/usr/local/cuda"):
        contents.append(f"{image}/mnt:{os.path.realpath('/usr/local/cuda')}")
    binds = ",".join(dict.fromkeys(map(str, contents)))
    shell.enter = f'apptainer -s exec --userns --cleanenv --contain --bind {binds} "$IMAGE"'
    shell.script = f"#!/bin/bash\nIMAGE={image}\n"
    shell.env["PATH"] = f"{shell.folder}/wrappers:{APPTAINER.parent}:/usr/bin:/bin"
    del shell.env["VIRTUAL_ENV"]
    return cluster.log_in(shell.with_toolkit())


def wrap(user, name, line):
    write(user.folder / "wrappers" / name, f"{user.script}{line}\n", executable=True)


def fix_of(said):
    assert "enters a container" in said
    return re.search(r"^  fix: (.*)", said, re.MULTILINE)[1]


def test_the_printed_command_builds_for_the_clusters_gpus_with_the_sites_settings(user):
    wrap(user, "pip", f'exec {user.enter} pip "$@"')
    tree = tools.copy("packages/quick", user.folder / "else,where")
    prefix, work = user.folder / "site", write(user.folder / "work/empty").parent
    user.run(sys.executable, "-m", "venv", "--without-pip", prefix)
    ours = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    write(next(prefix.glob("lib/*/site-packages")) / "ours.pth", ours)
    tools.link(prefix / "bin/ninja", Path(sys.executable).with_name("ninja"))
    write(prefix / "etc/cudabuild/config.toml", 'cache_dir = "../../../a cache"\nlogin_jobs = 1\n')
    install = ["-m", "cudabuild", "--no-verify", "pip", "install", "--no-index", tree]
    fix = fix_of(user.run(prefix / "bin/python", *install, cwd=work, status=2).stderr)
    assert fix.startswith("nice ") and "--jobs=1" in fix and f"--bind {tools.CUDA} " in fix
    user.paste(fix, cwd=work)
    assert gpu_code(next(user.site.glob("quick*.so"))) == {"sm_80", "sm_90"}
    assert user.record()["compiled"] == 1 and list(user.folder.glob("a cache/objects/*"))


def test_a_wrapper_that_runs_a_shell_is_itself_the_way_in(user):
    wrap(user, "python", f"""exec {user.enter} sh -c 'exec python "$@"' sh "$@" """)
    user.env["CUDABUILD_ACCOUNT"] = odd = 'a $(b) `c` "d" \\e'
    fix = fix_of(user.refusal("doctor", "--format=json", "--partition=hopper"))
    found = json.loads(user.paste(fix).stdout)
    assert found["archs"] == ["9.0"] and found["torch"] and found["findings"] == []
    settings = user.paste(fix.replace("doctor --format=json", "config")).stdout
    assert odd in settings or json.dumps(odd) in settings


def test_a_groups_cache_and_paths_with_variables_are_the_same_inside(user):
    wrap(user, "python", f'exec {user.enter} python "$@"')
    (group := user.folder / "lab/cache").mkdir(parents=True)
    group.chmod(0o2770)
    text = 'cache_dir = "${LAB}/cache"\nstate_dir = "~/state"\nlocked = "cache_dir"\n'
    user.env["CUDABUILD_SITE_CONFIG"] = str(write(user.folder / "site/config.toml", text))
    fix = fix_of(user.refusal("doctor", LAB=group.parent)).removesuffix("doctor")
    settings = json.loads(user.paste(f"{fix} config --format=json").stdout)["settings"]
    assert settings["cache_dir"]["value"] == str(group)
    assert settings["state_dir"]["value"] == str(user.folder / "home/state")


def test_a_site_that_refuses_login_builds_gets_a_job(user):
    wrap(user, "pip", f'exec {user.enter} python -m pip "$@"')
    options = ["--login-builds=refuse", "--sbatch-option=--time=7", "--sbatch-option=--requeue"]
    said = user.refusal(*options, "--dry-run", "pip", "install", "a")
    assert " --time=7 env " in fix_of(said)
    assert fix_of(said).startswith("srun ") and "8.0, 9.0" in user.paste(fix_of(said)).stdout
