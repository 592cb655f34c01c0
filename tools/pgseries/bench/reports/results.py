"""The contents of results.json, and the ratios that are taken from them."""

from statistics import median
from typing import Any

from pgseries.bench.kinds import KINDS
from pgseries.bench.kinds.lag import FLAT
from pgseries.bench.reports import stats

FORMAT = 1
Results = dict[str, Any]


def costs(workload: Results) -> dict[str, list[float]]:
    cost = KINDS[workload["kind"]].cost
    return {flavor: list(map(cost, runs)) for flavor, runs in workload["samples"].items()}


def ratio(kind: str, above: list[float], below: list[float]) -> stats.Speedup | None:
    """None if either side's time is too short to measure."""
    if min(median(above), median(below)) < KINDS[kind].SHORTEST or not all(below):
        return None
    return stats.speedup(above, below)


def speedups(workload: Results) -> dict[str, stats.Speedup | None]:
    """Each side against stock, if that was run."""
    cost = costs(workload)
    return {f: ratio(workload["kind"], cost["stock"], cost[f]) for f in cost if "stock" in cost}


def commit_ratio(clients: Results, flavor: str) -> stats.Speedup | None:
    """A side's commits after an outage over stock's. None if stock made none in some run."""
    own, stock = ([run["commits"] for run in clients["samples"][f]] for f in (flavor, "stock"))
    return stats.speedup(own, stock) if all(stock) else None


def overlap(runs: list[Results]) -> stats.Speedup:
    """A restore's time over the longer of fetching alone and replaying alone."""
    longer = [max(run["fetch_seconds"], run["replay_seconds"]) for run in runs]
    return stats.speedup([run["seconds"] for run in runs], longer)


def rate_bounds(series: list[Results], flavor: str) -> tuple[float | None, float | None]:
    """The rate up to which a side's lag is flat, and the lowest at which it grows."""
    slopes = {w["sweep"]["value"]: median(r["slope"] for r in w["samples"][flavor]) for w in series}
    grows = min((rate for rate, slope in slopes.items() if slope > FLAT), default=None)
    return max((rate for rate in slopes if not grows or rate < grows), default=None), grows


def by_series(workloads: dict[str, Results]) -> dict[str, list[Results]]:
    """The results of each sweep, in the order of its values."""
    series: dict[str, list[Results]] = {}
    for workload in workloads.values():
        if "sweep" in workload:
            series.setdefault(workload["sweep"]["series"], []).append(workload)
    return series


def growth(first: Results, later: Results) -> dict[str, stats.Speedup | None]:
    """Each side's cost at a later value of a sweep, over the base's cost at the first value."""
    before, after = costs(first), costs(later)
    bases = {flavor: first["sweep"]["base"] or flavor for flavor in after}
    return {f: ratio(first["kind"], after[f], before[b]) for f, b in bases.items() if b in before}


def is_undecided(series: list[Results]) -> bool:
    """Whether more pairs may decide patched's limit, or without one, its target."""
    first, *rest = series
    if first["kind"] == "lag" or first.get("unthrottled"):  # judged by medians, or not at all
        return False
    runs, most = first["samples"].get("patched"), first.get("overlap_limit")
    if runs and most and overlap(runs).verdict_below(most) == "undecided":
        return True
    if limit := first.get("sweep", {}).get("limit"):
        ratios = (growth(first, later).get("patched") for later in rest)
        return any(each and each.verdict_below(limit) == "undecided" for each in ratios)
    gains = (speedups(result).get("patched") for result in series)
    return any(gain and gain.verdict(first["target"]) == "undecided" for gain in gains)
