"""Timing the whole outage after a crash, from the start command to the first commit."""

import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import ClassVar

from pgseries.bench.instruments.pgbench import commits_by_second, log_options, read_log
from pgseries.bench.instruments.probes import perf_record, private_mb
from pgseries.bench.kinds.recovery import (
    REDO_DONE,
    REDO_STARTS,
    Recovery,
    blocks_read,
    wal_replayed,
)
from pgseries.bench.kinds.trial import Sample
from pgseries.server import cluster
from pgseries.system import deadline

POLL = 0.005
# The startup process's first line, however the server was stopped.
STARTUP = r"\[(\d+)\] LOG:  database system was "
NO_REDO = rf"(?m)^(\S+) .*(redo is not required|{cluster.READY})"
# A transactional message takes a transaction id and writes WAL, so its commit waits for the
# flush. Unlike a row, it changes nothing that a check could see.
FIRST_COMMIT = (
    "SET synchronous_commit = local",
    "SELECT pg_logical_emit_message(true, 'pgseries', 'first commit')",
    "SELECT extract(epoch FROM clock_timestamp())",
)
ESTIMATE = r"redo took \S+ s, and was estimated at (\S+) s"
# What each side has learned of its speed in its latest recovery, on whichever workload
LEARNED: dict[str, bytes] = {}


def watch_startup(server: cluster.Server, pid: int) -> float:
    """Wait for the server to open, and return the peak memory of its startup process.

    The kernel answers from counters, without stopping the process or walking its pages.
    """
    peak = 0.0

    def is_open() -> bool:
        nonlocal peak
        peak = max(peak, private_mb(pid))
        return bool(server.find_in_log(cluster.READY))

    deadline.until(is_open, f"the server to open (log: {server.log})", server.patience, POLL)
    return round(peak, 2)


def redo_times(server: cluster.Server) -> tuple[float, float]:
    """When an open server's redo began and ended; without redo, both are when that was known."""
    lines = (REDO_STARTS, REDO_DONE) if server.find_in_log(REDO_STARTS) else (NO_REDO, NO_REDO)
    begin, end = (float(server.wait_for(line)[1]) for line in lines)
    return begin, end


@dataclass
class Outage(Recovery):
    span: int = 0  # if not 0, clients work until this many seconds after the start command

    COLUMNS: ClassVar = {
        "seconds": "Outage (s)",
        "before_seconds": "Before redo (s)",
        "redo_seconds": "Redo (s)",
        "after_seconds": "After redo (s)",
        "wal_mb": "WAL (MB)",
        "mb_per_second": "Redo (MB/s)",
        "memory_mb": "Memory (MB)",
        "reads": "Blocks read",
    }
    LEGEND = (
        "The outage lasts from the start command to the first synchronous commit, with fsync on "
        "and a cold cache. Each phase is a median of its own, so they need not add up."
    )
    SHORTEST = 5 * POLL
    DURABLE = True

    def finish_master(self, server: cluster.Server) -> None:
        super().finish_master(server)
        if self.workload.stop == "idle":
            server.sql("CHECKPOINT")
        elif self.workload.stop == "clean":
            server.shut_down()

    def fill_copy(self, data: Path) -> None:
        cluster.copy(self.master, data)

    def data_for_run(self, name: str) -> Path:
        self.fill_copy(data := self.folder / name)
        self.make_cold(data)
        return data

    def teach(self, flavor: str, data: Path) -> None:
        """A server keeps what it has learned, but each run has a new copy."""
        if LEARNED.get(flavor) and (path := data / cluster.SPEED_FILE).parent.is_dir():
            path.write_bytes(LEARNED[flavor])
            shutil.chown(path, data.owner())

    def run_on(self, flavor: str, bin_dir: Path, data: Path, profile: Path | None) -> Sample:
        self.teach(flavor, data)
        sample = super().run_on(flavor, bin_dir, data, profile)
        if flavor not in LEARNED:  # so it went by the default
            sample.pop("estimate_seconds", None)
        with suppress(FileNotFoundError):
            LEARNED[flavor] = (data / cluster.SPEED_FILE).read_bytes()
        return sample

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        startup = int(server.wait_for(STARTUP, every=POLL)[1])
        with perf_record(startup, profile):
            memory = watch_startup(server, startup)
            committed = float(server.sql(*FIRST_COMMIT).split()[-1])
        commits = self.serve(server) if self.span else {}
        begin, end = redo_times(server)
        estimate = server.find_in_log(ESTIMATE)
        return {
            "seconds": round(committed - server.started, 3),
            "before_seconds": round(begin - server.started, 3),
            "redo_seconds": round(end - begin, 3),
            "after_seconds": round(committed - end, 3),
            "memory_mb": memory,
            **({"estimate_seconds": float(estimate[1])} if estimate else {}),
            **wal_replayed(server, end - begin),
            **blocks_read(server),
            **commits,
        }

    def serve(self, server: cluster.Server) -> Sample:
        """Run the clients for what is left of the span, and count the commits within it."""
        if (left := ceil(server.started + self.span - time.time())) > 0:
            options = [f"--time={left}", *log_options(server.private_dir)]
            self.execute(server, [self.workload.clients], *options)
        counts = commits_by_second(read_log(server.private_dir), server.started, self.span)
        return {"commits": sum(counts), "commits_by_second": counts}

    def verify(self, flavor: str, server: cluster.Server) -> None:
        """A check before the clients would warm their cache, and after them the rows differ."""
        if not self.span:
            super().verify(flavor, server)
