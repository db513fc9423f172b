"""The layout that docs/architecture.md describes."""

import ast
import re
import sys
from importlib.util import resolve_name

import pytest

from support import tools

PACKAGE = tools.TESTS.parent / "cudabuild"
# A folder imports only from the layers before its own.
LAYERS = [
    {"_runtime"},
    {"_core"},
    {"_host"},
    {"_frontends", "_batch", "_compile"},
    {"_toolchain"},
    {"_package"},
    {"_checks"},
    {"_diagnose"},
    {"_driver"},
    {"_cli"},
]
LAYER_OF = {folder: number for number, layer in enumerate(LAYERS) for folder in layer}
INSTALLER_FLAG = re.compile(
    r"--(no-build-isolation|no-deps|no-index|index-url|extra-index-url|find-links|no-binary"
    r"|force-reinstall|reinstall(-package)?|no-cache-dir|config-settings|constraint|upgrade)\b"
)
SLURM_PROGRAMS = {"sbatch", "srun", "sinfo", "scontrol", "scancel", "squeue", "salloc"}


def modules_in(*folders):
    return [path for folder in folders for path in sorted((PACKAGE / folder).rglob("*.py"))]


def imports_of(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def strings_in(path):
    """Every string but the docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node for node in nodes if isinstance(node, ast.Constant)]
    return [c.value for c in constants if isinstance(c.value, str) and c not in docstrings]


def test_every_folder_has_a_layer_and_is_in_the_docs():
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders == set(LAYER_OF)
    docs = (PACKAGE.parent / "docs/architecture.md").read_text()
    assert [folder for folder in folders if folder not in docs] == []


@pytest.mark.parametrize("folder", sorted(LAYER_OF))
def test_imports_go_one_way(folder):
    upward = [
        (path.name, name)
        for path in modules_in(folder)
        for name in imports_of(path)
        if name.startswith("cudabuild.")
        and (other := name.split(".")[1]) in LAYER_OF
        and other != folder
        and LAYER_OF[other] >= LAYER_OF[folder]
    ]
    assert upward == []


@pytest.mark.skipif(sys.version_info < (3, 10), reason="sys.stdlib_module_names is new in 3.10")
def test_what_runs_in_other_processes_needs_only_python():
    used = {name.partition(".")[0] for path in modules_in("_runtime") for name in imports_of(path)}
    assert used - sys.stdlib_module_names == {"cudabuild", "typing_extensions"}  # for mypy only


def test_the_frozen_rewriter_reaches_the_installation_in_one_place():
    reaching = {
        path.name
        for path in modules_in("_runtime/rewrite")
        for name in imports_of(path)
        if name.startswith("cudabuild.") and not name.startswith("cudabuild._runtime.rewrite.")
    }
    assert reaching == {"main.py"}


def test_only_front_ends_spell_an_installers_flag():
    spelt = [
        (path.name, text)
        for path in modules_in(*LAYER_OF.keys() - {"_frontends"})
        for text in strings_in(path)
        if INSTALLER_FLAG.search(text)
    ]
    assert spelt == []


def test_only_the_batch_folder_knows_slurms_programs_and_variables():
    spelt = [
        (path.name, text)
        for path in modules_in(*LAYER_OF.keys() - {"_batch", "_runtime"})  # a worker is alone
        for text in strings_in(path)
        if text in SLURM_PROGRAMS or text.startswith("SLURM_")
    ]
    assert spelt == []


def test_the_environment_is_read_only_at_the_edge():
    readers = [
        path.relative_to(PACKAGE).as_posix()
        for path in modules_in(*LAYER_OF.keys() - {"_runtime"})
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and ast.unparse(node) in ("os.environ", "os.getenv")
    ]
    assert readers and all(path.startswith("_cli/") for path in readers)
