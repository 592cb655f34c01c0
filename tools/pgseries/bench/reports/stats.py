"""Comparing paired timings."""

from dataclasses import dataclass
from math import comb
from statistics import median

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Speedup:
    """The median of the pairs' ratios, their range, and a confidence interval for it."""

    median: float
    range: tuple[float, float]
    interval: tuple[float, float] | None  # none with fewer than six pairs

    def verdict(self, target: float) -> str:
        if self.interval and self.interval[0] >= target:
            return "met"
        if self.interval and self.interval[1] < target:
            return "missed"
        return "undecided"

    def verdict_below(self, limit: float) -> str:
        """For a ratio of which less is better."""
        if self.interval and self.interval[1] <= limit:
            return "met"
        if self.interval and self.interval[0] > limit:
            return "missed"
        return "undecided"


def speedup(base: list[float], other: list[float]) -> Speedup:
    """Compare the runs that have a partner.

    The interval is the sign test's, which assumes nothing about the shape of the noise.
    """
    ratios = sorted(a / b for a, b in zip(base, other, strict=False))
    n = len(ratios)
    interval = None
    tail = 0.0
    for k in range(n // 2):
        # The chance that the true median lies below the ratio with index k.
        tail += comb(n, k) / 2**n
        if 2 * tail > 1 - CONFIDENCE:
            break
        interval = (ratios[k], ratios[-1 - k])
    return Speedup(median(ratios), (ratios[0], ratios[-1]), interval)
