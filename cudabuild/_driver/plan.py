"""The plan for a command: its view, its variables and its steps."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from .._compile import shim_settings
from .._compile.debugging import debug_info
from .._compile.jobs import Jobs, choose_jobs
from .._compile.object_cache import object_cache_settings
from .._core import undo
from .._core.own_files import RUNTIME_FOLDER
from .._core.process import Environ
from .._core.versions import format_version
from .._diagnose.record import jit_recorder
from .._frontends.protocol import Action, CommandFacts, Step
from .._frontends.request import Activity, NativeTool, Request
from .._host.modules import library_folders
from .._host.python import TargetPython
from .._host.system import SYSTEM_LIBRARY_FOLDERS
from .._package.makefile_toolkit import toolkit_variables
from .._package.placeholders import fill_placeholders
from .._package.repairs import for_subject, write_rules
from .._package.spec import BuildInputs, package_variables
from .._package.subjects import recipe_for_wanted
from .._runtime.protocol import VERSION, ShimSettings
from .._runtime.rewrite.inputs import SETTINGS_VARIABLE
from .._toolchain import bundled_tools, variables
from .._toolchain.cuda.fetch import will_fetch_toolkit
from .._toolchain.variables import Variable
from .._toolchain.view import View, describe_view
from .nesting import with_nesting
from .survey import Survey


class Plan(NamedTuple):
    survey: Survey
    inputs: BuildInputs
    command_facts: CommandFacts
    variables: Mapping[str, Variable]  # for the whole command
    package_variables: Mapping[str, Variable]  # of the packages known so far
    steps: tuple[Step, ...]
    notes: tuple[str, ...]

    @property
    def view(self) -> View:
        return self.inputs.view

    @property
    def jobs(self) -> Jobs:
        return self.inputs.jobs

    @property
    def shim(self) -> ShimSettings:
        return self.inputs.shim

    def steps_for(self, action: Action) -> list[Step]:
        return [step for step in self.steps if step.action is action]

    def exports(
        self, with_packages: bool = True, shim: ShimSettings | None = None
    ) -> dict[str, str]:
        """Give every variable that we set. `shim` stands in for the plan's own settings."""
        chosen = {**self.variables, **(self.package_variables if with_packages else {})}
        values = {name: variable.value for name, variable in chosen.items()}
        prepended = {name: list(v.prepended) for name, v in chosen.items() if v.prepended}
        values[undo.VARIABLE] = undo.record(self.inputs.environ, values, prepended)
        values[SETTINGS_VARIABLE] = (shim or self.shim).serialise()
        return values

    def environment(
        self, shim: ShimSettings | None = None, is_launched: bool = False
    ) -> dict[str, str]:
        """Give the command's environment. An installer's packages get more, from the hook."""
        has_hook = self.inputs.request.activity is Activity.PACKAGES
        environ = {**self.inputs.environ, **self.exports(not has_hook, shim)}
        return self.nested_environment(environ, shim.session if shim else "", is_launched)

    def nested_environment(
        self, environ: Environ, session: str, is_launched: bool = False
    ) -> dict[str, str]:
        """Add what brings an installer that starts below the command to a cudabuild of its own."""
        call = self.survey.call
        told = call.for_nested._replace(session=session or call.for_nested.session)
        watches = is_launched or not call.request.builds_for_python
        return with_nesting(environ, told, call.storage.state, watches)


def make_plan(survey: Survey, done: Collection[Action] = ()) -> Plan:
    call, toolchain = survey.call, survey.toolchain
    notes = [*call.storage.notes, *survey.notes]
    view = describe_view(
        toolchain, call.settings.host_flags, survey.hints.listings, call.environ, call.storage
    )
    notes += view.notes
    jobs = choose_jobs(call.config, call.environ, survey.machine, survey.on_login_node)
    inputs = BuildInputs(
        view=view,
        environ=call.environ,
        request=call.request,
        settings=call.settings,
        jobs=jobs,
        shim=_shim_settings(survey, jobs),
        gpus_in_sight=survey.machine.gpus,
        wheel_site=_wheel_site(call.request, toolchain.python),
    )
    mended = _repair_variables(survey)
    notes += [f"repair: {name}={v.value}, since {v.reason}" for name, v in mended.items()]
    for_command = _command_variables(survey, view, jobs) | mended
    for_packages: dict[str, Variable] = {}
    for subject in survey.subjects:
        for_packages |= package_variables(subject, inputs)
    if call.request.activity is not Activity.PACKAGES:  # else it is said for each package
        changed = {name: v for name, v in for_packages.items() if name in variables.FLAG_VARIABLES}
        notes += [f"{name} is now `{v.value}`: {v.reason}" for name, v in changed.items()]
    facts = _command_facts(survey, view, for_command, has_new_torch=Action.TORCH in done)
    steps = _steps(survey, call.frontend.steps(facts, notes), done)
    return Plan(survey, inputs, facts, for_command, for_packages, steps, tuple(notes))


def _steps(survey: Survey, of_command: list[Step], done: Collection[Action]) -> tuple[Step, ...]:
    call, torch = survey.call, survey.toolchain.torch
    steps = list(of_command)
    if steps and steps[0].action is Action.LAUNCH:
        return tuple(steps)
    if call.frontend.may_change_torch(torch):
        text = "install the torch that the whole request resolves to, if any"
        steps.append(Step(Action.TORCH, text))
    needs_toolkit = survey.subjects.who_needs("cuda")
    if torch and needs_toolkit and will_fetch_toolkit(survey.toolchain, call.settings):
        text = (
            f"get NVIDIA's CUDA {format_version(torch.cuda)} compiler wheels: there is no toolkit"
        )
        steps.append(Step(Action.TOOLKIT, text))
    steps.sort(key=lambda step: list(Action).index(step.action))
    return tuple(step for step in steps if step.action not in done)


def _command_variables(survey: Survey, view: View, jobs: Jobs) -> dict[str, Variable]:
    call, toolchain = survey.call, survey.toolchain
    is_bazel = call.request.tool is NativeTool.BAZEL
    chosen = variables.toolchain_variables(view, call.environ, shims_compilers=not is_bazel)
    chosen["MAX_JOBS"] = Variable(str(jobs.safe_count(survey.subjects.compile_memory)), jobs.reason)
    defaults = dict(variables.default_variables(toolchain))
    defaults["CMAKE_BUILD_PARALLEL_LEVEL"] = chosen["MAX_JOBS"]
    if toolchain.torch:
        name = "-".join(filter(None, [view.identity.key[:16], debug_info(call.settings)]))
        folder = call.storage.cache / "jit" / name
        defaults["TORCH_EXTENSIONS_DIR"] = Variable(str(folder), "one folder for each toolchain")
    chosen |= {name: variable for name, variable in defaults.items() if not call.environ.get(name)}
    return chosen


def _repair_variables(survey: Survey) -> dict[str, Variable]:
    call, toolchain = survey.call, survey.toolchain
    if not call.settings.repair:
        return {}
    mended = dict(bundled_tools.for_triton(toolchain, call.environ, call.storage))
    if call.request.activity is not Activity.PROGRAM:
        mended |= bundled_tools.for_mpi_wrappers(toolchain, call.environ)
    return {name: variable for name, variable in mended.items() if not call.environ.get(name)}


def _command_facts(
    survey: Survey, view: View, ours: Collection[str], has_new_torch: bool
) -> CommandFacts:
    call, toolchain = survey.call, survey.toolchain
    recipes = {item.name: recipe_for_wanted(item, survey.recipes) for item in call.request.wanted}
    roots: dict[str, Path] = {}
    if call.request.tool is NativeTool.CONFIGURE:
        for name, component in toolchain.components.items():
            root = view.folder if name == "cuda" else view.prefix_of(component)
            roots[toolchain.kinds[name].configure] = root
    for_make: dict[str, str] = {}
    folder, cuda = call.request.source_folder, toolchain.cuda
    if call.settings.repair and call.request.tool is NativeTool.MAKE and folder and cuda:
        argv = call.frontend.argv
        for_make = toolkit_variables(folder, argv, cuda.root, view.folder, {*call.environ, *ours})
    for recipe in filter(None, (subject.recipe for subject in survey.subjects)):
        for_make |= fill_placeholders(recipe.make_variables, view)
    return CommandFacts(
        call.environ,
        toolchain.python,
        toolchain.torch,
        has_new_torch,
        extras={name: recipe.extra for name, recipe in recipes.items() if recipe and recipe.extra},
        component_roots=roots,
        make_variables=for_make,
    )


def _wheel_site(request: Request, python: TargetPython | None) -> str:
    if python is None:
        return ""
    lands_there = request.installs and not request.for_user and os.access(python.site, os.W_OK)
    return str(python.site.resolve()) if lands_there or request.makes_wheels else ""


def _shim_settings(survey: Survey, jobs: Jobs) -> ShimSettings:
    call, subjects = survey.call, survey.subjects
    python, torch, environ = survey.toolchain.python, survey.toolchain.torch, call.environ
    drops_debug = call.settings.drop_debug and not shim_settings.asks_for_debug_information(environ)
    of_modules = library_folders(survey.hints.modules, environ)
    has_hook = call.request.activity is Activity.PACKAGES  # which names each package's source
    source = None if has_hook else call.request.source_folder
    settings = ShimSettings(
        protocol=VERSION,
        runtime=str(RUNTIME_FOLDER),
        std=torch.standard if torch else 0,
        torch=torch.identity if torch else "",
        narrow=_gpus_to_narrow_to(survey),
        interpreter_cflags=list(python.cflags) if python and drops_debug else [],
        module_libraries=[folder for folder in of_modules if folder not in SYSTEM_LIBRARY_FOLDERS],
        roots=shim_settings.cache_roots(source, call.cwd, python, torch),
        jobs=jobs.slots,
        package=subjects[0].name if len(subjects) == 1 else "",
        objects=object_cache_settings(call.settings, call.storage, environ),
        side_by_side=call.settings.side_by_side,
        trim_headers=call.settings.trim_headers and not call.settings.debug,
        nvcc_steps=call.settings.nvcc_steps,
        debug_info=debug_info(call.settings),
        compile_commands=call.settings.compile_commands,
        jit_recorder=jit_recorder(call.storage, python and python.executable),
    )
    if not (call.settings.repair and survey.toolchain.nvcc):
        return settings
    chosen = survey.toolchain.architectures
    codes = [code for arch in chosen.archs for code in arch.codes]
    settings = settings.replace(
        repairs=write_rules(survey.toolchain, call.storage.cache),
        targets=[] if _has_own_list(survey) else codes,
        buildable=list(survey.toolchain.nvcc.architectures),
        sees_gpu=bool(survey.machine.gpus),
        named_gpus=[arch.number for arch in chosen.archs if chosen.stated],
    )
    return for_subject(settings, subjects[0], survey.toolchain) if source and subjects else settings


def _has_own_list(survey: Survey) -> bool:
    """Has the user written a list of GPUs that is theirs, and no package's?"""
    call, chosen = survey.call, survey.toolchain.architectures
    is_own_line = call.request.tool is NativeTool.NVCC and not chosen.stated
    return is_own_line or shim_settings.names_architectures(call.frontend.argv, call.environ)


def _gpus_to_narrow_to(survey: Survey) -> list[int]:
    """Give none where the user has written a list of their own."""
    call, chosen = survey.call, survey.toolchain.architectures
    if _has_own_list(survey) or not (call.settings.narrow_archs and chosen.known):
        return []
    return [arch.number for arch in chosen.archs]
