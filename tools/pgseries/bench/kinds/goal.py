"""Crashing a busy server at a random moment, and timing the redo that it had let build up."""

import random
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pgseries.bench.instruments.probes import device_writes
from pgseries.bench.kinds.latency import written_since
from pgseries.bench.kinds.outage import LEARNED, Outage
from pgseries.bench.kinds.trial import Sample, Trial
from pgseries.server import cluster

POSITION = "SELECT pg_current_wal_insert_lsn() - '0/0'"


@dataclass
class Goal(Outage):
    """Unlike in an outage, each side writes the WAL itself, with its own checkpoints."""

    COLUMNS: ClassVar = {
        "redo_seconds": "Redo (s)",
        "tps": "tps",
        "wal_kb": "WAL (kB each)",
        "written_kb": "Written (kB each)",
    }
    LEGEND = (
        "The clients work for between half and all of the variable seconds. Then the server is "
        "killed, and recovers from a cold cache. WAL and writes are for each transaction."
    )

    @staticmethod
    def cost(sample: Sample) -> float:
        return float(sample["redo_seconds"])

    def finish_master(self, server: cluster.Server) -> None:
        Trial.finish_master(self, server)

    def work_and_crash(self, flavor: str, bin_dir: Path, data: Path, seconds: float) -> Sample:
        self.teach(flavor, data)
        with self.start(bin_dir, data, self.settings(flavor), ".before") as server:
            server.wait_for()
            begin, writes = int(server.sql(POSITION)), device_writes(data)
            with self.running(server, "clients") as clients:
                time.sleep(seconds)
            wal = int(server.sql(POSITION)) - begin
            server.crash()
        done = max(int(re.findall(r"actually processed: (\d+)", clients.output)[0]), 1)
        costs = {"tps": round(done / seconds, 1), "wal_kb": round(wal / 1024 / done, 2)}
        return costs | written_since(writes, data, done)

    def crash_after(self, flavor: str, bin_dir: Path, share: float) -> Sample:
        seconds = share * float(self.workload.variables(self.scale)["seconds"])
        self.fill_copy(data := self.folder / "copy")
        costs = self.work_and_crash(flavor, bin_dir, data, seconds)
        self.make_cold(data)
        return self.run_on(flavor, bin_dir, data, None) | costs

    def run_round(self, sides: dict[str, Path]) -> Iterator[tuple[str, Sample]]:
        share = random.uniform(0.5, 1)
        for flavor, bin_dir in sides.items():
            if flavor not in LEARNED:  # one recovery on this storage comes first
                self.crash_after(flavor, bin_dir, 0.25)
                LEARNED.setdefault(flavor, b"")
            self.failed = 0
            yield flavor, self.crash_after(flavor, bin_dir, share)
