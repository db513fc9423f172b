"""Be nvidia-smi on a node with no GPU, for the queries that tell a build its architectures."""

from __future__ import annotations

import json
import os
import sys

from ..hook.absent_gpu import VARIABLE, gpu_name, report_answer


def main() -> int:
    gpus, words = json.loads(os.environ[VARIABLE])["gpus"], " ".join(sys.argv[2:])
    options = dict(word.partition("=")[::2] for word in words.replace("-gpu ", "-gpu=").split())
    rows = [
        {
            "index": str(index),
            "count": str(len(gpus)),
            "name": gpu_name(gpu),
            "gpu_name": gpu_name(gpu),
            "compute_cap": f"{gpu // 10}.{gpu % 10}",
        }
        for index, gpu in enumerate(gpus)
    ]
    fields = options.get("--query-gpu", "").split(",")
    if words in ("", "-L", "--list-gpus"):
        lines = [f"GPU {row['index']}: {row['name']}" for row in rows]
    elif set(fields) <= rows[0].keys():
        only = options.get("--id") or words.partition("-i ")[2][:1]
        lines = [] if "noheader" in words else [", ".join(fields)]
        lines += [", ".join(row[f] for f in fields) for row in rows if only in ("", row["index"])]
    else:
        print(f"cudabuild: there is no GPU here to answer `nvidia-smi {words}`", file=sys.stderr)
        return 9  # as the real one gives without a driver
    report_answer(os.environ, "nvidia-smi")
    print("\n".join(lines))
    return 0
