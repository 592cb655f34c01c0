"""Timing the replay of crash recovery."""

from pathlib import Path
from typing import ClassVar

from pgseries.bench.backup.wal import position
from pgseries.bench.instruments.probes import drop_from_cache, perf_record, pin, private_mb
from pgseries.bench.kinds.trial import Sample, Trial
from pgseries.server import cluster
from pgseries.system import deadline

REDO_STARTS = r"(?m)^(\S+) \[(\d+)\] LOG:  redo starts at"
REDO_DONE = r"(?m)^(\S+) .*redo done .* user: (\S+) s, system: (\S+) s"
CLOCK_TICK = 0.001  # of the log's time stamps


def blocks_read(server: cluster.Server) -> Sample:
    """By the startup process, which reports its statistics as it exits."""
    if int(server.sql("SHOW server_version_num")) < 180000:  # it has no read_bytes
        return {}
    blocks = server.sql(
        "SELECT div(sum(read_bytes), current_setting('block_size')::int) FROM pg_stat_io"
        " WHERE backend_type = 'startup' AND object = 'relation'"
    )
    return {"reads": int(blocks)}


def wal_replayed(server: cluster.Server, seconds: float) -> Sample:
    """From the first record to the last, with whatever a switch of segments has skipped."""
    places = [server.find_in_log(rf"redo {word} at (\w+/\w+)") for word in ("starts", "done")]
    lsns = [position(place[1]) for place in places if place]
    megabytes = (lsns[-1] - lsns[0]) / 2**20 if lsns else 0.0
    speed = megabytes / max(seconds, CLOCK_TICK)
    return {"wal_mb": round(megabytes, 2), "mb_per_second": round(speed, 2)}


def watch_redo(servers: list[tuple[cluster.Server, int]]) -> list[float]:
    """Wait for replay to end, and return the peak memory of each server's startup process."""
    peaks = [private_mb(pid) for _, pid in servers]

    def done() -> bool:
        if all(server.find_in_log(REDO_DONE) for server, _ in servers):
            return True
        peaks[:] = map(max, peaks, (private_mb(pid) for _, pid in servers))
        return False

    first = servers[0][0]
    deadline.until(done, f"replay to end (log: {first.log})", first.patience, every=0.05)
    return [round(peak, 2) for peak in peaks]


class Recovery(Trial):
    COLUMNS: ClassVar = {
        "seconds": "Replay (s)",
        "ready_seconds": "Ready (s)",
        "wal_mb": "WAL (MB)",
        "mb_per_second": "Replay (MB/s)",
        "memory_mb": "Memory (MB)",
        "reads": "Blocks read",
    }
    LEGEND = (
        "Ready is the time until the server accepts connections. Memory is the startup "
        "process's private memory."
    )
    SHORTEST = 5 * CLOCK_TICK

    def finish_master(self, server: cluster.Server) -> None:
        self.write_wal(server)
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
            raise self.nothing_to_replay()
        pin(int(redo[2]))
        return int(redo[2])

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        pid = self.start_redo(server)
        with perf_record(pid, profile):
            (memory,) = watch_redo([(server, pid)])
        end, user, system = map(float, server.wait_for(REDO_DONE).groups())
        elapsed = end - float(server.wait_for(REDO_STARTS)[1])
        ready = float(server.wait_for(rf"(\S+) .*{cluster.READY}")[1])
        return {
            "seconds": max(round(elapsed, 3), CLOCK_TICK),
            "user": user,
            "system": system,
            "ready_seconds": round(ready - server.started, 3),
            "memory_mb": memory,
            **wal_replayed(server, elapsed),
            **blocks_read(server),
        }
