"""A lab of users without root, whose homes are closed to each other, and one cache for all."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import tools
from support.shell import Shell, gpu_code
from support.users import User

pytestmark = pytest.mark.xdist_group("sharing")
LAB, FIRST, SECOND, OUTSIDER = 61000, 61001, 61002, 61003
SECRET = "s3cr3t-value"


def group_folder(path):
    path.mkdir()
    os.chown(path, FIRST, LAB)
    path.chmod(0o2770)
    return path


@pytest.fixture(scope="module")
def lab():
    """The first user has built an extension from git, and frozen the environment."""
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        admin, cache = Shell(top), group_folder(top / "cache")
        tree = tools.copy("packages/tiny", top)
        setup = tree / "setup.py"
        setup.write_text(setup.read_text() + 'os.environ.get("TINY_TOKEN")\n')
        url = admin.repository(tree)
        admin.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
        first = User(top / "first", FIRST, [LAB], umask="077")
        second = User(top / "second", SECOND, [LAB])
        for user in (first, second):
            tools.write(user.folder / "home/.gitconfig", "[safe]\ndirectory = *\n")
            user.modulepath, user.python = admin.modulepath, user.venv(f"{user.folder.name}-venv")
            user.use_modules("lmod")
            user.env["CUDABUILD_CACHE_DIR"] = str(cache)
            user.env["TINY_TOKEN"] = SECRET
            for variable in ("SCRATCH", "HF_HOME", "TORCH_HOME", "PYTHONPATH", "LD_LIBRARY_PATH"):
                user.env[variable] = f"{user.folder}/{variable.lower()}"
            user.env["PATH"] += f":{user.folder}/bin"
        second.env |= {"CUDABUILD_STATE_DIR": f"{second.folder}/state", "LANG": "C.UTF-8"}
        second.env["PATH"] = f"/opt/second/bin:{second.env['PATH']}"
        words = ["--module=cuda/13.0", "--arch=90", "pip", "install", url]
        first.cudabuild(*words, TINY_NVCC="--use_fast_math -DLEVEL=2")
        frozen = tools.write(top / "frozen.toml", first.cudabuild("freeze").stdout)
        yield SimpleNamespace(top=top, cache=cache, first=first, second=second, frozen=frozen)


def test_what_one_user_froze_another_restores_from_the_cache(lab):
    second, text = lab.second, lab.frozen.read_text()
    assert 'modules = ["cuda/13.0"]' in text and re.search(r'commit = "\w{40}"', text)
    assert SECRET not in text and str(lab.first.folder) not in text

    said = second.cudabuild("restore", lab.frozen).stderr
    assert "tiny: reusing the wheel" in said and "restored tiny, as frozen" in said, said
    assert second.run(second.python, "-c", "import tiny; print(tiny.cuda)").stdout == "13000\n"
    assert gpu_code(next(second.site.glob("tiny*.so"))) == {"sm_90"}
    assert second.cudabuild("freeze").stdout == text
    assert "tiny 1.0 is there already" in second.cudabuild("restore", lab.frozen).stderr


def test_the_list_shows_a_colleagues_wheel(lab):
    (wheel,) = lab.second.json("cache", "list")["wheels"]
    assert (wheel["package"], wheel["archs"], wheel["owner"]) == ("tiny", "9.0", str(FIRST))
    assert re.search(r"tiny +1\.0 .* 13\.0 +9\.0", lab.second.cudabuild("cache", "list").stdout)


def test_members_share_objects_and_prune_each_others_entries(lab):
    cache = group_folder(lab.top / "another")
    shutil.copytree(lab.cache / "wheels-v1", cache / "wheels-v1")
    for path in (cache / "wheels-v1", *(cache / "wheels-v1").rglob("*")):
        os.chown(path, FIRST, LAB)  # the modes are as that user's build left them

    def run(user, *words):
        return user.cudabuild(f"--cache-dir={cache}", *words, cwd=user.folder / "tree")

    def is_hit(user, source):
        return "1 from the cache" in run(user, "sh", "-c", f"$CXX -c {source}").stderr

    def files(part):
        return [path for path in (cache / part).rglob("*") if path.is_file()]

    first, second = lab.first, lab.second
    for user in (first, second):
        for name in "ab":
            tools.write(user.folder / f"tree/{name}.cpp", f"int {name};\n")
    assert (is_hit(first, "a.cpp"), is_hit(second, "a.cpp")) == (False, True)
    assert (is_hit(second, "b.cpp"), is_hit(first, "b.cpp")) == (False, True)
    assert {path.stat().st_mode & 0o777 for path in files("objects")} == {0o660}
    assert {path.stat().st_mode & 0o777 for path in (cache / "users").iterdir()} == {0o700}

    run(second, "cache", "clear")
    assert {path.stat().st_uid for path in files("objects")} == {FIRST} and files("wheels-v1")
    assert "group.toml:3 says 5G" in run(second, "--cache-size=1K", "cache", "prune").stderr
    assert files("objects") and files("wheels-v1")
    second.run("sed", "-i", "s/5G/1K/", cache / "group.toml")
    run(second, "cache", "prune")
    assert files("objects") == files("wheels-v1") == []


def test_a_cache_that_cannot_be_used_is_an_error(lab):
    outsider = User(lab.top / "outsider", OUTSIDER)
    assert "you cannot write to it" in outsider.refusal(f"--cache-dir={lab.cache}", "env")
    assert "Permission denied" in outsider.refusal("env", CUDABUILD_CACHE_DIR=lab.cache / "mine")
    assert "neither yours nor open" in outsider.refusal(f"--cache-dir={lab.top}", "env")
    assert not list((outsider.folder / "tmp").iterdir())

    # A private cache that was opened only at its top.
    cache = group_folder(lab.top / "opened-later")
    lab.first.run("mkdir", "-p", cache / "objects/v2")
    said = lab.second.refusal(f"--cache-dir={cache}", "cache")
    lab.first.run("sh", "-c", said.partition("fix: ")[2])
    assert "a group's" in lab.second.cudabuild(f"--cache-dir={cache}", "cache").stdout
