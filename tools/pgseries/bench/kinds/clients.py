"""What pgbench's clients feel while checkpoints run."""

import re
from collections.abc import Iterator
from math import ceil
from pathlib import Path
from statistics import mean, median, pstdev
from typing import ClassVar

from pgseries.bench.kinds.checkpoint import checkpointer_pid
from pgseries.bench.trial import Sample, Trial, drop_from_cache, perf_record, prewarm
from pgseries.server import cluster
from pgseries.system.ui import Failure

LATE_MS = 100
PERCENTILES = (0, 25, 50, 75, 90, 95, 97, 98, 99, 99.3, 99.5, 99.7, 99.9, 99.95, 99.99)

Transaction = tuple[float, float | None]  # when it ended; its milliseconds, or none if skipped


def read_log(folder: Path) -> Iterator[Transaction]:
    """Read, and remove, pgbench's logs. With --rate, latency counts from the schedule."""
    for path in folder.glob("pgbench.*"):
        for line in path.read_text().splitlines():
            _, _, micros, _, seconds, fraction, *_ = line.split()
            yield (
                int(seconds) + int(fraction) / 1e6,
                int(micros) / 1000 if micros.isdigit() else None,
            )
        path.unlink()


def percentile(ordered: list[float], share: float) -> float:
    return ordered[max(ceil(len(ordered) * share / 100) - 1, 0)]


def summarize(transactions: list[Transaction], server_log: str) -> Sample:
    done = [(end, ms) for end, ms in transactions if ms is not None]
    if not done:
        raise Failure("pgbench completed no transaction.")
    start = min(end - ms / 1000 for end, ms in done)
    length = max(round(max(end for end, _ in done) - start), 1)
    tps, worst = [0.0] * length, [0.0] * length
    for end, ms in done:
        second = min(int(end - start), length - 1)
        tps[second] += 1
        worst[second] = max(worst[second], ms)

    begins, ends = (
        [min(float(t) - start, length) for t in re.findall(pattern, server_log, re.MULTILINE)]
        for pattern in (r"^(\S+) .*checkpoint starting", r"^(\S+) .*checkpoint complete")
    )
    latencies = sorted(ms for _, ms in done)
    return {
        "p50": percentile(latencies, 50),
        "p99": percentile(latencies, 99),
        "p999": percentile(latencies, 99.9),
        "late": round(100 * sum(ms > LATE_MS for ms in latencies) / len(transactions), 3),
        "skipped": round(100 * (1 - len(done) / len(transactions)), 3),
        "tps": round(mean(tps), 1),
        "tps_deviation": round(pstdev(tps), 1),
        "tps_q1": percentile(sorted(tps), 25),
        "tps_median": median(tps),
        "tps_q3": percentile(sorted(tps), 75),
        "stalled": round(100 * sum(n < 10 for n in tps) / length, 1),
        "distribution": [[share, percentile(latencies, share)] for share in PERCENTILES],
        "tps_by_second": tps,
        "worst_by_second": worst,
        "checkpoints": [
            [round(a, 1), round(b, 1)] for a, b in zip(begins, [*ends, length], strict=False)
        ],
    }


class Latency(Trial):
    COLUMNS: ClassVar = {
        "p99": "p99 (ms)",
        "p50": "p50 (ms)",
        "p999": "p99.9 (ms)",
        "late": "Late (%)",
        "skipped": "Skipped (%)",
        "tps": "tps",
    }
    LEGEND = (
        f"Latency counts from a transaction's scheduled start, and late is over {LATE_MS} ms. "
        "pgbench skips transactions only under --latency-limit; they are in no percentile."
    )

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
            log = f"--log-prefix={server.private_dir}/pgbench"  # off the storage under test
            self.execute(server, self.workload.work, "--log", log)
        return summarize(list(read_log(server.private_dir)), server.log.read_text(errors="replace"))


class Throughput(Latency):
    COLUMNS: ClassVar = {
        "tps": "Mean tps",
        "tps_deviation": "Deviation",
        "tps_q1": "Q1",
        "tps_median": "Median",
        "tps_q3": "Q3",
        "stalled": "Stalled (%)",
        "p99": "p99 (ms)",
    }
    LEGEND = "The figures describe the tps of single seconds; a stalled one has under 10."

    @staticmethod
    def cost(sample: Sample) -> float:
        return 1 / float(sample["tps"])
