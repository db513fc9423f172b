"""Read `nvcc --dryrun`."""

from __future__ import annotations

import os
import re

from ..execute.line import NotRepeatable
from ..execute.process import run_and_capture
from ..rewrite.record import Record

PREPROCESS, DEPFILE, CUDAFE, CICC, PTXAS, FATBINARY, HOST = "PDFCABH"
_ORDER = "(P+D[FCA]+|P[PFCA]+)BH"  # only for a dependency file is all preprocessed first
_PROGRAMS = {"cudafe++": CUDAFE, "cicc": CICC, "ptxas": PTXAS, "fatbinary": FATBINARY}
_DEPFILE_STEP = "-- Filter Dependencies -- > "
_MODULE_ID = "--module_id_file_name"
# The options that name what a later step reads, and those that name what none does.
_OUTPUTS = {CUDAFE: ("--gen_c_file_name",), CICC: ("-o", "--stub_file_name"), PTXAS: ("-o",)}
_OTHER_FILES = (_MODULE_ID, "--gen_c_file_name", "--gen_device_file_name")


class Step(Record):
    kind: str
    command: str  # for the shell; for DEPFILE, the file's name
    source: str = ""  # the temporary file that it reads
    outputs: tuple[str, ...] = ()
    module_id_file: str = ""

    @property
    def makes_module_id(self) -> bool:
        return " --gen_module_id_file " in self.command


class Plan(Record):
    steps: list[Step]
    folder: str  # of the temporary files
    variables: dict[str, str]  # that nvcc sets for all steps
    warnings: bytes  # nvcc's own
    has_threads: bool = False  # then nvcc gives every failure the same status


def read_plan(argv: list[str], environ: dict[str, str], folder: str) -> Plan:
    said = run_and_capture([*argv, "--dryrun"], {**environ, "TMPDIR": folder})
    if said.status != 0 or said.stdout:
        raise NotRepeatable("nvcc does not list its steps")
    plan = Plan(steps=[], folder=folder, variables={}, warnings=b"")
    for line in os.fsdecode(said.stderr).removesuffix("\n").split("\n"):
        if line.startswith("nvcc warning") and not plan.steps:
            plan.warnings += os.fsencode(line + "\n")
        elif not line.startswith("#$ "):
            raise NotRepeatable(f"nvcc says {line}")
        elif variable := re.fullmatch(r"(\w+)=(.*)", line[3:]):
            plan.variables[variable[1]] = variable[2]
        elif not line.startswith(f"#$ rm {folder}/"):
            # With --threads, nvcc collects each step's output in files. We take it directly.
            command, redirected, _ = line[3:].partition(f" > {folder}/")
            plan.has_threads |= bool(redirected)
            if redirected and not re.search(r"_stdout 2>.*_stderr\s*$", line):
                raise NotRepeatable("a step's output goes to a file that is not known")
            plan.steps.append(_read_step(command, folder))
    _check(plan.steps)
    return plan


def _read_step(command: str, folder: str) -> Step:
    if command.startswith(_DEPFILE_STEP):
        return Step(kind=DEPFILE, command=command.removeprefix(_DEPFILE_STEP))
    program = os.path.basename(command.partition(" ")[0].replace('"', ""))
    kind = _PROGRAMS.get(program)
    if kind == FATBINARY:
        return Step(kind=kind, command=command)
    before, *pieces = command.split(f' "{folder}/')
    files = []  # each with the word before it
    for piece in pieces:
        files.append((before.rpartition(" ")[2], folder + "/" + piece.partition('"')[0]))
        before = piece
    if kind is None and len(files) == 1:
        [(option, path)] = files
        if option == "-o" and " -E " in command:
            return Step(kind=PREPROCESS, command=command, outputs=(path,))
        if option != "-o" and " -c " in command:
            return Step(kind=HOST, command=command, source=path)
    if kind is not None:
        named = dict(files)
        sources = [path for word, path in files if word not in (*_OUTPUTS[kind], *_OTHER_FILES)]
        outputs = tuple(named[option] for option in _OUTPUTS[kind] if option in named)
        only_checks = kind == PTXAS and " -o " not in command  # PTX that no cubin is made of
        if len(sources) == 1 and (len(outputs) == len(_OUTPUTS[kind]) or only_checks):
            return Step(
                kind=kind,
                command=command,
                source=sources[0],
                outputs=outputs,
                module_id_file=named.get(_MODULE_ID, ""),
            )
    raise NotRepeatable(f"its step {program} is not understood")


def _check(steps: list[Step]) -> None:
    if not re.fullmatch(_ORDER, "".join(step.kind for step in steps)):
        raise NotRepeatable("its steps are not the usual ones")
    made = {""}
    for step in steps:
        if step.source not in made:
            raise NotRepeatable(f"no step makes {step.source}")
        made.update(step.outputs)
    first, *others = (step for step in steps if step.kind in (CUDAFE, CICC))
    if not (first.makes_module_id and first.module_id_file) or any(
        step.makes_module_id or step.module_id_file != first.module_id_file for step in others
    ):
        raise NotRepeatable("its front ends do not share one module id")
    if " --gnu_version=" not in first.command or " --clang" in first.command:
        raise NotRepeatable("its host compiler is not gcc")
