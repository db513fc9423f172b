"""uv's commands in a job that has no network, from an index that only uv knows of."""

import http.server
import shutil

import pytest

from support import tools
from support.libraries import make_wheel
from support.shell import CUDABUILD, UV, gpu_code
from support.slurm import running_cluster, web_server
from support.tools import write

pytestmark = pytest.mark.xdist_group("slurm-uv")

BACKEND = """
import os, zipfile
NAME = open("name.txt").read()
METADATA = f"Metadata-Version: 2.1\\nName: {NAME}\\nVersion: 1.0\\n"
METADATA += "Requires-Dist: source\\n" * (NAME == "mine")

def get_requires_for_build_wheel(config_settings=None):
    return ["late"]

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(f"{folder}/{NAME}-1.0.dist-info")
    with open(f"{folder}/{NAME}-1.0.dist-info/METADATA", "w") as file:
        file.write(METADATA)
    return f"{NAME}-1.0.dist-info"

def build_wheel(folder, config_settings=None, metadata_directory=None):
    import early, late
    info, name = f"{NAME}-1.0.dist-info", f"{NAME}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr(f"{NAME}.py", f"node = {os.environ.get('SLURMD_NODENAME')!r}")
        wheel.writestr(f"{info}/METADATA", METADATA)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name

build_editable, get_requires_for_build_editable = build_wheel, get_requires_for_build_wheel
prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
"""
DYNAMIC = 'dynamic = ["dependencies"]\n'  # only its back end tells that "mine" needs "source"


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


def source_tree(folder, name, more=""):
    """Its wheel tells on which node it was built."""
    write(folder / "backend.py", BACKEND)
    write(folder / "name.txt", name)
    system = 'requires = ["early"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    project = f'name = "{name}"\nversion = "1.0"\n{more}'
    return write(
        folder / "pyproject.toml", f"[build-system]\n{system}\n[project]\n{project}"
    ).parent


@pytest.fixture
def login(shell, cluster):
    shell.env = {name: v for name, v in shell.env.items() if not name.startswith(("PIP_", "UV_"))}
    shell.env["UV_PYTHON_DOWNLOADS"] = "never"
    shell.with_toolkit().venv()
    index = shell.folder / "simple"
    for name in ("early", "late", "plain"):
        make_wheel(index / name, name, "1.0", {f"{name}.py": ""}, tag="py3-none-any")
    tree = source_tree(shell.folder / "trees/source-1.0", "source")
    shutil.make_archive(index / "source/source-1.0", "gztar", tree.parent, tree.name)
    return cluster.log_in(shell)


def test_uv_pip_install_fetches_from_uvs_own_indexes(login):
    (login.folder / "simple/quick").mkdir()
    shutil.copy(login.sdist("quick"), login.folder / "simple/quick")
    cloned = source_tree(login.folder / "cloned", "cloned")
    login.repository(cloned)
    login.run("git", "update-server-info", cwd=cloned)
    with web_server(login.folder) as web:
        write(login.folder / "uv.toml", f'[[index]]\nurl = "{web}/simple"\ndefault = true\n')
        wanted = [
            source_tree(login.folder / "mine", "mine", DYNAMIC),
            "plain",
            "quick",
            f"cloned @ git+{web}/cloned/.git",
        ]
        done = login.cudabuild(
            "submit", "--wait", UV, "pip", "install", "--link-mode=symlink", "--refresh", *wanted
        )
    assert "needs a network" not in done.stderr
    assert not list(login.folder.glob("home/.cache/cudabuild/jobs/*/fetched"))
    code = "import plain, source, cloned; print(source.node[0], cloned.node[0])"
    assert login.run("python", "-c", code, cwd="/").stdout == "n n\n"
    assert gpu_code(next(login.site.glob("quick*.so"))) == {"sm_80", "sm_90"}


def test_uv_sync_and_add_work_offline_and_only_the_job_changes_the_project(login):
    project = login.folder / "project"
    with web_server(login.folder) as web:
        index = f'[[tool.uv.index]]\nname = "site"\nurl = "{web}/simple"\ndefault = true\n'
        source_tree(project, "mine", DYNAMIC + index)
        submit = ["submit", "--sbatch-option=--hold", UV, "sync", f"--python={tools.TORCH_PYTHON}"]
        job = login.cudabuild(*submit, cwd=project).stdout.strip()
        assert not (project / "uv.lock").exists() and not list(project.glob(".venv/**/*.dist-info"))
        login.run("scontrol", "release", job)
        while login.run("squeue", "-h", "-j", job).stdout:
            login.run("sleep", "0.3")
        log = next(login.folder.glob("home/.cache/cudabuild/jobs/*/job.log")).read_text()
        assert "+ source==1.0" in log, log
        login.cudabuild("submit", "--wait", UV, "add", "--group=more", "plain", cwd=project)
    code = "import plain, source, mine; print(source.node[0], mine.node[0])"
    assert login.run(project / ".venv/bin/python", "-c", code, cwd="/").stdout == "n n\n"
    assert f'"{web}/simple"' in (project / "uv.lock").read_text()


def test_pip_needs_no_wheel_package_and_a_job_that_never_ran_leaves_nothing(login):
    jobs = login.folder / "jobs"
    submit = ["submit", f"--shared-tmp={jobs}", "--wait", "--sbatch-option=--hold"]
    with web_server(login.folder) as web:
        waiting = login.start(CUDABUILD, *submit, "pip", "install", f"-i{web}/simple", "source")
        job = next(line for line in waiting.stdout if "is pending" in line).split()[2]
    assert list(jobs.glob("*/fetched/wheelhouse/early-*"))
    login.run("scancel", job)
    assert waiting.wait() == 1 and not list(jobs.glob("*/fetched"))
    said = login.refusal("submit", "--shared-tmp=/proc/jobs", "true", status=1)
    assert "/proc/jobs (shared_tmp, --shared-tmp)" in said


class StoresNothing(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()


def test_what_cannot_be_fetched_is_said_before_the_job_waits(login):
    with web_server(login.folder, StoresNothing) as web:
        install = [UV, "pip", "install", "--default-index", f"site={web}/simple"]
        done = login.cudabuild("submit", "--sbatch-option=--hold", *install, "plain")
        login.run("scancel", done.stdout.strip())
        assert "this job needs a network" in done.stderr
        assert "does not resolve" in login.refusal("submit", *install, "absent", status=1)
