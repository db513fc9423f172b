"""What a wrapped command asks for, in terms that belong to no installer or build tool."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from .._core.requirements import Wanted

ALL_PACKAGES = ":all:"


class Activity(Enum):
    PACKAGES = auto()  # an installer or `build`: each source package that it meets reaches the hook
    SETUP_SCRIPT = auto()
    NATIVE = auto()  # configure, make, CMake, a compiler, a build script
    ENVIRONMENT = auto()  # conda, which runs pip in what it has made
    PROGRAM = auto()  # anything else, such as a training run
    NOTHING = auto()  # `env` and `doctor` wrap no command


class NativeTool(Enum):
    NVCC = auto()
    CONFIGURE = auto()
    MAKE = auto()
    CMAKE = auto()
    BAZEL = auto()
    SHELL_SCRIPT = auto()
    OTHER = auto()


class Request(NamedTuple):
    """This only looks ahead: the command reads its own arguments, and has the last word."""

    activity: Activity
    variables: Mapping[str, str] = MappingProxyType({})  # set on its line, as in `make A=1`
    source_folder: Path | None = None  # the tree that it builds, if it names no packages

    # Packages.
    wanted: tuple[Wanted, ...] = ()
    project_folder: Path | None = None  # the project whose whole environment it keeps in step
    installs: bool = False  # into the target's own site-packages
    for_user: bool = False
    with_dependencies: bool = True
    keeps_installed: bool = False  # it leaves a package that is already there alone
    makes_wheels: bool = False
    wheel_folders: tuple[Path, ...] = ()
    uses_index: bool = True
    is_offline: bool = False
    uses_cache: bool = True
    built_anew: frozenset[str] = frozenset()  # names, or ALL_PACKAGES: no cached wheel is for them
    build_constraints: tuple[str, ...] = ()  # requirements
    source_projects: tuple[Path, ...] | None = None  # whose [tool.uv.sources] apply, if any do
    remote_constraints: tuple[str, ...] = ()  # addresses of further ones
    extension_config: Mapping[str, str] = MappingProxyType({})  # in place of pip's legacy options
    unisolated: frozenset[str] = frozenset()  # names, or ALL_PACKAGES
    extra_build_requirements: Mapping[str, tuple[str, ...]] = MappingProxyType({})

    # Native builds.
    tool: NativeTool | None = None
    configure_script: Path | None = None  # unless it is only asked for help
    given_roots: Mapping[str, str] = MappingProxyType({})  # by configure's name for a component
    include_folders: tuple[Path, ...] = ()

    def named(self, name: str) -> Wanted | None:
        return next((item for item in self.wanted if item.name == name), None)

    def is_unisolated(self, name: str) -> bool:
        return name in self.unisolated or ALL_PACKAGES in self.unisolated

    def is_built_anew(self, name: str) -> bool:
        return name in self.built_anew or ALL_PACKAGES in self.built_anew

    @property
    def builds_for_python(self) -> bool:
        return self.activity in (Activity.PACKAGES, Activity.SETUP_SCRIPT)
