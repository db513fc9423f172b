"""Small local stand-ins for what a printed fix would download: wheels, and conda's packages."""

import zipfile
from pathlib import Path

from support import tools
from support.tools import write

TORCH_INDEXES = "https://download.pytorch.org/whl"
_CONDA = """#!/bin/sh
# conda install|create [-y] -p PREFIX -c conda-forge SPEC...
PATH=/usr/bin:/bin
[ "$1" = create ] && shift 2 || { shift; [ -d "$2/conda-meta" ] || exit 1; }
prefix=$2; shift 4
mkdir -p "$prefix/conda-meta"
for spec; do cp -a "CHANNEL/$spec/." "$prefix" || exit; done
"""


def wheel(index, name, version, files, requires=""):
    """Add a wheel to a simple index. A file under bin/ is installed as a program."""
    stem = f"{name}-{version}"
    files = {
        path.replace("bin/", f"{stem}.data/scripts/", 1) if path.startswith("bin/") else path: text
        for path, text in files.items()
    }
    info = f"{stem}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    if requires:
        files[f"{info}/METADATA"] += f"Requires-Dist: {requires}\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = index / name / f"{stem}-py3-none-any.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, text)
    links = [f'<a href="{file.name}">{file.name}</a>' for file in path.parent.glob("*.whl")]
    write(path.with_name("index.html"), "\n".join(links))
    return path


def torch_wheel(index, cuda, version="2.6.0"):
    version += "+cu" + cuda.replace(".", "")
    files = {"torch/version.py": f"__version__ = '{version}'\ncuda = '{cuda}'\n"}
    return wheel(index, "torch", version, {**files, "torch/__init__.py": ""})


def make_uninstallable(site):
    """Give the torch of `tools.torch_files` the records that pip and uv need to replace it."""
    for info in site.glob("torch-*.dist-info"):
        version = info.name.removeprefix("torch-").removesuffix(".dist-info")
        write(info / "METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
        files = [write(info / "RECORD"), *info.iterdir(), *site.glob("torch/**/*.py")]
        write(info / "RECORD", "".join(f"{file.relative_to(site)},,\n" for file in files))


def offer_wheels(shell):
    """Point pip and uv at a local index, and a pasted fix at local copies of torch's."""
    index = shell.folder / "indexes"
    for cuda in ("11.8", "12.4", "12.6", "13.0"):
        torch_wheel(index / f"cu{cuda.replace('.', '')}", cuda)
    torch_wheel(index / "default", "13.0")
    for tool, version in (("cmake", "99.1"), ("ninja", "1.13")):
        wheel(index / "default", tool, version, {f"bin/{tool}": f"#!/bin/sh\necho {version}\n"})
    wheel(index / "default", "psutil", "7.0", {"psutil.py": ""})
    for name in [name for name in shell.env if "INDEX" in name]:
        del shell.env[name]
    url = (index / "default").as_uri()
    shell.env |= {"PIP_INDEX_URL": url, "UV_DEFAULT_INDEX": url, "PIP_CONFIG_FILE": "/dev/null"}
    shell.env |= {"UV_NO_CONFIG": "1", "UV_CACHE_DIR": str(shell.folder / "uv-cache")}
    shell.mirrors[TORCH_INDEXES] = index.as_uri()
    return index / "default"


def offer_conda(shell):
    """A conda whose packages are folders, each named by the exact spec that must be asked for."""
    channel = shell.folder / "channel"
    for version in ("11", "12.1", "12.0", "12.4"):
        tools.toolkit(channel / f"cuda-toolkit={version}", version.replace("11", "11.8"), lib="lib")
    (channel / "cuda-version=12.4").mkdir()
    tools.cudnn(channel / "cudnn", content="libcublasLt.so.12")
    tools.nccl(channel / "nccl", content="2.21.5+cuda12.4")
    tools.compiler(channel / "gxx>=9,<11/bin", "g++ (conda-forge gcc 10.4.0-19) 10.4.0")
    headers = next(tools.TORCH_PYTHON.resolve().parent.parent.glob("include/python3*"))
    version = headers.name.removeprefix("python")
    tools.link(channel / f"python={version}/include/{headers.name}", headers)
    script = _CONDA.replace("CHANNEL", str(channel))
    shell.env["CONDA_EXE"] = str(write(Path(shell.folder, "conda/conda"), script, executable=True))
