"""A package that needs a newer NVIDIA library than torch pins or a module supplies.

torch and its cuRAND are real. The newer cuRAND is a small library with the same symbols and one
more, in a folder that stands for the index.
"""

import shutil

import pytest

from support import tools
from support.libraries import compile_library, exported_functions, make_wheel
from support.shell import UV, printed_fix

SONAME = "libcurand.so.10"
PINNED = tools.WHEELS / "cu13/lib" / SONAME
INSTALL = ["pip", "install", "--no-index", "-f", "index"]
LOAD = "import ctypes, os; core = ctypes.CDLL(os.path.dirname(__file__) + '/libcore.so')"
USE = "import needy; print(needy.core.answer())"


def curand(folder, version, functions):
    source = "".join(f"int {name}(void) {{ return {version[3]}; }}\n" for name in functions)
    options = {"versions": f"{SONAME} {{ global: *; }};"}
    return compile_library(folder / version / SONAME, source, f"-Wl,-soname,{SONAME}", **options)


@pytest.fixture
def index(shell):
    """Offers cuRAND 10.5, and 10.7 with `curandNew`. Gives a way to offer a package `needy`."""
    shell.with_toolkit().venv()
    old = exported_functions(PINNED)
    for version, added in (("10.5.0", ["curandNext"]), ("10.7.0", ["curandNext", "curandNew"])):
        files = {f"nvidia/cu13/lib/{SONAME}": curand(shell.folder, version, old + added)}
        make_wheel(shell.folder / "index", "nvidia-curand", version, files)

    def offer(symbol, name="needy", requires=("torch",)):
        newest = curand(shell.folder, "10.9.0", [symbol])
        source = f"int {symbol}(void); int answer(void) {{ return {symbol}(); }}"
        core = compile_library(shell.folder / "libcore.so", source, newest, "-Wl,-z,now")
        files = {"needy/libcore.so": core, "needy/__init__.py": LOAD}
        tag = "py3-none-manylinux_2_17_x86_64"
        return make_wheel(shell.folder / "index", name, "1.0", files, requires, tag)

    return offer


def test_it_imports_and_stays_so(shell, index):
    index("curandNext")
    said = shell.cudabuild(*INSTALL, "needy").stderr
    assert "getting nvidia-curand==10.5.*" in said and "--no-add-libraries" in said
    module = curand(shell.folder, "10.3.0", exported_functions(PINNED)).parent
    assert shell.run("python", "-c", USE).stdout == "5\n"
    assert shell.run("python", "-c", f"import torch; {USE}", LD_LIBRARY_PATH=module).stdout == "5\n"

    make_wheel(shell.folder / "index", "metrics", "1.0", {"metrics.py": ""}, ["torch"])
    shell.run(*INSTALL, "metrics")
    assert "getting" not in shell.cudabuild(*INSTALL, "--force-reinstall", "metrics").stderr
    assert shell.cudabuild("python", "-c", USE, LD_LIBRARY_PATH=module).stdout == "5\n"
    assert shell.findings(command="verify", LD_LIBRARY_PATH=module) == {}

    shell.run("pip", "uninstall", "-y", "needy")
    shell.cudabuild(*INSTALL, "metrics")
    assert not list(shell.site.glob("*cudabuild*"))


def test_with_uv_the_newest_is_taken_where_the_next_is_too_old(shell, index):
    index("curandNew")
    shell.cudabuild(UV, *INSTALL, "needy")
    assert shell.run("python", "-c", USE).stdout == "7\n"
    assert [path.name for path in shell.site.glob("cudabuild-libraries/nv*")] == [
        "nvidia-curand-10.7.0"
    ]


def test_a_refusal_fails_the_install_and_its_fix_mends_it(shell, index):
    index("curandNext")
    said = shell.cudabuild("--no-add-libraries", *INSTALL, "needy", status=1).stderr
    assert not list(shell.site.glob("*cudabuild*"))
    assert shell.findings(command="verify", status=1).keys() == {"library-too-old"}
    shell.paste(printed_fix(said, "library-too-old"))
    assert shell.findings("needy", command="verify") == {}


def test_after_plain_pip_verify_sees_it_and_its_fix_mends_it(shell, index):
    index("curandNext")
    shell.run(*INSTALL, "needy")
    shell.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(shell.folder / "index")}
    shell.paste(shell.findings(command="verify", status=1)["library-too-old"])
    assert shell.run("python", "-c", USE).stdout == "5\n"


def test_where_no_wheel_has_the_symbol_the_install_fails(shell, index):
    index("curandNever")
    said = shell.cudabuild(*INSTALL, "needy", status=1).stderr
    assert "older release" in printed_fix(said, "library-too-old")
    assert not list(shell.site.glob("*cudabuild*"))


@pytest.mark.parametrize("option", ["--target", "--prefix", "--root"])
def test_outside_the_environment_nothing_can_be_added_so_the_install_fails(shell, index, option):
    index("curandNext")
    said = shell.cudabuild(*INSTALL, "--no-deps", option, "elsewhere", "needy", status=1).stderr
    assert "virtual environment" in printed_fix(said, "library-too-old")
    make_wheel(shell.folder / "index", "metrics", "1.0", {"metrics.py": ""})
    shell.cudabuild(*INSTALL, option, "elsewhere", "metrics")


def test_a_library_that_a_recipe_calls_optional_is_not_replaced(shell, index):
    index("curandNext")
    text = 'name = "needy"\noptional_libraries = ["libcore.so"]\n'
    tools.write(shell.folder / "home/.config/cudabuild/recipes/needy.toml", text)
    assert "getting" not in shell.cudabuild(*INSTALL, "needy").stderr
    assert not list(shell.site.glob("*cudabuild*"))


def test_a_modules_older_copy_does_not_win_over_the_wheels(shell, index):
    index("curandGetVersion", requires=())
    module = curand(shell.folder, "10.3.0", ["curandGenerate"]).parent
    shell.env["LD_LIBRARY_PATH"] = str(module)
    said = shell.cudabuild(*INSTALL, "needy").stderr
    assert "getting" not in said and "before needy" in said
    shell.run("python", "-c", "import needy")


def test_the_added_copy_yields_once_the_user_installs_another(shell, index):
    index("curandNext")
    shell.cudabuild(*INSTALL, "needy")
    (pinned,) = tools.TORCH_SITE.glob("nvidia_curand-*")
    manifest = shell.site / "cudabuild-libraries/preloads.json"
    # The shared torch cannot be changed, so the record of its wheel is made to name a copy.
    copy = shutil.copytree(pinned, shell.folder / pinned.name)
    manifest.write_text(manifest.read_text().replace(str(pinned), str(copy)))
    assert shell.run("python", "-c", USE).stdout == "5\n"
    shutil.rmtree(copy)
    assert SONAME in shell.run("python", "-c", USE, status=1).stderr


@pytest.fixture
def recipe(shell):
    def write(symbol):
        text = 'name = "quick"\nloads = ["quick-core"]\nimport_name = "needy"\n'
        text += 'runtime = { CURAND_HOME = "{curand.root}" }\n'
        text += f'[library_symbols]\n"{SONAME}" = "{symbol}"\n'
        tools.write(shell.folder / "home/.config/cudabuild/recipes/quick.toml", text)
        shutil.move(shell.sdist("quick"), shell.folder / "index")

    return write


def test_where_nothing_works_no_compile_starts(shell, index, recipe):
    recipe("curandNever")
    said = shell.refusal("--arch=90", *INSTALL, "quick", status=1)
    assert "would not import" in said and shell.record()["compiled"] == 0
    foreseen = shell.refusal("--dry-run", "--no-add-libraries", *INSTALL, "quick", status=1)
    assert "would not import" in foreseen
    refused = shell.findings("--no-add-libraries", "quick", status=1)["library-too-old"]
    assert "will get nvidia-curand==10.5.*" in shell.paste(refused).stderr
    assert not list(shell.site.glob("*cudabuild*"))


def test_a_prebuilt_part_gets_its_libraries_and_doctor_sees_when_it_has_none(shell, index, recipe):
    index("curandGetVersion", name="quick-core", requires=())
    recipe("curandGetVersion")
    shell.cudabuild("--arch=90", *INSTALL, "quick", "quick-core")
    shell.run("python", "-c", "import needy")
    for command in ("verify", "doctor"):  # torch and its wheels lie in another site-packages
        unset = shell.findings(command=command, status=0)["missing-library"]
        assert unset["message"].endswith("without CURAND_HOME")
    shell.paste(unset)
    assert shell.findings() == {}

    (shell.site / "cudabuild-libraries.pth").unlink()
    module = curand(shell.folder, "10.3.0", ["curandGenerate"]).parent
    assert shell.findings(LD_LIBRARY_PATH=module).keys() == {"library-too-old"}
    shell.paste(shell.findings()["missing-library"])
    assert shell.findings(LD_LIBRARY_PATH=module) == {}


def test_an_install_that_does_not_import_fails(shell, index, recipe):
    make_wheel(shell.folder / "index", "quick-core", "1.0", {"needy.py": "raise OSError('no')"})
    recipe("curandGetVersion")
    said = shell.cudabuild("--arch=90", *INSTALL, "quick", "quick-core", status=1).stderr
    assert "[import-fails]: `import needy` fails: OSError: no" in said
