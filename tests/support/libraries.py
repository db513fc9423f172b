"""Real shared libraries and wheels, made to order with gcc."""

import subprocess
import zipfile

from support.tools import write

TAG = "py3-none-linux_x86_64"


def compile_library(path, source, *options, versions=""):
    """`versions` is a linker version script."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if versions:
        options += (f"-Wl,--version-script={write(path.with_name('versions.map'), versions)}",)
    command = ["gcc", "-shared", "-fPIC", "-Wl,--no-as-needed", "-x", "c", "-", "-x", "none"]
    subprocess.run([*command, *map(str, options), "-o", path], input=source, text=True, check=True)
    return path


def exported_functions(path):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
    return [line.split()[2].partition("@")[0] for line in listing.splitlines() if " T " in line]


def make_wheel(folder, name, version, files, requires=(), tag=TAG):
    """`files` maps each path in the wheel to its text, or to a file that has its content."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = {
        **files,
        f"{stem}.dist-info/METADATA": "\n".join(metadata) + "\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content if isinstance(content, str) else content.read_bytes())
    return folder / f"{stem}-{tag}.whl"
