"""activate() in a running Python, and the failures of builds that have no parent."""

import json
import sys

from support import tools
from support.tools import write

# One process for all, since importing torch takes seconds.
NOTEBOOK = """
import os, pathlib, subprocess, sys
import torch.utils.cpp_extension as builder
sys.path.append(sys.argv[1])
import cudabuild

def load():
    flags = ["--no-compress"]
    builder.load("k", ["k.cu"], [], flags, build_directory="built", is_python_module=False)
    return max(pathlib.Path("built").glob("*.so")).read_bytes()

def explain():
    return subprocess.check_output([sys.argv[2], "explain"], text=True)

cudabuild.activate(arch=[90], root={"cuda": sys.argv[3]}, compile_commands=True)
kernel = pathlib.Path("k.cu")
kernel.write_text('__global__ void k(int* x) { *x = undeclared("%s"); }' % os.environ["MY_TOKEN"])
try:
    load()
except RuntimeError as error:
    print(str(error).rpartition("cudabuild: error")[2], explain(), sep="===", end="===")
print(*pathlib.Path.home().glob(".local/share/cudabuild/builds/*/log"), end="===")
print(next(pathlib.Path.home().glob(".local/share/cudabuild/builds/*/log")).read_text(), end="===")
kernel.write_text("__global__ void k(int* x) { *x = 1; }")
assert b"sm_90" in load() and b".nv_debug_line_sass" not in load()
print(explain())
cudabuild.activate(arch="80", root={"cuda": sys.argv[3]}, lineinfo=True, quiet=True)
assert b"sm_80" in load() and b".nv_debug_line_sass" in load()
"""
SHOW = "import json, os; print(json.dumps(dict(os.environ)))"


def test_a_notebook_that_has_imported_torch_builds_and_is_told_why_not(shell):
    python, secret = shell.venv(), "hf_0123456789abcdefghij"
    (shell.folder / "built").mkdir()
    ours = next(entry for entry in sys.path if entry.endswith("site-packages"))
    write(shell.site / "zz-cudabuild.pth", ours)  # its libraries
    script, cudabuild = write(shell.folder / "notebook.py", NOTEBOOK), f"{sys.prefix}/bin/cudabuild"
    done = shell.run(python, script, tools.TESTS.parent, cudabuild, tools.CUDA, MY_TOKEN=secret)
    raised, explained, logs, log, after_success = done.stdout.split("===")
    for said in (raised, explained):
        assert 'identifier "undeclared" is undefined' in said and secret not in said
        assert f"fix: mend line 1 of {shell.folder}/k.cu" in said
    assert len(logs.split()) == 1 and "undeclared" in log and secret not in log
    assert after_success.strip() == "the last build succeeded"
    listed = json.loads((shell.folder / "compile_commands.json").read_text())
    assert [entry["file"] for entry in listed] == [f"{shell.folder}/k.cu"]


def test_a_process_gets_what_the_prefix_gives_whatever_it_asked_for_before(shell):
    shell.use_modules("lmod")
    shell.modulefile("cuda/13.0", f"setenv CUDA_HOME {tools.CUDA}")
    options = ["--module", "cuda", "--arch", "90"]
    prefix = [sys.executable, "-I", tools.TESTS.parent / "cudabuild"]
    behind = json.loads(shell.run(*prefix, *options, sys.executable, "-c", SHOW).stdout)
    code = f"""import cudabuild
for wrong in ({{"archs": 90}}, {{"arch": "fast"}}, {{"debug": "no"}}):
    try:
        cudabuild.activate(**wrong)
    except (TypeError, RuntimeError) as error:
        print(type(error).__name__, repr(error))
cudabuild.activate(arch=80, debug=True)
cudabuild.activate(module=["cuda"], arch=90)
{SHOW}"""
    misspelt, bad, no_switch, shown = shell.run(sys.executable, "-c", code).stdout.splitlines()
    assert "did you mean arch?" in misspelt and no_switch.startswith("TypeError")
    assert bad.startswith("RuntimeError") and "fix: " in bad
    activated = json.loads(shown)
    for environ in (behind, activated):
        environ["CUDABUILD_SHIM"] = {**json.loads(environ["CUDABUILD_SHIM"]), "owner": ""}
    assert activated == behind


def test_any_ninja_that_a_program_reads_is_explained_and_keeps_its_status(shell):
    write(shell.folder / "jit/a.c", "int main() { return missing(); }\n")
    rule = "rule cc\n  command = $$CC -w $in -o $out\nbuild a: cc a.c\n"
    write(shell.folder / "jit/build.ninja", rule)
    (cache := shell.folder / "lab").mkdir()
    cache.chmod(0o2770)  # a group's, and the only one that the site allows
    site = write(shell.folder / "site.toml", f"cache_dir = '{cache}'\nlocked = ['cache_dir']\n")
    shell.env["CUDABUILD_SITE_CONFIG"] = str(site)
    program = "import subprocess; exit(subprocess.call(['ninja', '-C', 'jit']))"
    done = shell.cudabuild(sys.executable, "-c", program, status=1)
    assert "ninja: build stopped" in done.stdout and "first error: " in done.stderr
    explained = shell.cudabuild("explain")
    assert "undefined reference to `missing'" in explained.stdout
    assert f"just in time, in {shell.folder}/jit" in explained.stderr
