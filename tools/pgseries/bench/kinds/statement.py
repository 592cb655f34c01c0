"""Timing one statement."""

from pathlib import Path
from typing import ClassVar

from pgseries.bench.instruments.probes import perf_backends, prewarm, timed
from pgseries.bench.kinds.trial import Sample, Trial
from pgseries.server import cluster


class Statement(Trial):
    COLUMNS: ClassVar = {"seconds": "Time (s)", "memory_mb": "Memory (MB)"}
    LEGEND = "Memory is the backend's private memory after the statement."

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        server.wait_for()
        prewarm(server)
        memory = r"SELECT substring(pg_read_file('/proc/self/status'), 'RssAnon:\s+(\d+)')"
        with perf_backends(server, profile):
            seconds, kilobytes = timed(server, self.workload.statement, memory)
        return {"seconds": seconds, "memory_mb": round(int(kilobytes) / 1024, 2)}
