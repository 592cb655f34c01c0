"""Following the log of a running pgbench, to tell which of its seconds were served."""

from collections import Counter
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

from pgseries.bench.instruments import pgbench
from pgseries.system.ui import Failure

TOLERANCE = 0.05  # the share of its transactions that a served second may lose
STEADY = 5  # seconds in a row


@dataclass
class Tally:
    """Counts by the second since `began` in which a transaction ended, or was skipped."""

    folder: Path
    began: float
    first: float = inf  # when the first transaction was due
    answered: Counter[int] = field(default_factory=Counter)  # in time
    lost: Counter[int] = field(default_factory=Counter)  # late, skipped or failed
    offsets: Counter[Path] = field(default_factory=Counter)

    def add(self, end: float, outcome: float | str) -> None:
        if not isinstance(outcome, str):
            self.first = min(self.first, end - outcome / 1000)
        in_time = not isinstance(outcome, str) and outcome <= pgbench.LATE_MS
        (self.answered if in_time else self.lost)[int(end - self.began)] += 1

    def update(self) -> None:
        """pgbench buffers its log, so the last line may be cut short."""
        for path in pgbench.log_files(self.folder):
            with path.open() as file:
                file.seek(self.offsets[path])
                *lines, _ = file.read().split("\n")
            self.offsets[path] += sum(map(len, lines)) + len(lines)
            for line in lines:
                self.add(*pgbench.parse(line))

    def share(self, second: int) -> float:
        return self.answered[second] / max(self.answered[second] + self.lost[second], 1)

    def served_since(self, end: int) -> int:
        """The first of the served seconds that lead up to `end`."""
        while end > 0 and self.share(end - 1) >= 1 - TOLERANCE:
            end -= 1
        return end

    @property
    def seconds(self) -> int:
        """Those that are complete in the log."""
        return max(self.answered + self.lost, default=0)

    def is_steady(self) -> bool:
        return self.seconds - self.served_since(self.seconds) >= STEADY

    def summary(self, rate: float) -> dict[str, Any]:
        if self.first == inf:
            raise Failure(f"pgbench completed no transaction, of {self.lost.total()}.")
        closed = self.first - self.began
        return {
            "seconds": round(closed + self.lost.total() / rate, 3),
            "closed_seconds": round(closed, 3),
            "back_seconds": round(max(closed, self.served_since(self.seconds)), 3),
            "served_by_second": [
                round(100 * self.share(second) * min(max(second + 1 - closed, 0), 1), 1)
                for second in range(self.seconds)
            ],
        }
