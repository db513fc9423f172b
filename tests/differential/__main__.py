"""Compare installs and builds behind cudabuild with the plain commands, and print a table."""

import argparse
import itertools
import os
import shlex
import shutil
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from differential import build_steps, builds, installers, sdists
from differential.build_project import SYSTEMS

from support import releases, tiers
from support.shell import CUDABUILD

_LOG_LINES = 12


def parse_arguments():
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--cudabuild",
        default=CUDABUILD,
        help=f"a program, a release ({', '.join(releases.RELEASES)}), or none to test the suite",
    )
    common.add_argument(
        "--paste-fixes",
        action="store_true",
        help="where cudabuild stops a build, count that, paste its fix and compare the next try",
    )
    if sys.argv[1:2] == ["replay"]:
        parser = argparse.ArgumentParser(prog="run replay", parents=[common])
        parser.add_argument("project", choices=[*SYSTEMS, *(f"{name}+cuda" for name in SYSTEMS)])
        parser.add_argument("steps", nargs="+", metavar="STEP")
        return parser.parse_args(sys.argv[2:], argparse.Namespace(suite="replay"))
    parser = argparse.ArgumentParser(prog="run", description=__doc__, parents=[common])
    add = parser.add_argument
    add(
        "suite",
        nargs="?",
        choices=["installers", "builds", "replay"],
        help="default: the first two",
    )
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="cases or seeds at once")
    add(
        "--package",
        action="append",
        choices=sorted({name for case in sdists.CASES for name in (case.package, case.name)}),
        metavar="NAME[:VARIANT]",
        help="only this package",
    )
    names = [installer.name for installer in installers.all_installers()]
    add("--installer", action="append", choices=names, help="only this installer")
    add("--fresh", action="store_true", help="use no kept result of a plain install")
    add("--steps", type=int, default=2000, help="steps of all seeds together")
    add("--seed", type=int, default=0, help="the first seed")
    add("--no-shorten", action="store_true", help="print all the steps up to a difference")
    return parser.parse_args()


def command_of(name):
    if name == "none":
        return None
    if name in releases.RELEASES:
        return [sys.executable, str(releases.source_of(name) / "cudabuild")]
    if program := shutil.which(name):
        return [os.path.abspath(program)]
    sys.exit(f"--cudabuild: {name} is no program and no release")


def report(title, lines, log):
    shown = [*lines, "the end of its output:", *(f"| {s}" for s in log.splitlines()[-_LOG_LINES:])]
    print("\n    ".join([title, *shown]), flush=True)


def side_by_side(function, items, jobs):
    pool = ThreadPoolExecutor(jobs)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def run_installers(options, cudabuild):
    """Give the summary's rows, and whether all agreed."""
    chosen = [i for i in installers.all_installers() if i.name in (options.installer or [i.name])]
    cases = [
        c for c in sdists.CASES if not options.package or {c.package, c.name} & {*options.package}
    ]
    pairs = [(case, i) for case in cases for i in chosen if i.can_run(case)]

    def agrees(pair):
        case, installer = pair
        found = installers.compare_case(case, installer, cudabuild, keep_plain=not options.fresh)
        title = f"{case.name} under {installer.name}"
        if found.fault_of_case:
            report(f"NOT COMPARED {title}", [found.fault_of_case], found.log)
        elif found.differences:
            count = f"({len(found.differences)} in all)"
            report(f"DIFFERENT {title}", [*found.differences[:8], count], found.log)
        else:
            print(f"same {title}", flush=True)
        return not (found.fault_of_case or found.differences)

    verdicts = side_by_side(agrees, pairs, options.jobs)
    cells = defaultdict(list)
    for (case, installer), verdict in zip(pairs, verdicts):
        for row in (case.back_end, "all"):
            cells[row, installer].append(verdict)
    rows = [["the same, of all cases", "sdists", *(f"{i.name} {i.version}" for i in chosen)]]
    for row in [*dict.fromkeys(case.back_end for case in cases), "all"]:
        count = len({case.requirement for case in cases if row in (case.back_end, "all")})
        rows.append([row, count, *(f"{sum(cells[row, i])}/{len(cells[row, i])}" for i in chosen)])
    return rows, all(verdicts)


def plan_walks(first_seed, steps):
    for seed in itertools.count(first_seed):
        if steps <= 0:
            return
        walk = build_steps.walk_of(seed)
        yield seed, walk._replace(steps=walk.steps[:steps])
        steps -= len(walk.steps)


def run_builds(options, cudabuild):
    """Give the summary's rows, and whether all agreed."""

    def take(planned):
        seed, walk = planned
        outcome = builds.run_walk(walk, cudabuild, paste_fixes=options.paste_fixes)
        title, found = f"seed {seed} ({walk.project})", outcome.difference
        if found is None:
            print(f"same {title}: {outcome.steps} steps", flush=True)
            return outcome
        walk = walk._replace(steps=walk.steps[: found.step])
        if not options.no_shorten:
            walk = builds.shorten(walk, found, cudabuild, options.paste_fixes)
        words = ["tests/differential/run", "replay", walk.project]
        words += map(build_steps.format_step, walk.steps)
        if options.cudabuild != CUDABUILD:
            words += ["--cudabuild", options.cudabuild]
        if options.paste_fixes:
            words.append("--paste-fixes")
        lines = [*found.lines.values(), f"repeat: {shlex.join(words)}"]
        report(f"DIFFERENT {title} at step {found.step}", lines, found.log)
        return outcome

    planned = list(plan_walks(options.seed, options.steps))
    outcomes = side_by_side(take, planned, options.jobs)
    groups = defaultdict(list)
    for (_, walk), outcome in zip(planned, outcomes):
        groups[walk.project].append(outcome)
    rows = [["builds", "seeds", "steps", "cache hits", "pasted fixes", "differences"]]
    for name, group in [*sorted(groups.items()), ("all", outcomes)]:
        steps, hits = sum(o.steps for o in group), sum(o.hits for o in group)
        stops, differences = sum(o.stops for o in group), sum(bool(o.difference) for o in group)
        rows.append([name, len(group), steps, hits, stops, differences])
    return rows, not any(outcome.difference for outcome in outcomes)


def replay(options, cudabuild):
    try:
        walk = build_steps.parse_walk(options.project, options.steps)
    except ValueError as error:
        sys.exit(str(error))
    outcome = builds.run_walk(walk, cudabuild, paste_fixes=options.paste_fixes)
    if found := outcome.difference:
        report(f"DIFFERENT at step {found.step}", found.lines.values(), found.log)
        return 1
    print(f"same: {outcome.steps} steps, {outcome.hits} cache hits, {outcome.stops} pasted fixes")
    return 0


def print_table(rows):
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows)]
    for name, *cells in rows:
        figures = (str(cell).rjust(width) for cell, width in zip(cells, widths[1:]))
        print(name.ljust(widths[0]), *figures, sep="  ")


def cpu_minutes():
    return sum(os.times()[:4]) / 60


def main():
    options = parse_arguments()
    if lack := tiers.what_is_lacking("differential", []):
        sys.exit(lack)
    cudabuild = command_of(options.cudabuild)
    if options.suite == "replay":
        return replay(options, cudabuild)
    summaries = []
    for name, run in (("installers", run_installers), ("builds", run_builds)):
        if options.suite in (None, name):
            started = cpu_minutes()
            summaries.append((*run(options, cudabuild), cpu_minutes() - started))
    for rows, _, minutes in summaries:
        print()
        print_table(rows)
        print(f"{minutes:.1f} CPU minutes")
    return 0 if all(agreed for _, agreed, _ in summaries) else 1


if __name__ == "__main__":
    sys.exit(main())
