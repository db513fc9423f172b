"""A site's modules come before anything that we would fetch or have installed."""

import json
import random
import zipfile

import pytest

from cudabuild._host import module_catalog

from support import hierarchy, stand_ins, tools
from support.libraries import make_wheel
from support.shell import UV, printed_fix
from support.tools import cudnn, toolkit, write


def with_torch(shell, cuda="13.0"):
    shell.venv(torch=False)
    tools.torch_files(shell.site, f"2.9.0+cu{cuda.replace('.', '')}", cuda)


def test_a_fitting_module_is_named_or_loaded_before_wheels_are_fetched(site):
    with_torch(site)
    write(site.folder / "a.cu")
    site.modulefile("cuda/12.4", f"setenv CUDA_HOME {toolkit(site.folder / 'old', '12.4')}")
    assert "will get NVIDIA's compiler wheels" in site.cudabuild("doctor").stdout
    site.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    site.modulefile("cuda/13.0.9", "setenv CUDA_HOME /gone")
    said = site.cudabuild("--auto-modules", "nvcc", "-E", "a.cu").stderr
    assert "for this build: module load cuda/13.0\n" in said and "13.0.9" not in said
    (site.modulepath / "cuda/13.0.9").unlink()

    said = site.refusal("--no-fetch-toolkit", "nvcc", "-c", "a.cu", status=1)
    assert printed_fix(said, "no-toolkit") == "module load cuda/13.0" and "wheels" not in said
    # A makefile that loads the module itself needs no wheels.
    write(site.folder / "Makefile", "all:\n\ttrue module load cuda; true nvcc a.cu\n")
    said = site.cudabuild("make").stderr
    assert "warning [no-toolkit]" in said
    assert not list(site.folder.glob("home/.local/share/cudabuild/toolkits/*"))
    assert not site.findings("--fetch-toolkit")
    assert site.mend("no-toolkit", "doctor") == "module load cuda/13.0"


@pytest.mark.parametrize("command", [["nvcc", "-E", "a.cu"], ["make"]])
def test_an_unattended_build_names_the_module_and_goes_on_with_the_wheels(shell, command):
    """As in release 0.1.0, whose scripts must keep working."""
    shell.use_modules("lmod")
    with_torch(shell)
    shell.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    write(shell.folder / "a.cu")
    write(shell.folder / "Makefile", "all:\n\ttrue pip list; nvcc -E a.cu\n")
    # test_install.py fetches the real wheels, which take ten seconds to unpack.
    root = toolkit(shell.folder / "nvidia/cu13", lib="lib", nvcc="")
    write(root / "bin/nvcc", f'#!/bin/sh\nexec {tools.NVCC} "$@"\n', executable=True)
    wheel = make_wheel(shell.folder / "index", "cuda-toolkit", "13.0.0", {})
    with zipfile.ZipFile(wheel, "a") as archive:
        for path in root.rglob("*"):
            archive.write(path, path.relative_to(shell.folder))
    shell.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheel.parent)}
    assert shell.findings(status=0)["no-toolkit"]["severity"] == "warning"
    said = shell.cudabuild(*command).stderr
    assert said.count("fix: module load cuda/13.0") == 1
    assert said.index("warning [no-toolkit]") < said.index("get NVIDIA's CUDA 13.0 compiler wheels")
    assert "/toolkits/" in shell.record()["components"]["cuda"]["root"]


def test_the_module_is_named_before_torch_is_downloaded(shell):
    shell.use_modules("lmod")
    shell.venv(torch=False)
    shell.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    index = stand_ins.torch_wheel(shell.folder / "index", "13.0").parent
    source = tools.copy("packages/quick", shell.folder)
    install = [UV, "pip", "install", "--no-index", "-f", index, "torch", source]
    said = shell.refusal("--no-fetch-toolkit", *install, status=1)
    assert printed_fix(said, "no-toolkit") == "module load cuda/13.0"
    assert "this site has one" in said and not (shell.site / "torch").exists()


@pytest.fixture
def tree(shell):
    """A hierarchy in which the toolkit for torch is built with one GCC only."""
    shell.use_modules("lmod")
    with_torch(shell, "12.4")
    shell.env["MODULEPATH"] = str(hierarchy.generate(shell.folder, 50))
    for level, version in (("Core", "13.0"), ("Compiler/GCCcore/12.3.0", "12.4")):
        home = f'setenv("CUDA_HOME", "{toolkit(shell.folder / version, version)}")'
        hierarchy.modulefile(shell.folder / level, f"CUDA/{version}.0", home)
    return shell


def test_advice_comes_from_the_spider_cache_and_swaps_the_users_own_module(tree):
    mark, core = tree.folder / "was-run", tree.folder / "Core"
    hierarchy.modulefile(core, "telltale/1", f'io.open("{mark}", "w"):close()')
    hierarchy.modulefile(core, "bundle/1", 'extensions("CUDA/12.4.9")')  # cannot be loaded
    hierarchy.modulefile(tree.folder / "Compiler/GCCcore/12.3.0", "CUDA/.12.4.8")
    tree.env |= hierarchy.make_spider_cache(tree.folder, core)
    mark.unlink()
    tree.module("load", "GCC/13.2.0")
    fix = tree.mend("no-toolkit", "doctor")
    assert fix == "module swap GCC/13.2.0 GCC/12.3.0 && module load CUDA/12.4.0"
    assert tree.env["LOADEDMODULES"] == "GCCcore/12.3.0:GCC/12.3.0:CUDA/12.4.0"
    assert not mark.exists()


def test_a_module_system_that_does_not_answer_is_no_reason_for_conda(tree, monkeypatch):
    write(tree.site.parents[2] / "bin/conda", "#!/bin/sh\n", executable=True)
    hierarchy.modulefile(tree.folder / "Core", "slow/1", 'os.execute("sleep 60")')
    run = module_catalog.find_system(tree.env).run
    monkeypatch.setattr(
        "cudabuild._host.modules.ModuleSystem.run",
        lambda _, words, environ, most=60: run(words, environ, 0.5 if "spider" in words else most),
    )
    fix = tree.typed_findings("doctor")["no-toolkit"].fix
    assert fix.is_advice and "`module spider cuda`" in fix.note and "no answer" in fix.note
    tree.env["MODULEPATH"] = "/gone"
    assert tree.typed_findings("doctor")["no-toolkit"].fix.steps[0].argv[0] == "conda"


@pytest.mark.parametrize(
    ("loaded", "fix"),
    [
        ("GCC/12.2", "module swap GCC/12.2 GCC/11.3"),
        ("foss/2023a", "module swap foss/2023a foss/2022a"),
        ("GCCcore/12.2", "module swap GCCcore/12.2 GCCcore/11.3"),
    ],
)
def test_the_swap_is_of_what_the_user_loaded(site, loaded, fix):
    with_torch(site, "12.4")
    site.env["CUDA_HOME"] = str(toolkit(site.folder / "cuda", "12.4", newest_gcc=11))
    for version, foss, suffix in (("11.3", "2022a", "-11"), ("12.2", "2023a", "")):
        folder = site.folder / version
        for program in ("gcc", "g++"):
            tools.link(folder / program, f"/usr/bin/{program}{suffix}")
        site.modulefile(f"GCCcore/{version}", "conflict GCCcore", f"prepend-path PATH {folder}")
        load = f"if {{ ![ is-loaded GCCcore/{version} ] }} {{ module load GCCcore/{version} }}"
        site.modulefile(f"GCC/{version}", "conflict GCC", load)
        site.modulefile(f"foss/{foss}", "conflict foss", f"module load GCC/{version}")
    site.module("load", loaded)
    site.env["CXX"] = "g++"
    assert site.mend("compiler-too-new", "doctor").endswith(fix)
    assert "12.2" not in site.env["LOADEDMODULES"]


def test_auto_modules_loads_what_a_native_build_turns_out_to_lack(site):
    site.with_toolkit()
    site.modulefile("cudnn/9.1.0", f"setenv CUDNN_ROOT {cudnn(site.folder / 'cudnn')}")
    site.modulefile("FFTW/3.3", f"prepend-path CPATH {write(site.folder / 'f/fftw3.h').parent}")
    site.modulefile("absent/1", "prepend-path CPATH /gone")
    tools.link(site.folder / "tools/scons", "/usr/bin/make")
    site.modulefile("SCons/4", f"prepend-path PATH {site.folder}/tools")
    # The source is generated, so no look at the tree could foresee what it includes.
    rule = "a.o:\n\tprintf '#include <%s.h>\\n' cudnn $(B) | $(CC) -xc -c - -o a.o\n"
    write(site.folder / "Makefile", rule)
    assert "fix: module load SCons/4\n" in site.refusal("scons", status=127)
    said = site.cudabuild("--auto-modules", "scons", "B=fftw3").stderr
    assert said.count("for this build: module load") == 3
    assert site.record()["modules"] == ["SCons/4", "cudnn/9.1.0", "FFTW/3.3"]
    (site.folder / "a.o").unlink()
    said = site.refusal("--auto-modules", "make", "B=absent", status=2)
    assert "absent/1" not in said and "the header absent.h" in said


def test_a_script_is_never_run_twice(shell):
    shell.with_toolkit().use_modules("lmod")
    shell.modulefile("cudnn/9.1.0", f"setenv CUDNN_ROOT {cudnn(shell.folder / 'cudnn')}")
    write(shell.folder / "a.c", "#include <cudnn.h>\n")
    done = shell.cudabuild("--auto-modules", "sh", "-c", "echo once; $CC -c a.c", status=1)
    assert done.stdout == "once\n" and "fix: module load cudnn/9.1.0" in done.stderr


def test_cmake_finds_on_its_second_run_what_a_module_brought(shell):
    shell.with_toolkit().use_modules("lmod")
    shell.modulefile("cudnn/9.1.0", f"setenv CUDNN_ROOT {cudnn(shell.folder / 'cudnn')}")
    lines = [
        "cmake_minimum_required(VERSION 3.18)",
        "project(a NONE)",
        "include(FindPackageHandleStandardArgs)",
        "find_path(HEADERS cudnn.h)",
        "set(CUDNN_FIND_REQUIRED ON)",
        "find_package_handle_standard_args(CUDNN DEFAULT_MSG HEADERS)",
    ]
    write(shell.folder / "CMakeLists.txt", "\n".join(lines))
    done = shell.cudabuild("--auto-modules", "cmake", "-B", "build", ".")
    assert "Found CUDNN" in done.stdout and "module load cudnn/9.1.0" in done.stderr


def test_the_routes_that_we_read_are_those_of_lmods_own_json(shell):
    shell.use_modules("lmod")
    chance, levels = random.Random(15), [shell.modulepath]
    for number in range(40):
        family = chance.choice(["gcc", "g++", "cuda-toolkit", "lib/cuda", "Open_MPI"])
        parent, lines = chance.choice(levels), []
        if number % 3 == 0:
            levels.append(shell.folder / f"level{number}")
            lines = [f'prepend_path("MODULEPATH", "{levels[-1]}")']
        name = f"parent/{number}" if lines else f"{family}/{chance.randint(1, 3)}.0-x"
        hierarchy.modulefile(parent, name, *lines)
    told = shell.run(hierarchy.LMOD.with_name("spider"), "-o", "spider-json", shell.modulepath)
    expected = {}
    for entry in (one for files in json.loads(told.stdout).values() for one in files.values()):
        routes = map(tuple, entry.get("parentAA") or [()])
        expected.setdefault(entry["fullName"], set()).update(routes)
    catalog, environ = module_catalog.Catalog(), {**shell.env, "LMOD_LANG": "de"}
    routes = catalog.routes(catalog.in_hierarchy(environ), environ)
    assert {name: set(found) for name, found in routes.items()} == expected
    assert max(len(route) for found in expected.values() for route in found) > 2
