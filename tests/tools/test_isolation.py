"""Ordinary packages are the installer's, and GPU extensions are ours, in the same command."""

import hashlib
import json
import shutil
import sys
import tarfile
import zipfile

import pytest

from support import tools
from support.shell import UV

FROM_LINKS = ["--no-index", "-f", "links"]


def wheel(folder, name, version):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as file:
        file.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        file.writestr(f"{info}/RECORD", "")
        file.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name}-tool = {name}:main\n")
        file.writestr(f"{name}.py", f"VERSION = {version!r}\ndef main(): pass\n")


def probe(shell, name, requires):
    """Make the tree trees/NAME, which no file names, and its sdist."""
    tree = shell.folder / "trees" / name
    shutil.copytree(tools.TESTS / "packages/probe", tree)
    system = f'requires = {json.dumps(requires)}\nbuild-backend = "backend"\nbackend-path = ["."]'
    tools.write(tree / "pyproject.toml", f"[build-system]\n{system}\n")
    tools.write(tree / "name.txt", name)
    tools.write(tree / "setup.py", f"setup(name={name!r})")
    info = tools.write(tree / "PKG-INFO", f"Metadata-Version: 2.2\nName: {name}\nVersion: 1.0\n")
    with tarfile.open(shell.folder / f"links/{name}-1.0.tar.gz", "w:gz") as file:
        file.add(tree, f"{name}-1.0")
    info.unlink()


@pytest.fixture
def place(shell):
    """`common` is ordinary, and `ext` an extension. The torch of the index must never be taken."""
    links = shell.folder / "links"
    links.mkdir()
    for name, version in (("dep", "1"), ("dep", "2"), ("second", "1")):
        wheel(links, name, version)
    tools.write(links / "torch-99-py3-none-any.whl", "not a wheel")
    probe(shell, "common", ["dep"])
    probe(shell, "ext", ["dep", "torch"])
    tools.write(shell.folder / "older.txt", "dep<2\n")
    shell.env |= {"UV_CACHE_DIR": str(shell.folder / "uv-cache"), "CUDABUILD_VERIFY": "0"}
    shell.env.pop("PIP_FIND_LINKS", None)
    shell.with_toolkit().venv()
    return shell


def take(place, *names):
    """Give what the builds of these packages saw, and uninstall them."""
    seen = [json.loads((place.site / f"{name}.json").read_text()) for name in names]
    for name in names:
        shutil.rmtree(place.site / f"{name}-1.0.dist-info")
    return seen


def facts(seen):
    return seen["dep"], seen["torch"], seen["second"], seen["hooked"]


@pytest.mark.parametrize("tool", [["pip"], [UV, "pip"]], ids=["pip", "uv"])
def test_constraints_settings_and_caches_hold_for_both_kinds(place, tool):
    install = [*tool, "install", *FROM_LINKS, "--build-constraint=older.txt", "common", "ext"]
    said = place.cudabuild(*install, "-Csecond=1").stderr
    assert "error" not in said.lower()
    assert not list(place.site.glob("common-*/cudabuild*")) and list(
        place.site.glob("ext-*/cudab*")
    )
    common, ext = take(place, "common", "ext")
    assert (facts(common), facts(ext)) == (("1", False, True, False), ("1", True, True, True))
    kept = [*place.folder.glob("home/.cache/pip/**/*.whl"), *place.folder.glob("uv-cache/**/*.whl")]
    assert [path.name for path in kept] == ["common-1.0-py3-none-any.whl"]
    assert not list(place.folder.glob("home/.cache/cudabuild/**/common*.whl"))
    place.cudabuild(*install, "-Csecond=1")
    assert take(place, "common") == [common]


@pytest.mark.parametrize(
    ("tool", "refusals"),
    [
        (["pip"], [("pip.conf", "[install]\nno-cache-dir = true\n", "PIP_CONFIG_FILE")]),
        (
            [UV, "pip"],
            [("uv.toml", "no-cache = true\n", "UV_CONFIG_FILE"), "--refresh-package=ext"],
        ),
    ],
    ids=["pip", "uv"],
)
def test_an_extensions_wheel_comes_from_our_cache_or_from_none(place, tool, refusals):
    install = [*tool, "install", *FROM_LINKS, "ext"]
    tools.write(place.site / "dep.py", "VERSION = '0'")
    tools.write(place.site / "dep-0.dist-info/METADATA", "Name: dep\nVersion: 0\n")
    place.run(*install, "--no-build-isolation")
    builds = take(place, "ext")
    for _ in range(2):
        place.cudabuild(*install)
        builds += take(place, "ext")
    assert builds[0]["build"] != builds[1]["build"] == builds[2]["build"]
    for refusal in refusals:
        if isinstance(refusal, str):
            place.cudabuild(*install, refusal)
        else:
            name, text, variable = refusal
            place.cudabuild(*install, **{variable: tools.write(place.folder / f"etc/{name}", text)})
        assert take(place, "ext") != builds[2:]


def test_the_oldest_pip_keeps_its_legacy_builds_and_its_constraint_variable(place):
    place.run(
        UV,
        "pip",
        "install",
        "-q",
        "pip==21.2.4",
        "setuptools<60",
        UV_CACHE_DIR=tools.TOOLS / "uv-cache",
    )
    setup = "from setuptools import setup\nsetup(name='legacy', version='1', setup_requires=[])\n"
    tools.write(place.folder / "legacy/setup.py", setup)
    words = ["pip", "install", *FROM_LINKS, "./legacy", "common", "ext"]
    place.cudabuild(*words, PIP_CONSTRAINT=place.folder / "older.txt")
    assert [facts(seen)[:2] for seen in take(place, "common", "ext")] == [("1", False), ("1", True)]
    assert list(place.site.glob("legacy-1*.egg-info"))


def test_hashes_are_checked(place):
    digest = hashlib.sha256((place.folder / "links/ext-1.0.tar.gz").read_bytes()).hexdigest()
    for value, status in (("0" * 64, 1), (digest, 0)):
        tools.write(place.folder / "locked.txt", f"ext==1.0 \\\r\n  --hash=sha256:{value}\r\n")
        words = ["--require-hashes", "--check-build-dependencies", "-r", "locked.txt"]
        done = place.cudabuild("pip", "install", *FROM_LINKS, *words, status=status)
        assert ("DO NOT MATCH" in done.stderr) == bool(status)


def test_a_pip_with_unknown_internals_leaves_all_isolation_to_the_hook(place):
    shutil.copytree(tools.TORCH_SITE / "pip", place.site / "pip")
    builder = place.site / "pip/_internal/wheel_builder.py"
    builder.write_text(builder.read_text().replace("_get_cache_dir", "_renamed"))
    words = ["--build-constraint=older.txt", "-Csecond=1", "common", "trees/ext"]
    place.cudabuild("pip", "install", *FROM_LINKS, *words)
    seen = [facts(one)[:3] for one in take(place, "common", "ext")]
    assert seen == [("1", False, True), ("1", True, True)]


def test_uv_isolates_beside_a_nameless_extension_and_fails_as_it_would(place):
    install = [UV, "pip", "install", *FROM_LINKS]
    place.cudabuild(*install, "trees/common", "trees/ext")
    seen = [facts(one) for one in take(place, "common", "ext")]
    assert seen == [("2", False, False, False), ("2", True, False, True)]
    place.cudabuild(*install, "-qq", "ext")
    assert take(place, "ext")[0]["torch"]
    probe(place, "broken", ["absent"])
    plain = place.run(*install, "broken", "second", status=None)
    ours = place.cudabuild(*install, "broken", "second", status=plain.returncode)
    of_uv = ours.stderr.partition("cudabuild: the build failed")[0]  # our summary may quote it
    assert of_uv.count(plain.stderr.splitlines()[-1]) == 1
    assert not list(place.site.glob("second*"))


def test_a_uv_projects_settings_hold_and_plain_uv_run_changes_nothing(place):
    project = """
        [project]
        name = "p"
        version = "1"
        requires-python = ">=3.9"
        dependencies = ["common", "ext", "second"]
        [tool.uvicorn]
        [tool.uv]
        no-index = true
        find-links = ["links"]
        build-constraint-dependencies = ["dep<2"]
        config-settings-package = {ext = {second = "1"}}
        extra-build-dependencies = {common = ["second"], ext = ["third", %s]}
        sources = {third = {path = "third-1-py3-none-any.whl"}}
        extra-build-variables = {ext = {WHICH = "%s"}}
    """
    wheel(place.folder, "third", "1")
    place.env["UV_PROJECT_ENVIRONMENT"] = place.env["VIRTUAL_ENV"]
    matched = '{requirement = "second", match-runtime = true}'
    for which in ("one", "two"):
        tools.write(place.folder / "pyproject.toml", project % (matched, which))
        place.cudabuild(UV, "sync")
        assert json.loads((place.site / "ext.json").read_text())["which"] == which
    assert place.run(UV, "run", "python", "-c", "").stderr == ""
    common, ext = take(place, "common", "ext")
    assert (facts(common), facts(ext)) == (("1", False, True, False), ("1", True, True, True))


def test_build_keeps_its_installer_and_its_constraints(place):
    place.run(UV, "pip", "install", "-q", "build", UV_CACHE_DIR=tools.TOOLS / "uv-cache")
    place.env |= {
        "UV_NO_INDEX": "1",
        "PIP_NO_INDEX": "1",
        "PATH": f"{place.env['PATH']}:{sys.prefix}/bin",
    }
    place.env |= dict.fromkeys(("UV_FIND_LINKS", "PIP_FIND_LINKS"), str(place.folder / "links"))
    words = ["-w", "-o", "dist", "--installer=uv", "--dependency-constraints-txt=older.txt"]
    for name, expected in (("common", ("1", False)), ("ext", ("1", True))):
        place.cudabuild("python", "-m", "build", *words, f"trees/{name}")
        with zipfile.ZipFile(place.folder / f"dist/{name}-1.0-py3-none-any.whl") as built:
            assert facts(json.loads(built.read(f"{name}.json")))[:2] == expected
