"""Timing the whole outage after a crash, from the start command to the first commit."""

from pathlib import Path
from typing import ClassVar

from pgseries.bench.kinds.recovery import REDO_DONE, REDO_STARTS, Recovery, blocks_read
from pgseries.bench.probes import drop_from_cache, perf_record
from pgseries.bench.trial import Sample, Trial
from pgseries.bench.workload import Value
from pgseries.server import cluster

POLL = 0.01
# A transactional message takes a transaction id and writes WAL, so its commit waits for the
# flush. Unlike a row, it changes nothing that a check could see.
FIRST_COMMIT = (
    "SET synchronous_commit = local",
    "SELECT pg_logical_emit_message(true, 'pgseries', 'first commit')",
    "SELECT extract(epoch FROM clock_timestamp())",
)


class Outage(Recovery):
    COLUMNS: ClassVar = {
        "seconds": "Outage (s)",
        "before_seconds": "Before redo (s)",
        "redo_seconds": "Redo (s)",
        "after_seconds": "After redo (s)",
        "reads": "Blocks read",
    }
    LEGEND = (
        "The outage lasts from the start command to the first synchronous commit, with fsync on "
        "and a cold cache. Each phase is a median of its own, so they need not add up."
    )
    SHORTEST = 5 * POLL
    PINNED = False

    def data_for_run(self, name: str) -> Path:
        data = Trial.data_for_run(self, name)
        drop_from_cache(data)
        return data

    def settings(self, flavor: str) -> dict[str, Value]:
        return super().settings(flavor) | {"fsync": "on"}

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        with perf_record(self.start_redo(server), profile):
            server.wait_for(every=POLL)
            committed = float(server.sql(*FIRST_COMMIT).split()[-1])
        begin, end = (float(server.wait_for(line)[1]) for line in (REDO_STARTS, REDO_DONE))
        return {
            "seconds": round(committed - server.started, 3),
            "before_seconds": round(begin - server.started, 3),
            "redo_seconds": round(end - begin, 3),
            "after_seconds": round(committed - end, 3),
            **blocks_read(server),
        }
