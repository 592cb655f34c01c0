"""The machine that a benchmark runs on, and what it cannot do."""

import os
import platform
import re
import time
from math import ceil
from pathlib import Path

from pgseries.bench.reports.results import Results
from pgseries.bench.workloads.workload import Workload
from pgseries.system import shell
from pgseries.system.ui import Failure

MEMINFO = Path("/proc/meminfo")
STAT = Path("/proc/stat")


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def free_huge_pages() -> tuple[int, int]:
    """How many huge pages a new server can have, and the bytes of one."""
    info = dict(re.findall(r"(Huge\w+): +(\d+)", MEMINFO.read_text()))
    free = int(info.get("HugePages_Free", 0)) - int(info.get("HugePages_Rsvd", 0))
    return free, int(info.get("Hugepagesize", 2048)) * 1024


def require_huge_pages(side: str, pool_bytes: int) -> None:
    free, size = free_huge_pages()
    needed = ceil((pool_bytes * 1.05 + 2**26) / size)  # with the rest of shared memory
    if free < needed:
        raise Failure(
            f"The side {side} needs about {needed} free huge pages of {size // 1024} kB, and this "
            f"machine has {free}. As root, raise vm.nr_hugepages by {needed - free} with sysctl, "
            "and lower it again afterwards."
        )


def foreign_load() -> int:
    """How many other processes want a core or wait for I/O, if that is half the cores or more.

    It must be so for half a second. The load average would still count our own last run.
    """
    counts = []
    for _ in range(10):
        numbers = re.findall(r"procs_(?:running|blocked) (\d+)", STAT.read_text())
        counts.append(sum(map(int, numbers)) - 1)
        if counts[-1] < (os.cpu_count() or 1) / 2:
            return 0
        time.sleep(0.05)
    return min(counts)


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
    names = [workload.name for workload in workloads if workload.is_outage]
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
