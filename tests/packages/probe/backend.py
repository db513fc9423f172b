"""A back end whose wheel holds what its build saw. It compiles nothing, so it is quick."""

import importlib.util
import json
import os
import subprocess
import sys
import zipfile

with open("name.txt") as file:
    NAME = file.read()


def get_requires_for_build_wheel(config_settings=None):
    return ["second"] if (config_settings or {}).get("second") else []


def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(f"{folder}/{NAME}-1.0.dist-info")
    with open(f"{folder}/{NAME}-1.0.dist-info/METADATA", "w") as file:
        file.write(f"Metadata-Version: 2.1\nName: {NAME}\nVersion: 1.0\n")
    return f"{NAME}-1.0.dist-info"


def build_wheel(folder, config_settings=None, metadata_directory=None):
    import dep

    seen = {
        "dep": dep.VERSION,
        "torch": bool(importlib.util.find_spec("torch")),
        "second": bool(importlib.util.find_spec("second")),
        "which": os.environ.get("WHICH"),
        "hooked": "CUDABUILD_HOOK" in os.environ,
        "build": os.urandom(4).hex(),
    }
    if NAME == "common":
        code = "import dep, importlib.util as u; assert not u.find_spec('torch')"
        subprocess.run([sys.executable, "-c", code], check=True)
    if seen["second"]:
        subprocess.run(["dep-tool"], check=True)
    name, info = f"{NAME}-1.0-py3-none-any.whl", f"{NAME}-1.0.dist-info"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr(f"{NAME}.json", json.dumps(seen))
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {NAME}\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
