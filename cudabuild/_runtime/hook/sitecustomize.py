"""Runs in each Python below cudabuild, which finds it on PYTHONPATH.

It loads the rest of the hook only in a process that has work for it, and then steps aside for the
user's own sitecustomize. Any Python may meet it, 2.7 included, so its types are in comments.
"""

import os
import sys

_HOOK_VARIABLE = "CUDABUILD_HOOK"  # as protocol.HOOK_VARIABLE
_READS_VARIABLE = "CUDABUILD_READS"  # as journal.VARIABLE
_ABSENT_GPU_VARIABLE = "CUDABUILD_ABSENT_GPU"  # as absent_gpu.VARIABLE
_OUTER_VARIABLE = "CUDABUILD_OUTER"  # these three as in handover.py
_WATCH_VARIABLE = "CUDABUILD_WATCH"
_OUR_FOLDERS = ("/cudabuild-startup", "/_runtime/hook")
_PACKAGE = "_cudabuild_runtime"  # a private name: the target may have another cudabuild
_PIP_MAIN = "pip._internal.cli.main"
_EXTENSION_BUILDER = "torch.utils.cpp_extension"
_MODULE_ENDINGS = ("pip", "uv", "build", "__main__")
_SCRIPT_STARTS = ("pip", "__pip-runner__", "pyproject-build", "setup.py", "_in_process.py")
_SETUP_VERBS = "build build_ext install develop bdist bdist_wheel bdist_egg editable_wheel".split()

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401


def _import_runtime(module):
    # type: (str) -> Any
    import importlib

    if _PACKAGE not in sys.modules:
        sys.modules[_PACKAGE] = type(sys)(_PACKAGE)
        runtime = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
        sys.modules[_PACKAGE].__path__ = [runtime]
    return importlib.import_module(".".join([_PACKAGE, module]))


def _command_line():
    # type: () -> list[str]
    if hasattr(sys, "orig_argv"):  # from Python 3.10
        return list(sys.orig_argv)
    with open("/proc/self/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def _may_be_a_build_tool():
    # type: () -> bool
    """A quick look, which spares a training job's Pythons every import."""
    if sys.argv[0] == "-m":
        return _command_line()[-len(sys.argv)].endswith(_MODULE_ENDINGS)
    if sys.argv[0] == "-c":
        return " as backend" in "".join(_command_line()[-1:])
    return os.path.basename(sys.argv[0]).startswith(_SCRIPT_STARTS)


def _is_a_setup_script():
    # type: () -> bool
    return sys.argv[0].endswith(".py") and any(word in _SETUP_VERBS for word in sys.argv)


class _PipWatcher:
    """A finder that waits for a program to import pip's entry point."""

    def __init__(self):
        # type: () -> None
        self._path_at_start = list(sys.path)

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name != _PIP_MAIN:
            return None
        return _import_runtime("hook.pip_in_process").find_spec(name, path, self._path_at_start)


class _BuilderWatcher:
    """A finder that waits for a program or a build to import torch's extension builder."""

    def __init__(self):
        # type: () -> None
        self._gpus_at_start = os.environ.get("TORCH_CUDA_ARCH_LIST", "")

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name != _EXTENSION_BUILDER:
            return None
        return _import_runtime("hook.imports").find_and_act(self, name, path, self._repair)

    def _repair(self, builder):
        # type: (Any) -> None
        _import_runtime("hook.extension_builder").repair(builder, self._gpus_at_start)


def _leave_search_path():
    # type: () -> None
    sys.path[:] = [entry for entry in sys.path if not entry.endswith(_OUR_FOLDERS)]
    # `PYTHONPATH=$PYTHONPATH:src` also adds the current folder, if the variable was not set.
    was_unset = os.environ.get(_WATCH_VARIABLE) == "unset"
    entries = os.environ.get("PYTHONPATH", "").split(":")
    if was_unset and len([entry for entry in entries if "/_runtime/hook" not in entry]) > 1:
        sys.path.append(".")


def _cache_own_bytecode():
    # type: () -> None
    """Under PYTHONDONTWRITEBYTECODE, each Python would take 5 ms to compile this file again."""
    if sys.dont_write_bytecode and os.path.dirname(__file__).endswith(_OUR_FOLDERS[0]):
        sys.dont_write_bytecode = False
        try:
            globals()["__loader__"].get_code(__name__)
        finally:
            sys.dont_write_bytecode = True


def _watch_for_installers():
    # type: () -> None
    if _may_be_a_build_tool():
        _import_runtime("hook.handover").start(_command_line())
    if _WATCH_VARIABLE in os.environ:
        sys.meta_path.insert(0, _PipWatcher())


def _start_hook(watches_now):
    # type: (bool) -> None
    if _HOOK_VARIABLE in os.environ:
        backend = _import_runtime("hook.backend")
        backend.start(backend.read_settings(), _command_line())
    # Only now, since cudabuild's own installs for a package get what the hook has sent it.
    if _OUTER_VARIABLE in os.environ and not watches_now:
        _watch_for_installers()
    if _HOOK_VARIABLE in os.environ and _READS_VARIABLE in os.environ:
        _import_runtime("reads.python").watch()
    if _ABSENT_GPU_VARIABLE in os.environ:
        _import_runtime("hook.absent_gpu").start()
    sys.meta_path.insert(0, _BuilderWatcher())
    if _OUTER_VARIABLE in os.environ and _is_a_setup_script():
        _import_runtime("hook.side_by_side").start()


def _start():
    # type: () -> None
    _leave_search_path()
    can_run_hook = sys.version_info >= (3, 8) and bool(getattr(sys, "argv", None))
    watches_now = _WATCH_VARIABLE in os.environ
    if can_run_hook and watches_now:
        _cache_own_bytecode()
        _watch_for_installers()  # first, so that the user's sitecustomize does not run twice
    this_module = sys.modules.pop("sitecustomize")  # Python 2 empties one that nobody holds
    try:
        # If the user has none, `site` takes this ImportError as it would without us.
        __import__("sitecustomize")
    finally:
        if can_run_hook:
            _start_hook(watches_now)
        del this_module


if __name__ == "sitecustomize":
    _start()
