"""The latency that pgbench's clients feel while checkpoints run."""

from pathlib import Path
from typing import ClassVar

from pgseries.bench.instruments.pgbench import LATE_MS, log_options, read_log, summarize
from pgseries.bench.instruments.probes import (
    checkpointer_pid,
    device_writes,
    drop_from_cache,
    perf_record,
    prewarm,
)
from pgseries.bench.kinds.trial import Sample, Trial
from pgseries.server import cluster

WAL_FILES = (
    "SELECT sum(writes) FROM pg_stat_io"
    " WHERE backend_type = 'client backend' AND object = 'wal' AND context = 'init'"
)


def written_since(before: tuple[int, int] | None, folder: Path, transactions: int) -> Sample:
    """The kilobytes that the device has taken for each transaction."""
    if before and (after := device_writes(folder)):
        return {"written_kb": round((after[1] - before[1]) / 1024 / transactions, 2)}
    return {}


class Latency(Trial):
    COLUMNS: ClassVar = {
        "p99": "p99 (ms)",
        "p50": "p50 (ms)",
        "p999": "p99.9 (ms)",
        "late": "Late (%)",
        "skipped": "Skipped (%)",
        "failed": "Failed",
        "tps": "tps",
        "sync_seconds": "Longest sync phase (s)",
        "wal_files": "WAL files by clients",
        "written_kb": "Written (kB each)",
    }
    LEGEND = (
        f"Latency counts from a transaction's scheduled start, and late is over {LATE_MS} ms. "
        "pgbench skips transactions only under --latency-limit; they are in no percentile."
    )
    SHORTEST = 0  # a percentile is of many transactions

    @staticmethod
    def cost(sample: Sample) -> float:
        return float(sample["p99"])

    def data_for_run(self, name: str) -> Path:
        data = super().data_for_run(name)
        drop_from_cache(data)
        return data

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        server.wait_for()
        if not self.workload.staged:  # whose tables may be far larger than the pool
            prewarm(server)
        counts_files = int(server.sql("SHOW server_version_num")) >= 180000
        files = server.sql(WAL_FILES) if counts_files else ""
        writes = device_writes(self.folder)
        with perf_record(checkpointer_pid(server), profile):
            self.execute(server, self.workload.work, *log_options(server.private_dir))
        transactions = list(read_log(server.private_dir))
        sample = summarize(transactions, server.log.read_text(errors="replace"))
        if files:
            sample["wal_files"] = int(server.sql(WAL_FILES)) - int(files)
        return sample | written_since(writes, self.folder, len(transactions))


class Tail(Latency):
    """The same, compared by the slowest transaction in a thousand."""

    COLUMNS: ClassVar = {"p999": "p99.9 (ms)"} | Latency.COLUMNS

    @staticmethod
    def cost(sample: Sample) -> float:
        return float(sample["p999"])
