"""Running workloads in alternating rounds, and saving the results."""

import json
import os
import platform
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pgseries import cluster, shell
from pgseries.bench import checkpoint, clients, recovery, stats
from pgseries.bench.trial import Sample, Trial
from pgseries.bench.workload import Workload
from pgseries.build import Install
from pgseries.ui import step

FORMAT = 1
Results = dict[str, Any]
KINDS: dict[str, type[Trial]] = {
    "recovery": recovery.Recovery,
    "interleaved": recovery.Interleaved,
    "statement": recovery.Statement,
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


def describe_machine(options: Options) -> Results:
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu)
    filesystem = shell.output(["df", "--output=fstype", options.directory]).split()[-1]
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "avx2": "avx2" in cpu.split(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "kernel": platform.release(),
        "filesystem": f"{filesystem} {options.throttle}".strip(),
    }


def speedups(workload: Results) -> dict[str, stats.Speedup]:
    """Each side against stock, if that was run."""
    cost = KINDS[workload["kind"]].cost
    costs = {flavor: list(map(cost, runs)) for flavor, runs in workload["samples"].items()}
    return {f: stats.speedup(costs["stock"], costs[f]) for f in costs if "stock" in costs}


def profile(trial: Trial, flavor: str, install: Install, output: Path) -> list[tuple[float, str]]:
    """Profile one more run, which is not among the timed ones."""
    data = output / f"{trial.workload.name}-{flavor}.perf"
    trial.run(flavor, install.bin, data)
    report = shell.output(["perf", "report", "--stdio", "--sort=symbol", "-i", data])
    rows = re.findall(r"^ *([\d.]+)% +\[.\] (\S+)", report, re.MULTILINE)
    return [(float(share), symbol) for share, symbol in rows[:25]]


def run_workload(
    workload: Workload, installs: dict[str, Install], options: Options
) -> Generator[Results, None, None]:
    """Yield the result so far, whenever it has grown."""
    scale = options.scale or workload.full_scale
    sides = {flavor: installs[flavor] for flavor in workload.flavors}
    samples: dict[str, list[Sample]] = {flavor: [] for flavor in sides}
    result: Results = {
        "description": workload.description,
        "kind": workload.kind,
        "target": workload.target,
        "scale": scale,
        "variables": workload.variables(scale),
        "settings": workload.all_settings,
        "samples": samples,
        "profiles": {},
    }
    with cluster.scratch_dir(options.directory) as folder:
        trial = KINDS[workload.kind](workload, scale, folder)
        with step(f"Preparing {workload.name}"):
            trial.prepare(sides.get("stock", sides[workload.flavors[0]]).bin)

        with step(f"Timing {workload.name}") as update:
            order = list(sides)
            for pair in range(max(options.pairs, options.max_pairs)):
                if pair >= options.pairs:
                    gain = speedups(result).get("patched")
                    if not gain or gain.verdict(workload.target) != "undecided":
                        break
                    order = [flavor for flavor in order if flavor in ("stock", "patched")]
                update(f"pair {pair + 1}")
                for flavor, sample in trial.run_round({f: sides[f].bin for f in order}):
                    samples[flavor].append(sample)
                    update(f"pair {pair + 1}, {flavor} done")
                order.reverse()
                yield result

        if options.perf:
            with step(f"Profiling {workload.name}"):
                for flavor, install in sides.items():
                    result["profiles"][flavor] = profile(trial, flavor, install, options.output)
            yield result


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
            for result in progress:
                results["workloads"][workload.name] = result
                draft = options.output / "results.new"
                draft.write_text(json.dumps(results, indent=1) + "\n")
                draft.replace(options.output / "results.json")
    return results
