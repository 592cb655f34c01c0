"""The kinds of trial, by their names in workloads and in results."""

from pgseries.bench.kinds.backup import OwnRestore
from pgseries.bench.kinds.checkpoint import Checkpoint
from pgseries.bench.kinds.goal import Goal
from pgseries.bench.kinds.interleaved import Interleaved
from pgseries.bench.kinds.lag import Lag
from pgseries.bench.kinds.latency import Latency, Tail
from pgseries.bench.kinds.outage import Outage
from pgseries.bench.kinds.query import Query
from pgseries.bench.kinds.recovery import Recovery
from pgseries.bench.kinds.restore import Restore
from pgseries.bench.kinds.service import Service
from pgseries.bench.kinds.standby import Standby
from pgseries.bench.kinds.statement import Statement
from pgseries.bench.kinds.throughput import Throughput
from pgseries.bench.kinds.trial import Trial

KINDS: dict[str, type[Trial]] = {
    "service": Service,
    "outage": Outage,
    "goal": Goal,
    "restore": Restore,
    "backup": OwnRestore,
    "recovery": Recovery,
    "interleaved": Interleaved,
    "standby": Standby,
    "lag": Lag,
    "statement": Statement,
    "query": Query,
    "checkpoint": Checkpoint,
    "latency": Latency,
    "tail": Tail,
    "throughput": Throughput,
}
