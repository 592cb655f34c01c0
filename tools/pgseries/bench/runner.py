"""Running workloads in alternating rounds, and saving the results."""

import json
import os
import platform
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from itertools import chain, groupby, product
from pathlib import Path
from typing import Any

from pgseries.bench import stats
from pgseries.bench.kinds import checkpoint, clients, query, recovery, standby
from pgseries.bench.trial import Sample, Trial
from pgseries.bench.workload import Workload
from pgseries.build.flavors import Install
from pgseries.server import cluster
from pgseries.system import account, shell
from pgseries.system.ui import Failure, step

FORMAT = 1
Results = dict[str, Any]
KINDS: dict[str, type[Trial]] = {
    "recovery": recovery.Recovery,
    "interleaved": recovery.Interleaved,
    "standby": standby.Standby,
    "statement": recovery.Statement,
    "query": query.Query,
    "checkpoint": checkpoint.Checkpoint,
    "latency": clients.Latency,
    "throughput": clients.Throughput,
}


@dataclass(frozen=True)
class Options:
    scale: float | None  # none for each workload's published size
    pairs: int
    max_pairs: int
    directory: Path
    output: Path
    perf: bool = False
    throttle: str = ""  # how the storage is limited, for the record


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def filesystem(directory: Path) -> str:
    return shell.output(["df", "--output=fstype", directory]).split()[-1]


def obstacle(workload: Workload, directory: Path | None) -> str:
    """Why this machine cannot run a workload, in that directory if one is named."""
    if workload.pool_bytes > memory_bytes():
        return (
            f"it needs {workload.pool_bytes / 2**30:.1f} GB of shared_buffers, and this machine "
            f"has {memory_bytes() / 2**30:.1f} GB of memory"
        )
    if workload.cold and directory and filesystem(directory) in ("tmpfs", "ramfs"):
        return f"it needs a cold cache, and {directory} is in memory; name a disk with --dir"
    return ""


def describe_machine(options: Options) -> Results:
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "avx2": "avx2" in cpu.split(),
        "memory_gb": round(memory_bytes() / 2**30),
        "kernel": platform.release(),
        "filesystem": f"{filesystem(options.directory)} {options.throttle}".strip(),
    }


def costs(workload: Results) -> dict[str, list[float]]:
    cost = KINDS[workload["kind"]].cost
    return {flavor: list(map(cost, runs)) for flavor, runs in workload["samples"].items()}


def speedups(workload: Results) -> dict[str, stats.Speedup]:
    """Each side against stock, if that was run."""
    cost = costs(workload)
    return {f: stats.speedup(cost["stock"], cost[f]) for f in cost if "stock" in cost}


def by_series(workloads: dict[str, Results]) -> dict[str, list[Results]]:
    """The results of each sweep, in the order of its values."""
    series: dict[str, list[Results]] = {}
    for workload in workloads.values():
        if "sweep" in workload:
            series.setdefault(workload["sweep"]["series"], []).append(workload)
    return series


def growth(first: Results, later: Results) -> dict[str, stats.Speedup]:
    """Each side's cost at a later value of a sweep, over the base's cost at the first value."""
    before, after = costs(first), costs(later)
    bases = {flavor: first["sweep"]["base"] or flavor for flavor in after}
    return {f: stats.speedup(after[f], before[base]) for f, base in bases.items() if base in before}


def is_undecided(series: list[Results]) -> bool:
    """Whether more pairs may decide patched's limit, or without one, its target."""
    first, *rest = series
    if limit := first.get("sweep", {}).get("limit"):
        ratios = (growth(first, later).get("patched") for later in rest)
        return any(ratio and ratio.verdict_below(limit) == "undecided" for ratio in ratios)
    gains = (speedups(result).get("patched") for result in series)
    return any(gain and gain.verdict(first["target"]) == "undecided" for gain in gains)


def profile(trial: Trial, flavor: str, install: Install, data: Path) -> list[tuple[float, str]]:
    """Profile one more run, which is not among the timed ones."""
    trial.run(flavor, install.bin, data)
    report = shell.output(["perf", "report", "--stdio", "--sort=symbol", "-i", data])
    rows = re.findall(r"^ *([\d.]+)% +\[.\] (\S+)", report, re.MULTILINE)
    return [(float(share), symbol) for share, symbol in rows[:25]]


@dataclass(frozen=True)
class Case:
    """One row of the report: a workload, or one of its queries, at one value of its sweep."""

    name: str
    trials: dict[str, Trial]  # by side; those of one major version share a trial
    result: Results

    def run_round(self, sides: dict[str, Path]) -> Iterator[tuple[str, Sample]]:
        for trial, flavors in groupby(sides, self.trials.__getitem__):
            yield from trial.run_round({flavor: sides[flavor] for flavor in flavors})


def describe_case(series: str, workload: Workload, scale: float) -> tuple[str, Results]:
    """Its name, and its result before any run."""
    result: Results = {
        "description": workload.description,
        "kind": workload.kind,
        "target": workload.target,
        "scale": scale,
        "variables": workload.variables(scale),
        "settings": workload.all_settings,
        "samples": {flavor: [] for flavor in workload.flavors},
        "profiles": {},
    }
    if workload.queries:
        result |= {"workload": workload.name, "query": workload.query(scale)}
    if not workload.sweep:
        return series, result
    value = (result["settings"] | result["variables"])[workload.swept]
    result["sweep"] = {
        "series": series,
        "name": workload.swept,
        "value": value,
        "limit": workload.limit,
        "base": workload.limit_base,
    }
    return f"{series}@{value}", result


def prepare(
    workload: Workload, scale: float, sides: dict[str, Install], folder: Path
) -> list[list[Case]]:
    """The cases of each series.

    Those with the same variables share a data directory for each major version. Stock makes
    it, where it can.
    """
    majors = {flavor: cluster.major_version(install.bin) for flavor, install in sides.items()}
    prepared: dict[str, Trial] = {}

    def make_case(series: str, member: Workload) -> Case:
        name, result = describe_case(series, member, scale)
        trials = {}
        for flavor in sorted(sides, key=lambda flavor: flavor != "stock"):
            if (key := repr((result["variables"], majors[flavor]))) not in prepared:
                own = account.give(folder / str(len(prepared)))
                prepared[key] = KINDS[member.kind](member, scale, own)
                prepared[key].prepare(sides[flavor].bin)
            if majors[flavor] not in trials:
                trials[majors[flavor]] = replace(prepared[key], workload=member)
        return Case(name, {flavor: trials[major] for flavor, major in majors.items()}, result)

    return [[make_case(name, m) for m in members] for name, members in workload.series().items()]


def run_workload(
    workload: Workload, installs: dict[str, Install], options: Options
) -> Generator[dict[str, Results], None, None]:
    """Yield the results so far, by name, whenever they have grown."""
    scale = options.scale or workload.full_scale
    sides = {flavor: installs[flavor] for flavor in workload.flavors}
    with cluster.scratch_dir(options.directory) as folder:
        with step(f"Preparing {workload.name}"):
            pending = prepare(workload, scale, sides, folder)
        cases = list(chain(*pending))
        results = {case.name: case.result for case in cases}
        if len(results) < len(cases):
            raise Failure(f"At --scale {scale}, two values of {workload.name}'s sweep are equal.")

        with step(f"Timing {workload.name}") as update:
            order = list(sides)
            for pair in range(max(options.pairs, options.max_pairs)):
                if pair >= options.pairs:
                    pending = [s for s in pending if is_undecided([case.result for case in s])]
                    if not pending:
                        break
                    order = [flavor for flavor in order if flavor in ("stock", "patched")]
                update(f"pair {pair + 1}")
                for case in chain(*pending):
                    for flavor, sample in case.run_round({f: sides[f].bin for f in order}):
                        case.result["samples"][flavor].append(sample)
                        update(f"pair {pair + 1}, {case.name}, {flavor} done")
                order.reverse()
                yield results

        if options.perf:
            with step(f"Profiling {workload.name}"):
                for case, (flavor, install) in product(cases, sides.items()):
                    data = options.output / f"{case.name}-{flavor}.perf".replace("/", "-")
                    trial = case.trials[flavor]
                    case.result["profiles"][flavor] = profile(trial, flavor, install, data)
            yield results


def run(workloads: list[Workload], installs: dict[str, Install], options: Options) -> Results:
    """Results are saved after each pair, so an interrupted run keeps the finished ones."""
    results: Results = {
        "format": FORMAT,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": describe_machine(options),
        "flavors": {
            name: {key: value for key, value in asdict(install).items() if key != "bin"}
            for name, install in installs.items()
        },
        "workloads": {},
    }
    for workload in workloads:
        with closing(run_workload(workload, installs, options)) as progress:
            for cases in progress:
                results["workloads"] |= cases
                draft = options.output / "results.new"
                draft.write_text(json.dumps(results, indent=1) + "\n")
                draft.replace(options.output / "results.json")
    return results
