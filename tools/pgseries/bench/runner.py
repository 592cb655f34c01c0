"""Running workloads in alternating rounds, and saving the results."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pgseries import cluster, shell
from pgseries.bench import stats
from pgseries.bench.measure import Sample, Trial
from pgseries.bench.workload import Workload
from pgseries.build import Install
from pgseries.ui import step

FORMAT = 1
Results = dict[str, Any]


@dataclass(frozen=True)
class Options:
    scale: float | None  # none for each workload's published size
    pairs: int
    max_pairs: int
    directory: Path
    output: Path
    perf: bool = False


def describe_machine(directory: Path) -> Results:
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "avx2": "avx2" in cpu.split(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "kernel": platform.release(),
        "filesystem": shell.output(["df", "--output=fstype", directory]).split()[-1],
    }


def undecided(samples: dict[str, list[Sample]], target: float) -> bool:
    if not {"stock", "patched"} <= samples.keys():
        return False
    stock, patched = ([s["seconds"] for s in samples[name]] for name in ("stock", "patched"))
    return stats.speedup(stock, patched).verdict(target) == "undecided"


def profile(trial: Trial, flavor: str, install: Install, output: Path) -> list[tuple[float, str]]:
    """Profile one more run, which is not among the timed ones."""
    data = output / f"{trial.workload.name}-{flavor}.perf"
    trial.run(flavor, install.bin, data)
    report = shell.output(["perf", "report", "--stdio", "--sort=symbol", "-i", data])
    rows = re.findall(r"^ *([\d.]+)% +\[.\] (\S+)", report, re.MULTILINE)
    return [(float(share), symbol) for share, symbol in rows[:25]]


def run_workload(workload: Workload, installs: dict[str, Install], options: Options) -> Results:
    scale = options.scale or workload.full_scale
    samples: dict[str, list[Sample]] = {flavor: [] for flavor in installs}
    profiles = {}
    with cluster.scratch_dir(options.directory) as folder:
        trial = Trial(workload, scale, folder)
        with step(f"Preparing {workload.name}"):
            trial.prepare(installs.get("stock", next(iter(installs.values()))).bin)

        with step(f"Timing {workload.name}") as update:
            order = list(installs)
            for pair in range(max(options.pairs, options.max_pairs)):
                if pair >= options.pairs:
                    if not undecided(samples, workload.target):
                        break
                    order = [flavor for flavor in order if flavor in ("stock", "patched")]
                for flavor in order:
                    update(f"pair {pair + 1}, {flavor}")
                    samples[flavor].append(trial.run(flavor, installs[flavor].bin))
                order.reverse()

        if options.perf:
            with step(f"Profiling {workload.name}"):
                profiles = {f: profile(trial, f, i, options.output) for f, i in installs.items()}

    return {
        "description": workload.description,
        "kind": workload.kind,
        "target": workload.target,
        "scale": scale,
        "variables": workload.variables(scale),
        "settings": workload.all_settings,
        "check": trial.expected,
        "samples": samples,
        "profiles": profiles,
    }


def run(workloads: list[Workload], installs: dict[str, Install], options: Options) -> Results:
    """Results are saved after each workload, so an interrupted run keeps the finished ones."""
    results: Results = {
        "format": FORMAT,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": describe_machine(options.directory),
        "flavors": {
            name: {key: value for key, value in asdict(install).items() if key != "bin"}
            for name, install in installs.items()
        },
        "workloads": {},
    }
    for workload in workloads:
        results["workloads"][workload.name] = run_workload(workload, installs, options)
        draft = options.output / "results.new"
        draft.write_text(json.dumps(results, indent=1) + "\n")
        draft.replace(options.output / "results.json")
    return results
