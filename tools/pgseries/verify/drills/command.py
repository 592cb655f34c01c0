"""`crash --drills` and `crash --play`: many drills at once, and what is printed of them."""

import os
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import account
from pgseries.system.ui import Failure, console
from pgseries.verify.drills import parallel, template
from pgseries.verify.drills.drill import Drill, Fault, Result
from pgseries.verify.drills.steps import Step, text_of

MEMORY = Path("/dev/shm")
JOBS = 3 * len(os.sched_getaffinity(0))  # a drill spends much of its time waiting
PROGRAMS = ("postgres", "initdb", "psql", "pg_basebackup", "pg_combinebackup", "pg_rewind")


def require_installs(stock: Path, patched: Path) -> None:
    for folder in (stock, patched):
        if missing := [name for name in PROGRAMS if not (folder / name).is_file()]:
            raise Failure(f"{folder} has no {missing[0]}. Name the bin folder of an install.")
        if not account.can_enter(folder):
            raise Failure(f"Servers run as {account.NAME}, who cannot enter {folder}.")
    if cluster.major_version(stock) != cluster.major_version(patched):
        raise Failure(f"{stock} and {patched} are of different major versions.")


def describe(fault: Fault) -> str:
    found = fault.difference
    return (
        f"  {found.aspect} of {found.subject}, after step {found.step}\n"
        f"    stock: {found.stock}\n    {fault.side}: {found.other}\n"
        f"    --play '{text_of(fault.steps)}'"
    )


def report(name: str, result: Result) -> None:
    verdict = "DIFFERS" if result.faults else "BROKE" if result.broken else "passed"
    lines = [f"{name}: {verdict}, {len(result.played)} steps"]
    lines[0] += f", until {result.free}" if result.free else ""
    lines += [f"  {result.broken}"] if result.broken else []
    lines += map(describe, result.faults)
    for fault in result.unconfirmed:
        lines += ["  Seen once, and not in the repeats:", describe(fault)]
    console.print("\n".join(lines))


def explains(known: Fault, fault: Fault) -> bool:
    """Whether a shrunk fault's verbs all occur, in their order, in another of its kind."""
    verbs = iter(step.verb for step in fault.steps)
    same = known.difference.kind == fault.difference.kind
    decisive = fault.difference.aspect in ("state", "rows", "timeline")
    return same and (not decisive or all(step.verb in verbs for step in known.steps))


def shrink_all(drill: Drill, faults: list[tuple[str, Fault]], jobs: int) -> None:
    faults = sorted(faults, key=lambda named: len(named[1].steps))
    while faults:
        # One of each kind at a time, since its result may explain the others.
        batch = {fault.difference.kind: (name, fault) for name, fault in reversed(faults)}
        console.print(f"Shrinking {len(batch)} of {len(faults)} differences ...")
        tasks = {kind: partial(drill.shortest, fault) for kind, (_, fault) in batch.items()}
        with closing(parallel.results(tasks, jobs)) as shrunk:
            for kind, short in shrunk:
                faults.remove(batch[kind])
                alike = [named for named in faults if explains(short, named[1])]
                faults = [named for named in faults if named not in alike]
                others = f", and {len(alike)} like it" if alike else ""
                console.print(f"The shortest for {batch[kind][0]}{others}:\n{describe(short)}")


def run(
    sequences: Mapping[str, list[Step]],
    stock: Path,
    patched: Path,
    directory: Path,
    jobs: int = JOBS,
    shrinking: bool = True,
) -> dict[str, Result]:
    """Any confirmed difference is a Failure."""
    require_installs(stock, patched)
    began, results = time.monotonic(), {}
    with cluster.scratch_dir(directory) as folder:
        template.make(stock, folder)
        drill = Drill(folder, stock, patched)
        tasks = {name: partial(drill.run, steps) for name, steps in sequences.items()}
        with closing(parallel.results(tasks, jobs)) as finished:
            for name, result in finished:
                results[name] = result
                report(name, result)
        verbs = Counter(step.verb for result in results.values() for step in result.played)
        console.print(
            f"{len(results)} drills in {time.monotonic() - began:.0f} s. Steps compared: "
            + ", ".join(f"{count} {verb}" for verb, count in verbs.most_common())
        )
        if shrinking:
            shrink_all(drill, [(n, f) for n, r in results.items() for f in r.faults], jobs)
    if failed := [name for name in sequences if results[name].faults or results[name].broken]:
        raise Failure(f"{len(failed)} of {len(results)} drills failed: {', '.join(failed)}.")
    doubts = sum(len(result.unconfirmed) for result in results.values())
    console.print(f"No difference{f' but {doubts} that did not repeat' if doubts else ''}.")
    return results
