"""The real source packages that the installers build, and the ways in which they are asked to."""

from typing import NamedTuple


class Install(NamedTuple):
    """One command, into a new venv. The commands of a case share a home and its caches."""

    fails: bool = False  # without cudabuild
    variables: tuple = ()  # NAME=VALUE
    config_settings: tuple = ()
    build_constraint: str = ""
    no_cache: bool = False
    no_isolation: bool = False
    tree: str = ""  # install the unpacked sdist: "folder" or "editable"


class Case(NamedTuple):
    back_end: str
    requirement: str
    module: str  # imported after the install
    variant: str = ""
    installs: tuple = (Install(),)
    torch: bool = True  # the venv has torch and the shell a toolkit, as on a cluster
    only: tuple = ()  # the installers, where not all can run the case or it compiles for long

    @property
    def package(self):
        return self.requirement.partition("==")[0]

    @property
    def name(self):
        return f"{self.package}:{self.variant}" if self.variant else self.package


def _once(**options):
    return (Install(**options),)


# sklearn's setup.py fails unless this is set, so a success without it came from a cache.
_ALLOWED = ("SKLEARN_ALLOW_DEPRECATED_SKLEARN_PACKAGE_INSTALL=True",)
# For a bare setup.py, the old pip needs setuptools in the venv, and wheel too if it is to cache.
_NEWEST = ("pip", "uv")
_UNOPTIMISED = ("CFLAGS=-O0",)
# Unoptimised, orjson compiles in a third of the time. Its sdist holds all its crates.
_QUICK_RUST = ("CARGO_PROFILE_RELEASE_OPT_LEVEL=0", "CARGO_PROFILE_RELEASE_LTO=off")

CASES = (
    Case("setuptools", "cachetools==5.5.0", "cachetools"),
    Case("setuptools", "pyflakes==3.2.0", "pyflakes", "no-torch", torch=False, only=_NEWEST),
    Case("setuptools", "cachetools==5.5.0", "cachetools", "no-isolation", _once(no_isolation=True)),
    Case("setup.py", "six==1.17.0", "six"),
    Case("setup.py", "docopt==0.6.2", "docopt"),
    Case("setup.py", "crcmod==1.7", "crcmod._crcfunext"),
    Case("setup.py", "anyjson==0.3.3", "anyjson", "fails", _once(fails=True)),
    Case("setup.py", "markupsafe==1.0", "markupsafe", "fails", _once(fails=True)),
    Case("setup.py", "sklearn==0.0.post12", "", "fails", _once(fails=True)),
    Case(
        "setup.py",
        "sklearn==0.0.post12",
        "",
        "cached",
        (Install(variables=_ALLOWED), Install()),
        only=_NEWEST,
    ),
    Case(
        "setup.py",
        "sklearn==0.0.post12",
        "",
        "no-cache",
        (Install(variables=_ALLOWED), Install(no_cache=True, fails=True)),
    ),
    Case("setuptools-scm", "pluggy==1.5.0", "pluggy"),
    Case("setuptools-scm", "sniffio==1.3.1", "sniffio", "editable", _once(tree="editable")),
    Case("setuptools, C", "markupsafe==3.0.2", "markupsafe._speedups"),
    Case(
        "setuptools, C",
        "markupsafe==3.0.2",
        "markupsafe._speedups",
        "editable",
        _once(tree="editable"),
    ),
    Case("setuptools, C", "setproctitle==1.3.4", "setproctitle._setproctitle", torch=False),
    Case(
        "setuptools, C",
        "lru-dict==1.3.0",
        "lru._lru",
        "cached",
        (Install(variables=_UNOPTIMISED), Install()),
    ),
    Case(
        "setuptools, C",
        "ciso8601==2.3.2",
        "ciso8601",
        "run-path",
        _once(variables=("LD_RUN_PATH=/opt/site/lib", "LDFLAGS=-Wl,--no-as-needed -lm")),
    ),
    Case("Cython", "fastrlock==0.8.3", "fastrlock.rlock"),
    Case(
        "Cython",
        "propcache==0.2.1",
        "propcache",
        "config-settings",
        _once(config_settings=("pure-python=true",)),
    ),
    Case("meson-python", "meson-python==0.18.0", ""),
    Case(
        "meson-python",
        "cysignals==1.12.4",
        "cysignals.signals",
        "config-settings",
        _once(config_settings=("setup-args=-Doptimization=0",)),
        only=("pip",),
    ),
    Case("scikit-build-core", "pybind11==3.0.1", "pybind11"),
    Case(
        "scikit-build-core",
        "nanobind==2.9.2",
        "nanobind",
        "config-settings",
        _once(config_settings=("wheel.build-tag=7",)),
    ),
    Case(
        "scikit-build-core",
        "cydifflib==1.2.0",
        "cydifflib._initialize",
        "build-type",
        _once(variables=("SKBUILD_CMAKE_BUILD_TYPE=Debug",)),
        only=("uv",),
    ),
    Case("hatchling", "colorama==0.4.6", "colorama"),
    Case("hatchling", "iniconfig==2.0.0", "iniconfig"),
    Case("hatchling", "termcolor==2.5.0", "termcolor", "editable", _once(tree="editable")),
    Case("flit", "mdurl==0.1.2", "mdurl"),
    Case("flit", "blinker==1.9.0", "blinker", "folder", _once(tree="folder")),
    Case("flit", "idna==3.10", "idna", "constraint", _once(build_constraint="flit_core==3.9.0")),
    Case(
        "flit",
        "mdurl==0.1.2",
        "mdurl",
        "impossible-constraint",
        _once(build_constraint="flit_core<3", fails=True),
    ),
    Case("poetry", "crashtest==0.4.1", "crashtest"),
    Case("poetry", "tomlkit==0.13.2", "tomlkit", "no-cache", _once(no_cache=True)),
    Case("maturin", "orjson==3.11.3", "orjson", installs=_once(variables=_QUICK_RUST)),
)
