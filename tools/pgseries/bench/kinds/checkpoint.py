"""Timing one checkpoint of a known set of dirty pages."""

import os
import re
from pathlib import Path
from typing import ClassVar

from pgseries.bench.trial import (
    Sample,
    Trial,
    drop_from_cache,
    perf_record,
    prewarm,
    private_mb,
    timed,
)
from pgseries.server import cluster
from pgseries.system import shell


def checkpointer_pid(server: cluster.Server) -> int:
    return int(server.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"))


def write_calls(pid: int) -> int:
    return int(re.findall(r"syscw: (\d+)", Path(f"/proc/{pid}/io").read_text())[0])


def device_writes(folder: Path) -> int:
    """The write requests that the folder's block device has served; 0 if it has none."""
    device = folder.stat().st_dev
    stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(stat.read_text().split()[4]) if stat.exists() else 0


class Checkpoint(Trial):
    """The runs take turns on one data directory, as a copy would cost more than a run."""

    COLUMNS: ClassVar = {
        "seconds": "Time (s)",
        "write_calls": "Write calls",
        "device_writes": "Device writes",
        "memory_mb": "Memory (MB)",
        "shared_mb": "Shared (MB)",
    }
    LEGEND = (
        "The kernel counts the checkpointer's write calls and the device's write requests. "
        "Memory is the checkpointer's private memory, and Shared the server's shared memory."
    )

    def prepare(self, bin_dir: Path) -> None:
        super().prepare(bin_dir)
        drop_from_cache(self.master)

    def data_for_run(self, name: str) -> Path:
        return self.master

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        server.wait_for()
        prewarm(server)
        self.execute(server, self.workload.work)
        self.expected = server.sql(self.workload.check)
        if not self.workload.unsynced:
            shell.output(["sync", "--file-system", self.master])

        pid = checkpointer_pid(server)
        calls, requests = write_calls(pid), device_writes(self.master)
        shared = "SELECT sum(allocated_size) FROM pg_shmem_allocations"
        with perf_record(pid, profile):
            seconds, shared_bytes = timed(server, "CHECKPOINT", shared)
        return {
            "seconds": seconds,
            "write_calls": write_calls(pid) - calls,
            "device_writes": device_writes(self.master) - requests,
            "memory_mb": round(private_mb(pid), 2),
            "shared_mb": round(int(shared_bytes) / 2**20, 2),
        }

    def result(self, server: cluster.Server) -> str:
        """After a crash, the rows are there only if the checkpoint wrote them."""
        server.crash()
        with cluster.start(server.bin_dir, self.master, {"fsync": "off"}, self.log) as recovered:
            recovered.wait_for()
            found = recovered.sql(self.workload.check)
            recovered.shut_down()
        return found
