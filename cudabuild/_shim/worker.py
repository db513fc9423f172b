"""Compiles on another node: jobs come on stdin and results leave on stdout, which srun carries.

Sources are read from the shared file system. Results travel back in the answer, so that a node
that is lost mid-compile can never leave half an object in the build folder.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading

from .process import Outcome, kill_descendants

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .context import Json

_REFUSED = 126


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def make_job(argv: list[str], env: dict[str, str], source: str, output: str, listing: str) -> Json:
    return {
        "argv": argv,
        "env": env,
        "cwd": os.getcwd(),
        "source": os.path.abspath(source),
        "digest": _digest(source),
        "outputs": [output, listing] if listing else [output],
    }


def unpack_result(result: Json, job: Json) -> Outcome:
    if "status" not in result:
        return Outcome(_REFUSED, b"the node was lost")
    for name, content in zip(job["outputs"], result["files"]):
        with open(name, "wb") as file:
            file.write(base64.b64decode(content))
    return Outcome(result["status"], base64.b64decode(result["output"]), result["peak"])


def _compile(job: Json) -> Json:
    if _digest(job["source"]) != job["digest"]:
        raise OSError(f"{job['source']} differs on this node")
    with tempfile.TemporaryDirectory(prefix="cudabuild-", dir=_local_scratch()) as folder:
        local = {name: os.path.join(folder, str(n)) for n, name in enumerate(job["outputs"])}
        argv = [local.get(word, word) for word in job["argv"]]
        env = {**job["env"], "TMPDIR": folder}
        if local[job["outputs"][0]] not in argv:
            raise OSError("the output is not named by a word of its own")
        if len(local) > 1 and "NVCC_APPEND_FLAGS" in env:
            listing = job["outputs"][1]
            env["NVCC_APPEND_FLAGS"] = env["NVCC_APPEND_FLAGS"].replace(listing, local[listing])
        child = subprocess.Popen(
            argv,
            cwd=job["cwd"],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = abs(os.waitstatus_to_exitcode(status))
        files = _collect(local) if child.returncode == 0 else []
    return {
        "status": child.returncode,
        "output": base64.b64encode(output).decode(),
        "peak": usage.ru_maxrss * 1024,
        "files": files,
    }


def _local_scratch() -> str:
    return next(filter(os.path.isdir, (os.environ.get("SLURM_TMPDIR", ""), "/tmp")))


def _collect(local: dict[str, str]) -> list[str]:
    output, local_output = next(iter(local.items()))
    files = []
    for path in local.values():
        with open(path, "rb") as file:
            content = file.read()
        if path != local_output:  # the dependency list names the object
            content = content.replace(os.fsencode(local_output), os.fsencode(output))
        files.append(base64.b64encode(content).decode())
    return files


def serve() -> int:
    writing = threading.Lock()

    def say(message: Json) -> None:
        with writing:
            print(json.dumps(message), flush=True)

    def handle(request: Json) -> None:
        try:
            result = _compile(request["job"])
        except OSError as error:
            reason = base64.b64encode(str(error).encode()).decode()
            result = {"status": _REFUSED, "output": reason, "peak": 0, "files": []}
        say({"id": request["id"], **result})

    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    say({"ready": True, "memory": memory})
    for line in sys.stdin:
        request = json.loads(line)
        if "job" in request:
            threading.Thread(target=handle, args=(request,)).start()
        else:
            say({"alive": True})
    kill_descendants()
    return 0
