"""A setup.py that downloads its own wheel: when it may, and what follows if that goes wrong."""

import functools
import http.server
import subprocess
import threading
import zipfile

import pytest

from support import tools
from support.shell import gpu_code

RECIPE = """name = "quick"
prebuilt = { force = "QUICK_FORCE_BUILD", torch = ["2.14"] }
expect = [{ file = "quick*.so", gpu = true }]
"""
# As flash-attn's does, it falls back by itself when the server has no such wheel.
DOWNLOAD = """
import os, urllib.error, urllib.request
from setuptools.command.bdist_wheel import bdist_wheel

class Download(bdist_wheel):
    def run(self):
        if os.environ.get("QUICK_FORCE_BUILD") == "TRUE":
            return super().run()
        os.makedirs(self.dist_dir, exist_ok=True)
        name = "-".join([self.wheel_dist_name, *self.get_tag()]) + ".whl"
        try:
            urllib.request.urlretrieve(os.environ["QUICK_URL"], os.path.join(self.dist_dir, name))
        except urllib.error.HTTPError:
            super().run()
"""


@pytest.fixture
def asked(shell):
    """Serve the test's folder; gives the paths that were asked for."""
    paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    handler = functools.partial(Handler, directory=shell.folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        shell.env["QUICK_URL"] = f"http://127.0.0.1:{server.server_port}/prebuilt.whl"
        shell.env["no_proxy"] = "127.0.0.1"
        yield paths
        server.shutdown()


def publish(shell, arch):
    source = tools.write(shell.folder / "prebuilt.cu", "__global__ void prebuilt() {}\n")
    library = shell.folder / "quick.so"
    flags = [
        "-shared",
        "-nodlink",
        "-Xcompiler=-fPIC",
        f"-gencode=arch=compute_{arch},code=sm_{arch}",
    ]
    subprocess.run([tools.NVCC, *flags, f"-L{tools.CUDA}/lib", source, "-o", library], check=True)
    files = {
        "quick.so": library.read_bytes(),
        "quick-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: quick\nVersion: 1.0\n",
        "quick-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n",
    }
    record = "quick-1.0.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record])
    with zipfile.ZipFile(shell.folder / "prebuilt.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


@pytest.mark.parametrize(
    ("served", "compiled"),
    [("fitting", 0), ("nothing", 1), ("for another GPU", 1), ("a proxy's page", 1)],
)
def test_a_download_is_used_only_if_it_works(shell, asked, served, compiled):
    shell.with_toolkit().venv()
    package = tools.copy("packages/quick", shell.folder)
    setup = (package / "setup.py").read_text()
    setup = setup.replace("commands = {", 'commands = {"bdist_wheel": Download,')
    tools.write(package / "setup.py", DOWNLOAD + setup)
    tools.write(shell.folder / "data/recipes/quick.toml", RECIPE)
    if served == "a proxy's page":
        tools.write(shell.folder / "prebuilt.whl", "<html>Please log in</html>")
    elif served != "nothing":
        publish(shell, 90 if served == "fitting" else 75)
    shell.cudabuild("--data-dir=data", "--arch=90", "pip", "install", package)
    assert asked == ["/prebuilt.whl"]
    assert shell.record()["compiled"] == compiled
    (library,) = shell.site.glob("quick*.so")
    assert gpu_code(library) == {"sm_90"}
    assert (library.name == "quick.so") == (served == "fitting")


def is_compiled(shell, package):
    toolkit = shell.folder / "cuda"
    env = shell.json("env", package, CUDA_HOME=toolkit)["env"]
    return any(name.endswith("_FORCE_BUILD") for name in env)


@pytest.fixture
def cuda_12(shell):
    shell.venv(torch=False)
    tools.toolkit(shell.folder / "cuda", "12.4")
    return shell


@pytest.mark.parametrize(
    ("version", "tag", "is_official"),
    [
        ("2.5.1+cu124", "linux_x86_64", True),
        ("2.7.1", "manylinux_2_28_x86_64", True),
        ("2.5.1", "linux_x86_64", False),
        ("2.6.0a0+git1eba9b3", "linux_x86_64", False),
        ("2.6.0.dev20241112+cu124", "manylinux_2_28_x86_64", False),
    ],
)
def test_only_an_official_torch_gets_the_download(cuda_12, version, tag, is_official):
    tools.torch_files(cuda_12.site, version)
    tools.write(cuda_12.site / f"torch-{version}.dist-info/WHEEL", f"Tag: cp311-cp311-{tag}\n")
    assert is_compiled(cuda_12, "flash-attn") != is_official


@pytest.mark.parametrize(
    ("torch", "has_wheel", "has_none"),
    [
        ("2.2.2", "flash-attn==2.7.4.post1", "flash-attn"),
        ("2.7.1", "flash-attn==2.8.1", "flash-attn<2.8"),
        ("2.0.1", "flash-attn==2.6.3", "flash-attn==2.7.0"),
        ("2.4.0", "mamba-ssm==2.2.4", "mamba-ssm"),
        ("2.5.1", "causal-conv1d==1.5.2", "causal-conv1d==1.4.0"),
    ],
)
def test_each_release_has_its_own_wheels(cuda_12, torch, has_wheel, has_none):
    tools.torch_files(cuda_12.site, f"{torch}+cu124")
    assert not is_compiled(cuda_12, has_wheel) and is_compiled(cuda_12, has_none)
