"""Timing crash recovery, and single statements."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from pgseries import cluster
from pgseries.bench.trial import Sample, Trial, perf_record, prewarm, private_mb, timed
from pgseries.ui import Failure


class Recovery(Trial):
    COLUMNS: ClassVar = {
        "seconds": "Replay (s)",
        "ready_seconds": "Ready (s)",
        "memory_mb": "Memory (MB)",
    }
    LEGEND = (
        "Ready is the time until the server accepts connections. Memory is the startup "
        "process's private memory."
    )

    def finish_master(self, server: cluster.Server) -> None:
        self.execute(server, self.workload.work)
        self.expected = server.sql(self.workload.check)
        server.sql("SELECT pg_switch_wal()")  # flushes the WAL; the server is then crashed

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        started = time.time()
        redo = server.wait_for(rf"\[(\d+)\] LOG:  redo starts at|{cluster.READY}")
        if not redo[1]:
            raise Failure(f"The work of {self.workload.path} writes no WAL to replay.")
        pid = int(redo[1])
        memory = private_mb(pid)
        # The cores of a virtual machine can differ in speed, so all runs get the same one.
        with suppress(ProcessLookupError):
            os.sched_setaffinity(pid, {max(os.sched_getaffinity(0))})

        with perf_record(pid, profile):
            pattern = r"redo done .* user: (\S+) s, system: (\S+) s, elapsed: (\S+) s"
            while not (done := server.find_in_log(pattern)):
                memory = max(memory, private_mb(pid))
                time.sleep(0.05)
        user, system, elapsed = map(float, done.groups())
        ready = float(server.wait_for(rf"(\S+) .*{cluster.READY}")[1])
        return {
            "seconds": max(elapsed, 0.01),  # the log has hundredths, and a ratio needs one
            "user": user,
            "system": system,
            "ready_seconds": round(ready - started, 3),
            "memory_mb": round(memory, 2),
        }


class Statement(Trial):
    COLUMNS: ClassVar = {"seconds": "Time (s)", "memory_mb": "Memory (MB)"}
    LEGEND = "Memory is the backend's private memory after the statement."

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        server.wait_for()
        prewarm(server)
        memory = r"SELECT substring(pg_read_file('/proc/self/status'), 'RssAnon:\s+(\d+)')"
        with perf_record(server.process.pid, profile):
            time.sleep(1 if profile else 0)  # perf follows only backends forked once it runs
            seconds, kilobytes = timed(server, self.workload.statement, memory)
        return {"seconds": seconds, "memory_mb": round(int(kilobytes) / 1024, 2)}
