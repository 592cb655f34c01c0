"""The machine that a benchmark runs on, and what it cannot do."""

import os
import platform
import re
from pathlib import Path

from pgseries.bench.results import Results
from pgseries.bench.workload import Workload
from pgseries.system import shell


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def filesystem(directory: Path) -> str:
    return shell.output(["df", "--output=fstype", directory], timeout=shell.QUICK).split()[-1]


def is_in_memory(directory: Path) -> bool:
    return filesystem(directory) in ("tmpfs", "ramfs", "devtmpfs")


def obstacle(workload: Workload, directory: Path | None) -> str:
    """Why this machine cannot run a workload, in that directory if one is named."""
    if workload.pool_bytes > memory_bytes():
        return (
            f"it needs {workload.pool_bytes / 2**30:.1f} GB of shared_buffers, and this machine "
            f"has {memory_bytes() / 2**30:.1f} GB of memory"
        )
    if workload.cold and directory and is_in_memory(directory):
        return f"it needs a cold cache, and {directory} is in memory; name a disk with --dir"
    return ""


def doubts(workloads: list[Workload], directory: Path) -> list[str]:
    """Reasons to think that figures from this directory will mislead."""
    names = [workload.name for workload in workloads if workload.kind == "outage"]
    if not (names and is_in_memory(directory)):
        return []
    return [
        f"{directory} IS IN MEMORY, where fsync is free and no cache is cold, so the times of "
        f"{', '.join(names)} are not those of a real outage. Name a disk with --dir."
    ]


def describe(directory: Path, throttle: str) -> Results:
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "avx2": "avx2" in cpu.split(),
        "memory_gb": round(memory_bytes() / 2**30),
        "kernel": platform.release(),
        "filesystem": f"{filesystem(directory)} {throttle}".strip(),
    }
