"""Watching a streaming standby's lag under a steady load."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path
from statistics import linear_regression, mean
from typing import ClassVar

from pgseries.bench.instruments import pacer
from pgseries.bench.kinds.standby import POINTS, Standby
from pgseries.bench.kinds.trial import Sample
from pgseries.bench.workloads.workload import Value
from pgseries.server import cluster

FLAT = 20  # the most milliseconds by which a lag that counts as flat grows in a second


@dataclass
class Lag(Standby):
    """The work's WAL is made beforehand, and reaches the standby over the variable `seconds`."""

    COLUMNS: ClassVar = {
        "seconds": "Mean lag (s)",
        "last_seconds": "Last lag (s)",
        "slope": "Slope (ms/s)",
        "mb_per_second": "WAL (MB/s)",
    }
    LEGEND = (
        "Lag is the age of the oldest WAL that the standby has not replayed, with fsync on. The "
        "WAL is made beforehand and streamed at a steady rate. Last lag is the time from the end "
        "of the load until all is replayed, and slope is how fast the lag grows during the load."
    )
    SHORTEST = 0.0001
    DURABLE = True

    def settings(self, flavor: str) -> dict[str, Value]:
        # The start is not timed, and this shortens it where each fsync is delayed.
        return {"recovery_init_sync_method": "syncfs", **super().settings(flavor)}

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        seconds = float(str(self.workload.variables(self.scale)["seconds"]))
        with self.primary() as primary:
            end = int(primary.sql(f"SELECT '{self.end}'::pg_lsn - '0/0'"))
            pace = pacer.Pacer(end - self.wal_bytes, end, seconds)
            with pace.relay(primary.private_dir):
                _, polls = self.follow(server, primary, profile, pacer.PORT)

        lag = [(at - pace.started, max(at - pace.due(end - int(left)), 0)) for at, left in polls]
        lag = [(at, behind) for at, behind in lag if at >= 0]
        # A machine that stalls may leave too few polls within the load.
        times, lags = zip(*[(0, 0), *([p for p in lag if p[0] <= seconds] or lag)], strict=True)
        curve = [[round(at, 3), round(behind, 4)] for at, behind in lag]
        return {
            "seconds": max(round(mean(lags), 4), self.SHORTEST),
            "last_seconds": round(lag[-1][1], 3),
            "slope": round(1000 * linear_regression(times, lags).slope, 1),
            "mb_per_second": round(self.wal_bytes / 2**20 / seconds, 2),
            "lag": [*curve[: -1 : ceil(len(curve) / POINTS)], curve[-1]],
        }
