"""A user's shell, in which the tests type their commands."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from support import tools

CUDABUILD = str(Path(sys.executable).with_name("cudabuild"))
UV = str(Path(sys.executable).with_name("uv"))
_PASSED_ON = re.compile(r"(?i)PIP_.*|UV_.*|.*_proxy|SSL_.*|.*_CA_BUNDLE")
# The garbage collector takes a quarter of `import torch` and of pip's start, and finds nothing.
_RARE_COLLECTIONS = "import atexit, gc; gc.set_threshold(200_000); atexit.register(gc.freeze)\n"
_SHELLS = {
    "bash": ["/bin/bash"],
    "zsh": ["/usr/bin/zsh", "-f"],
    "tcsh": ["/usr/bin/tcsh", "-f"],
    "fish": ["/usr/bin/fish", "--no-config"],
}
_KEEP_ENVIRONMENT = {
    **dict.fromkeys(("bash", "zsh"), "s=$?; /usr/bin/env -0 > '@LEFT@'; exit $s\n"),
    "tcsh": "set s=$status; /usr/bin/env -0 > '@LEFT@'; exit $s\n",
    "fish": "set s $status; /usr/bin/env -0 > '@LEFT@'; exit $s\n",
}


class Shell:
    """A user's shell in an empty folder, on a machine with no toolkit, torch or module loaded."""

    def __init__(self, folder):
        self.folder = folder
        self.modulepath = folder / "modulefiles"
        self.module_command = None
        self.mirrors = {}  # addresses in a pasted fix, and the local ones that stand in for them
        self.env = {name: v for name, v in os.environ.items() if _PASSED_ON.fullmatch(name)}
        self.env |= {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "CUDABUILD_SYSTEM_PREFIX": "/nonexistent",
            "SLURM_CONF": os.devnull,  # no cluster, and sinfo does not look for one
            "OPENBLAS_NUM_THREADS": "1",  # numpy's threads spin while torch is imported
            "UV_CACHE_DIR": str(tools.TOOLS / "uv-cache"),
            "UV_PYTHON_DOWNLOADS": "never",
        }
        (folder / "home").mkdir()

    def run(self, *argv, status=0, cwd=None, input=None, **variables):
        done = subprocess.run(
            list(map(str, argv)),
            env={**self.env, **{name: str(value) for name, value in variables.items()}},
            cwd=cwd or self.folder,
            input=input or "",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=900,
        )
        assert status is None or done.returncode == status, (
            done.stdout[-6000:] + done.stderr[-6000:]
        )
        return done

    def start(self, *argv):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(list(map(str, argv)), env=self.env, cwd=self.folder, **output)

    def cudabuild(self, *words, **options):
        return self.run(CUDABUILD, *words, **options)

    def json(self, command, *words, **options):
        done = self.cudabuild(command, "--format", "json", *words, **{"status": None, **options})
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def findings(self, *words, command="doctor", **options):
        return {f["code"]: f for f in self.json(command, *words, **options)["findings"]}

    def refusal(self, *words, status=2, **options):
        said = self.cudabuild(*words, status=status, **options).stderr
        assert "Traceback" not in said and "fix: " in said, said
        return said

    def record(self):
        builds = sorted(self.folder.glob("home/.local/share/cudabuild/builds/*"))
        return json.loads((builds[-1] / "record.json").read_text())

    def venv(self, name="venv", torch=True, pip=False):
        """Activate a new venv. With `torch`, it sees the shared one, as a module would offer it.

        With `pip`, it has the old pip and setuptools that come with Python.
        """
        folder = self.folder / name
        subprocess.run([tools.TORCH_PYTHON, "-m", "venv", "--without-pip", folder], check=True)
        self.site = next(folder.glob("lib/python*/site-packages"))
        tools.write(self.site / "rare-collections.pth", _RARE_COLLECTIONS)
        if pip:
            _copy_bundled_pip(folder)
        if torch:
            tools.write(self.site / "shared.pth", str(tools.TORCH_SITE))
            script = (
                f"#!{folder}/bin/python\nimport runpy\nrunpy.run_module('pip', "
                f"run_name='__main__')\n"
            )
            tools.write(folder / "bin/pip", script, executable=True)
        others = [
            entry
            for entry in self.env["PATH"].split(":")
            if not os.path.exists(f"{entry}/activate")
        ]
        self.env |= {"PATH": ":".join([f"{folder}/bin", *others]), "VIRTUAL_ENV": str(folder)}
        return folder / "bin/python"

    def add_torchs_libraries(self):
        """Link torch's 4 GB of NVIDIA wheels into the venv: pip takes minutes to unpack them."""
        names = [info.stem for info in tools.TORCH_SITE.glob("*.dist-info")]
        pins = [name.replace("-", "==") for name in names if name.startswith(("nvidia", "triton"))]
        self.run(UV, "pip", "install", "--quiet", "--no-deps", *pins)

    def with_toolkit(self):
        self.env["CUDA_HOME"] = str(tools.CUDA)
        return self

    def use_modules(self, system):
        variable, program = tools.MODULE_COMMANDS[system]
        self.module_command = program
        self.env |= {variable: str(program), "MODULEPATH": str(self.modulepath)}
        self.modulepath.mkdir(exist_ok=True)

    def modulefile(self, name, *lines, folder=None):
        tools.write((folder or self.modulepath) / name, "\n".join(["#%Module", *lines, ""]))

    def module(self, *words):
        """As a login shell would, except that no `module` function is passed on."""
        script = f'eval "$({shlex.join([str(self.module_command), "bash", *words])})"; env -0'
        self.adopt(self.run("bash", "-c", script).stdout)

    def paste(self, fix, into="bash", status=0, cwd=None):
        """Run a printed fix in a real shell, and keep the environment that it leaves.

        `fix` is a finding from the JSON, or its text. cudabuild writes for another shell than
        bash when SHELL names it.
        """
        line = fix["fix"] if isinstance(fix, dict) else fix
        for address, local in self.mirrors.items():
            line = line.replace(address, local)
        assert "https://" not in line, line
        left = self.folder / "environment-after-fix"
        lines = [self._module_function(into), line, _KEEP_ENVIRONMENT[into]]
        script = tools.write(self.folder / "pasted", "\n".join(lines).replace("@LEFT@", str(left)))
        done = self.run(*_SHELLS[into], script, status=status, cwd=cwd)
        self.adopt(left.read_text())
        return done

    def mend(self, code, *words, into="bash"):
        """Paste the fix that `cudabuild WORDS` prints for a finding, and see the finding go."""
        self.env["SHELL"] = into
        done = self.cudabuild(*words, status=None)
        fix = printed_fix(done.stdout + done.stderr, code)
        calls_cudabuild = CUDABUILD in fix
        after = self.paste(fix, into, status=None if calls_cudabuild else 0)
        if not calls_cudabuild:
            after = self.cudabuild(*words, status=None)
        said = after.stdout + after.stderr
        assert f"[{code}]" not in said, f"{fix}\n{said}"
        # Status 1 is fine only for another finding: the call must have got as far as its checks.
        assert after.returncode == 0 or (after.returncode == 1 and "error [" in said), said
        return fix

    def typed_findings(self, *words, log=None):
        """The findings of `cudabuild WORDS`, or for a log, with each fix as a value."""
        from cudabuild._cli import parser
        from cudabuild._cli.call import make_call
        from cudabuild._driver.survey import survey, survey_and_check
        from cudabuild._driver.verification import diagnoser_of

        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            call = make_call(parser.parse(words), self.env)
            if log is None:
                found = survey_and_check(call).findings
            else:
                found = diagnoser_of(survey(call)).diagnose_text(log)
        return {finding.code: finding for finding in found}

    def _module_function(self, shell):
        if self.module_command is None:
            return ""
        return {
            "tcsh": f"alias module 'eval \"`{self.module_command} tcsh \\!*`\"'",
            "fish": f"function module; {self.module_command} fish $argv | source; end",
        }.get(shell, f'module() {{ eval "$({self.module_command} {shell} "$@")"; }}')

    def adopt(self, listing):
        self.env = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)

    def activate(self, *words):
        """`eval "$(cudabuild env)"`."""
        self.env |= self.json("env", *words)["env"]

    def sdist(self, name):
        tree = tools.copy(f"packages/{name}", self.folder / "trees")
        tools.write(tree / "PKG-INFO", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive = self.folder / f"wheelhouse/{name}-1.0.tar.gz"
        archive.parent.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:gz") as file:
            file.add(tree, f"{name}-1.0")
        return archive

    def repository(self, tree):
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            self.run(*git, *words, cwd=tree)
        return f"git+file://{tree}"


@functools.cache
def _venv_with_pip():
    folder = tempfile.TemporaryDirectory(prefix="venv-with-pip-")
    subprocess.run([tools.TORCH_PYTHON, "-m", "venv", folder.name], check=True)
    return folder


def _copy_bundled_pip(venv):
    """ensurepip takes six seconds, so it runs once."""
    model = Path(_venv_with_pip().name)
    shutil.copytree(model / "lib", venv / "lib", dirs_exist_ok=True)
    for script in model.glob("bin/pip*"):
        text = script.read_text().replace(str(model), str(venv))
        tools.write(venv / "bin" / script.name, text, executable=True)


def printed_fix(said, code):
    """The text after `fix:` of the finding with this code, in cudabuild's output."""
    match = re.search(rf"\[{code}\]: .*?^  fix: ([^\n]*)", said, re.DOTALL | re.MULTILINE)
    assert match, said
    return match[1]


def gpu_code(path):
    from cudabuild._host.elf import SharedLibrary

    return SharedLibrary(Path(path)).gpu_code()


def run_paths(path):
    listing = subprocess.check_output(["readelf", "-d", path], text=True)
    return ":".join(re.findall(r"R(?:UN)?PATH.*\[(.*)\]", listing)).split(":")
