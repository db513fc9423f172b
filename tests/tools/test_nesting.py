"""pip, uv, build and setup.py get the same handling at any depth, and all else is left alone."""

import json
import os
import shlex
import sys

import pytest

from support import tools
from support.shell import CUDABUILD, UV, printed_fix
from support.tools import write

# A back end that builds nothing, and writes down what its build was given. It counts as an
# extension because it mentions torch's builder.
BACKEND = """
import importlib.util, json, os, subprocess, sys, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    if os.path.exists("during.sh"):
        subprocess.run(["sh", "during.sh"], check=True, stdout=sys.stderr)
    torch = importlib.util.find_spec("torch")
    seen = {{"torch": torch and torch.origin, **os.environ}}
    info, wheel = "{name}-1.dist-info", "{name}-1-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, wheel), "w") as file:
        file.writestr("{name}.json", json.dumps(seen))
        file.writestr(info + "/METADATA", METADATA)
        file.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        file.writestr(info + "/RECORD", "{name}.json,,\\n" + info + "/METADATA,,\\n")
    return wheel

METADATA = "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n"

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(os.path.join(folder, "{name}-1.dist-info"))
    with open(os.path.join(folder, "{name}-1.dist-info", "METADATA"), "w") as file:
        file.write(METADATA)
    return "{name}-1.dist-info"
"""
PYPROJECT = """
[build-system]
requires = {requires}
build-backend = "backend"
backend-path = ["."]
[project]
name = "{name}"
version = "1"
"""
TORCH = str(tools.TORCH_SITE / "torch/__init__.py")
# A cudabuild that is given this stops at once, and so shows cheaply that it was started.
STOPPED = "MAX_JOBS=stop is not a number"


def package(shell, name="ext", during="", requires=(), uses_torch=True):
    folder = shell.folder / name
    write(folder / "backend.py", BACKEND.format(name=name))
    write(folder / "pyproject.toml", PYPROJECT.format(name=name, requires=list(requires)))
    if uses_torch:
        write(folder / "setup.py", "import torch\nfrom torch.utils.cpp_extension import *\n")
    if during:
        write(folder / "during.sh", during)
    return folder


def seen_by(name, site):
    return json.loads((site / f"{name}.json").read_text())


@pytest.fixture
def user(shell):
    """Has a toolkit, a venv that sees torch, and uv on PATH."""
    shell.with_toolkit().venv()
    tools.link(shell.folder / "tools/uv", UV)
    shell.env["PATH"] += f":{shell.folder}/tools"
    shell.env |= {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    shell.env["UV_CACHE_DIR"] = str(shell.folder / "uv-cache")
    return shell


def test_every_way_to_an_installer_leads_to_cudabuild(user):
    write(user.folder / "sub/setup.py")
    write(user.folder / "Makefile", "all:\n\t$(PY) -m pip install x\n")
    write(user.folder / "modules/build/__init__.py")
    ways = [
        "pip -q --default-timeout 9 install x",
        f"{tools.TORCH_PYTHON} -Bu -X utf8 -mpip.__main__ wheel x",
        f"{sys.executable} -m uv pip install x",
        "timeout 60 uv --no-cache pip install x",
        "uv run --no-project pip download x",
        "PYTHONPATH=$PYTHONPATH:$PWD/modules python -m build",
        "(cd sub; python setup.py -q build_ext -i)",
        "make PY=python",
        'python -c \'import subprocess; subprocess.call(["pip", "install", "x"])\'',
        'python -c \'import pip._internal as p; p.main(["install", "x"])\'',
        'python -c \'import runpy; runpy.run_module("pip", run_name="__main__")\' install x',
    ]
    lines = [f"echo {shlex.quote(way)}: $({way} 2>&1 | grep -c '{STOPPED}')" for way in ways]
    write(user.folder / "all.sh", "\n".join(["export MAX_JOBS=stop", *lines]))
    assert user.cudabuild("bash", "all.sh").stdout.splitlines() == [f"{way}: 1" for way in ways]


def test_a_script_that_makes_a_venv_and_loads_a_module(shell):
    """It is started in the extension's tree, with no torch and no toolkit in sight."""
    shell.use_modules("lmod")
    shell.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    folder = package(shell)
    write(folder / "kernel.cu")
    script = f"""
        set -e
        module() {{ eval "$($LMOD_CMD bash "$@")"; }}
        module load cuda
        {tools.TORCH_PYTHON} -m venv --without-pip ../new
        echo {tools.TORCH_SITE} > $(echo ../new/lib/*/site-packages)/shared.pth
        . ../new/bin/activate
        export SWITCH=on PYTHONPATH=/mine:$PYTHONPATH
        cd ..
        python -m pip install -q --no-index ./ext
    """
    write(folder / "install.sh", script)
    options = ["--arch", "86", "--state-dir", "../state", "--no-verify"]
    done = shell.cudabuild(*options, "bash", "install.sh", cwd=folder)
    seen = seen_by("ext", next(shell.folder.glob("new/lib/*/site-packages")))
    assert (seen["torch"], seen["TORCH_CUDA_ARCH_LIST"], seen["SWITCH"]) == (TORCH, "8.6", "on")
    assert seen["CUDA_HOME"].startswith(f"{shell.folder}/state/views/")
    views = {entry for entry in seen["PATH"].split(":") if "/state/views/" in entry}
    assert views == {f"{seen['CUDA_HOME']}/bin"} and "/mine" in seen["PYTHONPATH"].split(":")
    assert "no-torch" not in done.stderr and "no-toolkit" not in done.stderr


def test_a_launcher_stays_in_front(user):
    launchers = "timeout -s INT 99 nice -n 3 env -u PYTHONPATH -C tools TORCH_CUDA_ARCH_LIST=8.9"
    words = [*launchers.split(), UV, "pip", "install", "x"]
    shown = user.cudabuild("--dry-run", "--format=json", "--state-dir=state", *words).stdout
    plan = json.loads(shown)
    assert plan["archs"] == ["8.9"] and plan["steps"][-1]["command"][:3] == words[-4:-1]
    assert plan["env"]["CUDA_HOME"].startswith(f"{user.folder}/state/")


def test_a_uv_that_is_named_by_its_path(user):
    package(user)
    package(user, "plain", uses_torch=False)
    user.cudabuild("--arch=86", "sh", "-c", f"{UV} pip install ./ext ./plain")
    assert seen_by("ext", user.site)["torch"] == TORCH
    assert (user.site / "ext-1.dist-info/cudabuild.json").exists()
    assert seen_by("plain", user.site)["torch"] is None


def test_a_uv_by_its_path_that_would_build_before_torch_is_there_is_stopped(user):
    user.venv("bare", torch=False)
    package(user)
    wheel_of_torch(user)
    line = f"{UV} pip install -f links torch ./ext"
    said = user.cudabuild("--arch=86", "--no-verify", "sh", "-c", line, status=None)
    assert said.returncode and not (user.site / "ext.json").exists()
    user.paste(fix_in(said.stderr))
    assert seen_by("ext", user.site)["torch"] == str(user.site / "torch/__init__.py")


def wheel_of_torch(shell):
    """Another torch than the installed one, with a header and nothing to import."""
    tree = shell.folder / "other-torch"
    tools.torch_files(tree, "2.14.0+cu130", "13.0", 20)
    write(tree / "torch/__init__.py")
    write(tree / "torch/include/torch/extension.h")
    info = tree / "torch-2.14.0+cu130.dist-info"
    write(info / "METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 2.14.0+cu130\n")
    write(info / "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    write(info / "RECORD")
    wheel = write(shell.folder / "links/torch-2.14.0+cu130-py3-none-any.whl")
    shell.run(sys.executable, "-m", "zipfile", "-c", wheel, *os.listdir(tree), cwd=tree)


def fix_in(said):
    """An installer indents what its build printed."""
    lines = [line.strip() for line in said.splitlines()]
    text = "\n".join(f"  {line}" if line.startswith("fix: ") else line for line in lines)
    return printed_fix(text, "hook-not-called")


COMPILES_WITH_TORCH = """
torch=$(python -c 'import importlib.util as u; print(u.find_spec("torch").origin[:-12])')
echo 'int one;' > one.cpp && $CXX -I$torch/include -c one.cpp -o one.o
"""


def test_a_script_that_loses_the_hook_cannot_build_against_another_torch(user):
    package(user, during=COMPILES_WITH_TORCH, requires=["torch"])
    wheel_of_torch(user)
    script = "export PYTHONPATH=/mine; python -m pip install -f links ./ext"
    said = user.cudabuild("--arch=86", "sh", "-c", script, status=1).stderr
    assert not (user.site / "ext.json").exists()
    user.paste(fix_in(said))
    assert seen_by("ext", user.site)["torch"] == TORCH


def test_a_wrapper_that_loses_the_hook_is_an_error(user):
    package(user)
    wrapper = '#!/bin/sh\nexec env -i PATH=/usr/bin:/bin $VIRTUAL_ENV/bin/python -m pip "$@"\n'
    write(user.folder / "wrapper/pip", wrapper, executable=True)
    user.mend("hook-not-called", "--arch=86", "wrapper/pip", "install", "--no-index", "./ext")
    assert seen_by("ext", user.site)["torch"] == TORCH


def test_all_else_is_as_it_is_plainly(user):
    write(user.folder / "here.py")
    write(user.folder / "mine/sitecustomize.py", "print('mine runs'); VALUE = 7\n")
    write(user.folder / "build", "#!/bin/sh\necho my build $*\n", executable=True)
    write(user.folder / "setup.py", "import sys; print(sys.argv[1:])\n")
    write(user.folder / "scripts/imports.py", "import here\n")
    show = "import sys; print(sys.path, 'sitecustomize' in sys.modules)"
    script = f"""
        exec 2>&1
        pip --version; pip show wheel-that-is-absent wheel; echo $?
        uv --version; uv pip freeze; uv run --no-project sh -c 'exit 5'; echo $?
        ./build install; python setup.py --version
        for flag in -B -I -E -S; do python $flag -c "{show}"; done
        python -c 'import sitecustomize' 2>&1 | tail -1
        PYTHONPATH=$PYTHONPATH:/other python scripts/imports.py; echo $?
        PYTHONPATH=$PYTHONPATH:$PWD/mine python -c 'import sitecustomize as s; print(s.VALUE)'
        python -c 'import sys; print(sorted(sys.modules))'
    """
    write(user.folder / "job", script)
    plain, wrapped = user.run("sh", "job").stdout, user.cudabuild("sh", "job").stdout
    ours = str(next(user.folder.glob("home/.local/share/cudabuild/nesting/*/*-startup")))
    assert wrapped.replace(f"'{ours}', ", "", 1) == plain  # -S shows PYTHONPATH as it is
    assert "mine runs\n7\n" in plain


def test_a_build_that_installs_shares_its_parents_turn(user):
    package(user, "inner")
    package(user, "second", uses_torch=False)
    explicit = f"env -i PATH=$PATH HOME=$HOME {CUDABUILD} uv pip install --offline ../second"
    package(user, during=f"set -e; python -m pip install -q ../inner; {explicit}")
    user.run("timeout", "300", CUDABUILD, "--arch=86", "pip", "install", "./ext")
    assert seen_by("inner", user.site)["TORCH_CUDA_ARCH_LIST"] == "8.6"
    assert (user.site / "inner-1.dist-info/cudabuild.json").exists()
    assert (user.site / "second.json").exists() and (user.site / "ext.json").exists()


def test_nested_builds_take_their_room_from_the_outer_one(shell):
    """The compiler notes how many of its kind run; it waits a while for company."""
    compiler = f"""#!/bin/sh
        case "$*" in *unit*) ;; *) exec g++ "$@" ;; esac
        mkdir {shell.folder}/running/$$
        sleep 1; ls {shell.folder}/running | wc -l >> {shell.folder}/counts
        g++ "$@"; status=$?
        rmdir {shell.folder}/running/$$; exit $status
    """
    shell.env["CXX"] = str(write(shell.folder / "bin/g++", compiler, executable=True))
    (shell.folder / "running").mkdir()
    write(shell.folder / "unit.cpp", "int one;\n")
    inner = f"{CUDABUILD} --jobs=2 make -j2"
    rules = f"all: a b\na b:\n\t{inner} $@1.o $@2.o\n%.o:\n\t$(CXX) -c unit.cpp -o $@\n"
    write(shell.folder / "Makefile", f".PHONY: all\n{rules}")
    shell.cudabuild("--jobs=1", "--no-object-cache", "make", "-j2")
    assert (shell.folder / "counts").read_text().split() == ["1"] * 4


def test_a_waiting_install_is_skipped_only_if_it_is_the_same(user):
    """The first build waits at a FIFO until the second install waits for its turn."""
    log, gate = user.folder / "log", user.folder / "gate"
    during = f"echo $SWITCH >> {log}; [ ! -p {gate} ] || {{ cat {gate}; rm {gate}; }}"
    package(user, during=during, uses_torch=False)
    install = [CUDABUILD, "uv", "pip", "install", "./ext"]

    def builds_when_second_has(**variables):
        os.mkfifo(gate)
        write(log)
        first = user.start("env", "SWITCH=0", "SLURM_ARRAY_TASK_ID=1", *install)
        with gate.open("w"):
            second = user.start("env", *(f"{k}={v}" for k, v in variables.items()), *install)
            assert "waiting for another install" in second.stdout.readline()
        assert (first.wait(), second.wait()) == (0, 0)
        return log.read_text().split()

    assert builds_when_second_has(SWITCH=0, SLURM_ARRAY_TASK_ID=2) == ["0"]
    assert builds_when_second_has(SWITCH=1, SLURM_ARRAY_TASK_ID=1) == ["0", "1"]


def test_pipes_are_read_once_and_serve_every_step(user):
    """With no torch in the venv, the installer is run twice."""
    user.venv("bare", torch=False)
    for name in "abcde":
        package(user, name, uses_torch=False)
    write(user.folder / "sub dir/top.txt", "-r fifo\n-r plain.txt\n")
    write(user.folder / "sub dir/plain.txt", "./c\n")
    os.mkfifo(user.folder / "sub dir/fifo")
    pip = f"{CUDABUILD} {tools.TORCH_PYTHON} -m pip --python bare install"
    script = f"""
        set -e
        echo ./b > 'sub dir/fifo' &
        echo ./a | {pip} -qr/dev/stdin --requirement='sub dir/top.txt'
        echo ./d | {CUDABUILD} uv pip install -r - -r <(echo ./e)
        UV_CONSTRAINT=<(echo 'd>1') {CUDABUILD} uv pip install ./d 2>&1 | grep -o 'd>1' | head -1
    """
    assert user.run("timeout", "300", "bash", "-c", script).stdout.endswith("d>1\n")
    assert sorted(path.stem for path in user.site.glob("*.json")) == list("abcde")
