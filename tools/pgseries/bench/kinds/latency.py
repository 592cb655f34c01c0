"""The latency that pgbench's clients feel while checkpoints run."""

from pathlib import Path
from typing import ClassVar

from pgseries.bench.instruments.pgbench import LATE_MS, log_options, read_log, summarize
from pgseries.bench.instruments.probes import (
    checkpointer_pid,
    drop_from_cache,
    perf_record,
    prewarm,
)
from pgseries.bench.kinds.trial import Sample, Trial
from pgseries.server import cluster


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
        prewarm(server)
        with perf_record(checkpointer_pid(server), profile):
            self.execute(server, self.workload.work, *log_options(server.private_dir))
        return summarize(list(read_log(server.private_dir)), server.log.read_text(errors="replace"))
