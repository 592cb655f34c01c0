"""Reading what pgbench prints and logs."""

import re
from collections.abc import Iterable, Iterator
from math import ceil
from pathlib import Path
from statistics import mean, median, pstdev
from typing import Any

from pgseries.system.ui import Failure

LATE_MS = 100
PERCENTILES = (0, 25, 50, 75, 90, 95, 97, 98, 99, 99.3, 99.5, 99.7, 99.9, 99.95, 99.99)

# When it ended, and its milliseconds or else pgbench's word: skipped, failed, deadlock or
# serialization.
Transaction = tuple[float, float | str]


def failures(output: str) -> int:
    """pgbench goes on after a deadlock or a serialization failure, and exits with 0."""
    return sum(map(int, re.findall(r"(?m)^number of failed transactions: (\d+)", output)))


def log_options(folder: Path) -> list[str]:
    """Make pgbench log each transaction in a folder, which should be off the storage under test."""
    return ["--log", f"--log-prefix={folder}/pgbench"]


def log_files(folder: Path) -> Iterator[Path]:
    return folder.glob("pgbench.*")


def parse(line: str) -> Transaction:
    """With --rate, latency counts from the schedule."""
    _, _, micros, _, seconds, fraction, *_ = line.split()
    return int(seconds) + int(fraction) / 1e6, int(micros) / 1000 if micros.isdigit() else micros


def read_log(folder: Path) -> Iterator[Transaction]:
    """Read, and remove, pgbench's logs."""
    for path in log_files(folder):
        yield from map(parse, path.read_text().splitlines())
        path.unlink()


def commits_by_second(transactions: Iterable[Transaction], start: float, seconds: int) -> list[int]:
    counts = [0] * seconds
    for end, outcome in transactions:
        if not isinstance(outcome, str) and start <= end < start + seconds:
            counts[int(end - start)] += 1
    return counts


def percentile(ordered: list[float], share: float) -> float:
    return ordered[max(ceil(len(ordered) * share / 100) - 1, 0)]


def summarize(transactions: list[Transaction], server_log: str) -> dict[str, Any]:
    done = [(end, ms) for end, ms in transactions if not isinstance(ms, str)]
    skipped = sum(outcome == "skipped" for _, outcome in transactions)
    failed = len(transactions) - len(done) - skipped
    if not done:
        raise Failure(f"pgbench completed no transaction: {failed} failed, {skipped} were skipped.")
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
        "skipped": round(100 * skipped / len(transactions), 3),
        "failed": failed,
        "sync_seconds": max(map(float, re.findall(r", sync=(\S+) s", server_log)), default=0),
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
