"""Our model of the dynamic loader against the real dlopen, on generated libraries."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from cudabuild._host.loader import DynamicLoader

from support.libraries import compile_library

FOLDERS = ("one", "two", "deep/three")
VERSIONS = {
    "none": "",
    "old": "V_1 { global: *; };",
    "both": "V_1 { global: shared*; }; V_2 { global: *; } V_1;",
    "moved": "V_1 { global: *; }; V_2 { global: unused; } V_1;",
}


def provider_source(name, rng, link_time):
    """A library that may lack, when it is loaded, what it had when it was linked against."""
    kept = [line for line in ("f", "g", "data") if link_time or rng.random() < 0.93]
    source = f"int shared_{name}(void) {{ return 0; }}"
    source += "".join(
        f"int {name}_data = 1;" if kind == "data" else f"int {name}_{kind}(void) {{ return 1; }}"
        for kind in kept
    )
    return source


def search_options(rng, root):
    folders = rng.sample(FOLDERS, rng.choice([0, 2, 3, 3]))
    listed = [rng.choice([f"{root}/{name}", f"$ORIGIN/../{name}"]) for name in folders]
    kind = rng.choice(["--enable-new-dtags", "--disable-new-dtags"])
    return [f"-Wl,{kind},-rpath,{':'.join(listed)}"] if listed else []


def user_of(name, rng):
    weak = "__attribute__((weak))" if rng.random() < 0.2 else ""
    return (
        f"extern int {name}_data; int {name}_f(void); {weak} int {name}_g(void);"
        f"int uses_{name}(void) {{ return {name}_f() + {name}_g() + {name}_data; }}"
    )


def generate(root, rng):
    """top.so needs libmid.so, which needs liblow.so. Gives the path to open, and the variables."""
    linked = {name: rng.choice(["none", "old", "both", "both"]) for name in ("low", "mid")}

    def build(name, folder, link_time):
        source, path = provider_source(name, rng, link_time), root / folder / f"lib{name}.so"
        versions = linked[name]
        if not link_time and versions != "none" and rng.random() < 0.25:
            versions = rng.choice(["old", "both", "moved"])
        options = [f"-Wl,-soname,lib{name}.so"]
        if name == "mid":
            source += user_of("low", rng)
            options += [f"-L{root}/link", "-llow", *search_options(rng, root)]
        compile_library(path, source, *options, versions=VERSIONS[versions])

    for name in ("low", "mid"):
        build(name, "link", link_time=True)
        for folder in rng.sample(FOLDERS, rng.choice([1, 2])):
            build(name, folder, link_time=False)
    source = user_of("mid", rng) + (user_of("low", rng) if rng.random() < 0.3 else "")
    options = [f"-L{root}/link", "-lmid", *search_options(rng, root)]
    top = compile_library(root / "top/top.so", source, *options)
    placing = rng.choice(["plain", "plain", "linked-file", "file-elsewhere", "linked-folder"])
    if placing == "file-elsewhere":  # as uv's symlink mode leaves it
        (root / "cache/a").mkdir(parents=True)
        top.symlink_to(top.rename(root / "cache/a/top.so"))
    elif placing != "plain":
        (root / "view/a").mkdir(parents=True)
        link = root / "view/a/top.so" if placing == "linked-file" else root / "view/a/top"
        link.symlink_to(top if placing == "linked-file" else top.parent)
        top = link if placing == "linked-file" else link / "top.so"
    listed = [f"{root}/{name}" for name in rng.sample(FOLDERS, rng.choice([0, 0, 1, 3]))]
    return top, {"LD_LIBRARY_PATH": ":".join(listed)} if listed else {}


def really_open(path, environ):
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"
    return subprocess.run(
        [sys.executable, "-IS", "-c", code, path], env=environ, capture_output=True, text=True
    )


@pytest.mark.parametrize("seed", range(60))
def test_the_model_agrees_with_dlopen(tmp_path, seed):
    top, environ = generate(tmp_path, random.Random(seed))
    real = really_open(top, environ)
    loader = DynamicLoader(Path(sys.executable), None, environ)
    loaded = loader.dlopen(loader.read(top), loader.start_process(with_torch=False))
    if loaded.missing_libraries:
        assert f"{loaded.missing_libraries[0].soname}: cannot open" in real.stderr
    elif versions := list(loaded.missing_versions()):
        assert any(f"version `{one.version}' not found" in real.stderr for one in versions)
    elif symbols := list(loaded.missing_symbols()):
        assert any(f"undefined symbol: {one.reference.name}" in real.stderr for one in symbols)
    else:
        assert real.returncode == 0, real.stderr
        assert all(str(library.path.resolve()) in real.stdout for library in loaded.new)
