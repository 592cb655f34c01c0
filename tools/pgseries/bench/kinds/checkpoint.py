"""Timing one checkpoint of a known set of dirty pages."""

import re
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from pgseries.bench.instruments import probes
from pgseries.bench.kinds.trial import Sample, Trial
from pgseries.server import cluster


def write_counts(pid: int, folder: Path) -> dict[str, int]:
    """The process's write calls, and the device's writes. A count is missing if none is kept."""
    counts = {}
    with suppress(OSError):
        text = Path(f"/proc/{pid}/io").read_text()
        counts["write_calls"] = int(re.findall(r"syscw: (\d+)", text)[0])
    if writes := probes.device_writes(folder):
        counts |= {"device_writes": writes[0], "device_mb": writes[1] // 2**20}
    return counts


class Checkpoint(Trial):
    """The runs take turns on one data directory, as a copy would cost more than a run."""

    COLUMNS: ClassVar = {
        "seconds": "Time (s)",
        "write_calls": "Write calls",
        "device_writes": "Device writes",
        "device_mb": "Written (MB)",
        "memory_mb": "Memory (MB)",
        "shared_mb": "Shared (MB)",
    }
    LEGEND = (
        "The kernel counts the checkpointer's write calls and the device's write requests. "
        "Memory is the checkpointer's private memory, and Shared the server's shared memory."
    )

    def prepare(self, bin_dir: Path) -> None:
        super().prepare(bin_dir)
        probes.drop_from_cache(self.master)

    def data_for_run(self, name: str) -> Path:
        return self.master

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        server.wait_for()
        probes.prewarm(server)
        self.execute(server, self.workload.work)
        self.expected = server.sql(self.workload.check)
        if not self.workload.unsynced:
            cluster.sync(self.master)

        pid = probes.checkpointer_pid(server)
        before = write_counts(pid, self.master)
        shared = "SELECT sum(allocated_size) FROM pg_shmem_allocations"
        with probes.perf_record(pid, profile):
            seconds, shared_bytes = probes.timed(server, "CHECKPOINT", shared)
        after = write_counts(pid, self.master)
        return {
            "seconds": seconds,
            **{key: after[key] - before[key] for key in before},
            "unknown": sorted({"write_calls", "device_writes", "device_mb"} - before.keys()),
            "memory_mb": round(probes.private_mb(pid), 2),
            "shared_mb": round(int(shared_bytes) / 2**20, 2),
        }

    def result(self, server: cluster.Server) -> str:
        """After a crash, the rows are there only if the checkpoint wrote them."""
        server.crash()
        with self.start(server.bin_dir, self.master, {"fsync": "off"}) as recovered:
            recovered.wait_for()
            found = recovered.sql(self.workload.check)
            recovered.shut_down()
        return found
