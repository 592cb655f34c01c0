"""Timing a streaming standby as it catches up on a backlog."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import ClassVar

from pgseries.bench.instruments.probes import perf_record, pin, prewarm, private_mb
from pgseries.bench.kinds.recovery import REDO_STARTS
from pgseries.bench.kinds.trial import Sample, Trial
from pgseries.bench.workloads.workload import Value
from pgseries.server import cluster
from pgseries.system import deadline, shell

POINTS = 50  # of a run's curve that are saved

# Each poll is a statement of its own, as a long-lived snapshot would hold up replay.
CATCH_UP = r"""
ALTER SYSTEM SET primary_conninfo = 'host={primary} port={port} user=postgres';
SELECT extract(epoch FROM now()), '{end}' - pg_last_wal_replay_lsn() FROM pg_reload_conf();
SELECT extract(epoch FROM now()), lag
FROM pg_wal_lsn_diff('{end}', pg_last_wal_replay_lsn()) lag WHERE lag > 0
\watch interval=0.01 min_rows=1
SELECT extract(epoch FROM now()), 0;
"""


def spare_cores(pid: int) -> None:
    """Keep a process and its future children off the core that replays, if there is another."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(pid, cores - {max(cores)} or cores)


@dataclass
class Standby(Trial):
    """The master is the primary, and each run's standby a copy of a backup from before the work."""

    primary_bin: Path = Path()
    end: str = ""  # of the work's WAL
    wal_bytes: int = 0

    COLUMNS: ClassVar = {
        "seconds": "Catch-up (s)",
        "mb_per_second": "WAL (MB/s)",
        "read_tps": "Reads (tps)",
        "memory_mb": "Memory (MB)",
    }
    LEGEND = (
        "Catch-up lasts from when the standby is told to connect until it has replayed the "
        "backlog. Memory is the startup process's private memory at the end."
    )
    SHORTEST = 0.05  # five polls

    def finish_master(self, server: cluster.Server) -> None:
        server.sql("SELECT pg_create_physical_replication_slot('keeps_the_backlog', true)")
        server.run("pg_basebackup", "--checkpoint=fast", "--no-sync", "-D", self.folder / "backup")
        (self.folder / "backup" / "standby.signal").touch()
        begin = server.sql("SELECT pg_current_wal_insert_lsn()")
        self.write_wal(server)
        self.end = server.sql("SELECT pg_logical_emit_message(false, 'pgseries', 'end')")
        self.wal_bytes = int(server.sql(f"SELECT '{self.end}'::pg_lsn - '{begin}'"))
        self.primary_bin = server.bin_dir
        super().finish_master(server)

    def data_for_run(self, name: str) -> Path:
        cluster.copy(self.folder / "backup", self.folder / name)
        return self.folder / name

    def settings(self, flavor: str) -> dict[str, Value]:
        # Connect at once when told to, and wait for readers instead of cancelling them.
        own = {"wal_retrieve_retry_interval": "5ms", "max_standby_streaming_delay": "-1"}
        return {**own, **super().settings(flavor), "hot_standby": "on"}

    @contextmanager
    def readers(self, server: cluster.Server, sample: Sample) -> Iterator[None]:
        """Run the workload's pgbench during the block, and then add its rate to the sample."""
        sample["read_tps"] = 0
        if not self.workload.readers:
            yield
            return
        with self.running(server, "readers") as readers:
            spare_cores(readers.process.pid)
            busy = "SELECT FROM pg_stat_activity WHERE application_name = 'pgbench' AND query > ''"
            deadline.until(
                lambda: not readers.alive() or server.sql(f"SELECT EXISTS ({busy})") == "t",
                f"the readers of {self.workload.path} to start",
                shell.QUICK,
            )
            yield
        sample["read_tps"] = int(re.findall(r"tps = (\d+)", readers.output)[0])

    @contextmanager
    def primary(self) -> Iterator[cluster.Server]:
        settings = {"autovacuum": "off", "fsync": "off", "wal_sender_timeout": 0}
        with self.start(self.primary_bin, self.master, settings, ".primary") as primary:
            primary.wait_for()
            primary.sql("CHECKPOINT")  # ends the one that may follow its recovery from the last run
            yield primary

    def follow(
        self, server: cluster.Server, primary: cluster.Server, profile: Path | None, port: int
    ) -> tuple[Sample, list[list[float]]]:
        """Stream all of the work. Each poll is a time, and the bytes that were left to replay."""
        sample: Sample = {}
        server.wait_for("ready to accept read-only connections")
        startup = int(server.wait_for(REDO_STARTS)[2])
        pin(startup)
        spare_cores(primary.process.pid)
        spare_cores(server.process.pid)
        prewarm(server)
        script = server.private_dir / "catch-up.sql"
        script.write_text(CATCH_UP.format(primary=primary.private_dir, port=port, end=self.end))
        with self.readers(server, sample), perf_record(startup, profile):
            output = server.run(*cluster.PSQL, "--file", script)
        sample["memory_mb"] = round(private_mb(startup), 2)
        return sample, [[float(x) for x in line.split("|")] for line in output.split()]

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        with self.primary() as primary:
            sample, polls = self.follow(server, primary, profile, cluster.PORT)
        lag = [[round(time - polls[0][0], 3), round(left / 2**20, 2)] for time, left in polls]
        return sample | {
            "seconds": lag[-1][0],
            "mb_per_second": round(lag[0][1] / lag[-1][0], 1),
            "lag": [*lag[: -1 : ceil(len(lag) / POINTS)], lag[-1]],
        }
