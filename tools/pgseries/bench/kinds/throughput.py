"""The transactions a second that pgbench's clients get done."""

from typing import ClassVar

from pgseries.bench.kinds.latency import Latency
from pgseries.bench.kinds.trial import Sample


class Throughput(Latency):
    COLUMNS: ClassVar = {
        "tps": "Mean tps",
        "tps_deviation": "Deviation",
        "tps_q1": "Q1",
        "tps_median": "Median",
        "tps_q3": "Q3",
        "stalled": "Stalled (%)",
        "failed": "Failed",
        "p99": "p99 (ms)",
        "written_kb": "Written (kB each)",
    }
    LEGEND = "The figures describe the tps of single seconds; a stalled one has under 10."

    @staticmethod
    def cost(sample: Sample) -> float:
        return 1 / float(sample["tps"])
