"""Timing crash recovery, and single statements."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from pgseries.bench.trial import (
    Sample,
    Trial,
    drop_from_cache,
    perf_backends,
    perf_record,
    pin,
    prewarm,
    private_mb,
    timed,
)
from pgseries.server import cluster
from pgseries.system.ui import Failure

REDO_STARTS = r"(?m)^(\S+) \[(\d+)\] LOG:  redo starts at"
REDO_DONE = r"(?m)^(\S+) .*redo done .* user: (\S+) s, system: (\S+) s"
# The resolutions of the log's time stamps and of its CPU times; a ratio cannot be taken of less.
CLOCK_TICK, CPU_TICK = 0.001, 0.01


def blocks_read(server: cluster.Server) -> Sample:
    """By the startup process, which reports its statistics as it exits."""
    if int(server.sql("SHOW server_version_num")) < 180000:  # it has no read_bytes
        return {}
    blocks = server.sql(
        "SELECT div(sum(read_bytes), current_setting('block_size')::int) FROM pg_stat_io"
        " WHERE backend_type = 'startup' AND object = 'relation'"
    )
    return {"reads": int(blocks)}


class Recovery(Trial):
    COLUMNS: ClassVar = {
        "seconds": "Replay (s)",
        "ready_seconds": "Ready (s)",
        "memory_mb": "Memory (MB)",
        "reads": "Blocks read",
    }
    LEGEND = (
        "Ready is the time until the server accepts connections. Memory is the startup "
        "process's private memory."
    )

    def finish_master(self, server: cluster.Server) -> None:
        self.execute(server, self.workload.work)
        self.expected = server.sql(self.workload.check)
        server.sql("SELECT pg_switch_wal()")  # flushes the WAL; the server is then crashed

    def data_for_run(self, name: str) -> Path:
        data = super().data_for_run(name)
        if self.workload.cold:
            drop_from_cache(data)
        return data

    def start_redo(self, server: cluster.Server) -> int:
        """Wait for replay to start, and return the startup process's id."""
        redo = server.wait_for(f"{REDO_STARTS}|{cluster.READY}")
        if not redo[2]:
            raise Failure(f"The work of {self.workload.path} writes no WAL to replay.")
        pin(int(redo[2]))
        return int(redo[2])

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        started = time.time()
        pid = self.start_redo(server)
        memory = private_mb(pid)
        with perf_record(pid, profile):
            while not (done := server.find_in_log(REDO_DONE)):
                memory = max(memory, private_mb(pid))
                time.sleep(0.05)
        end, user, system = map(float, done.groups())
        elapsed = end - float(server.wait_for(REDO_STARTS)[1])
        ready = float(server.wait_for(rf"(\S+) .*{cluster.READY}")[1])
        return {
            "seconds": max(round(elapsed, 3), CLOCK_TICK),
            "user": user,
            "system": system,
            "ready_seconds": round(ready - started, 3),
            "memory_mb": round(memory, 2),
            **blocks_read(server),
        }


class Interleaved(Recovery):
    """All sides replay at once on one core, so a busy host slows them all alike."""

    COLUMNS: ClassVar = {
        "seconds": "Replay CPU (s)",
        "memory_mb": "Memory (MB)",
        "reads": "Blocks read",
    }
    LEGEND = "The sides took turns on one core. Their CPU time leaves out any wait for storage."

    def run_round(self, sides: dict[str, Path]) -> Iterator[tuple[str, Sample]]:
        names = {flavor: flavor.replace("/", "-") for flavor in sides}
        data = {flavor: self.data_for_run(names[flavor]) for flavor in sides}
        with ExitStack() as stack:
            servers = {
                flavor: stack.enter_context(
                    cluster.start(
                        bin_dir,
                        data[flavor],
                        self.settings(flavor) | {"fsync": "off"},  # so that they start together
                        self.log.with_suffix(f".{names[flavor]}.log"),
                    )
                )
                for flavor, bin_dir in sides.items()
            }
            pids = {flavor: self.start_redo(server) for flavor, server in servers.items()}
            memory = dict.fromkeys(sides, 0.0)
            while not all(server.find_in_log(REDO_DONE) for server in servers.values()):
                memory = {flavor: max(memory[flavor], private_mb(pids[flavor])) for flavor in sides}
                time.sleep(0.05)

            for flavor, server in servers.items():
                _, user, system = map(float, server.wait_for(REDO_DONE).groups())
                server.wait_for()
                sample = {
                    "seconds": max(round(user + system, 2), CPU_TICK),
                    "memory_mb": round(memory[flavor], 2),
                    **blocks_read(server),
                }
                self.verify(flavor, server)
                yield flavor, sample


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
