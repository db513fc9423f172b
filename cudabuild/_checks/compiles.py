"""What only the compiles of a finished build can show."""

from __future__ import annotations

from collections.abc import Iterator

from .._batch.cluster import Cluster
from .._compile.tally import Tally
from .._core.finding import WARNING, Finding
from .._core.fix import Fix
from .._core.process import Environ


def check_compiles(
    tally: Tally, cluster: Cluster | None, partition: str, environ: Environ
) -> Iterator[Finding]:
    """`partition`: the one whose nodes will run the result."""
    for program in sorted(tally.bypasses):
        message = f"compiles went round the shim: {program} was called directly"
        fix = Fix.advice("have the build call $CUDA_HOME/bin/nvcc")
        if "PYTORCH_NVCC" in environ:
            fix = Fix.unset("PYTORCH_NVCC")
        yield Finding("shim-bypassed", WARNING, message, fix)
    if not tally.native or cluster is None:
        return
    if not (partition and cluster.job and cluster.job.partition == partition):
        message = "-march=native ties this binary to the CPU of the node that built it"
        fix = Fix.advice(
            "build on the kind of node that runs it: cudabuild submit --partition NAME"
        )
        if partition:
            fix = Fix.again(submit=True, settings={"build_partition": partition})
        yield Finding("march-native", WARNING, message, fix)
