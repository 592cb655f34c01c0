"""The report's pictures."""

from collections.abc import Callable, Collection, Iterable
from math import ceil
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from matplotlib.typing import ColorType

from pgseries.bench.kinds import KINDS
from pgseries.bench.kinds.trial import Sample
from pgseries.bench.reports.results import Results, by_series, speedups
from pgseries.bench.workloads.workload import magnitude

COLORS = {
    "classic": "#b0b0b0",
    "noflush": "#d9a05b",
    "stock": "#505050",
    "autoprewarm": "#c0653a",
    "plain": "#8fb8de",
    "patched": "#1f6fb2",
    "nocheckpoint": "#5aa469",
}
LEGEND: dict[str, Any] = {"loc": "outside upper center", "frameon": False}


def color_of(flavor: str, sides: Iterable[str]) -> ColorType:
    """A side such as recovery/0005 is colored by its number, and others by their place."""
    if (number := flavor.partition("/")[2]).isdigit():
        return colormaps["tab20"](int(number) % 20)
    others = [side for side in sides if side not in COLORS]
    return COLORS.get(flavor) or f"C{1 + others.index(flavor) % 9}"  # C0 is patched's blue


def columns(labels: Collection[str]) -> int:
    """Of a legend that fits the figure's width."""
    return max(1, min(len(labels), 6, 115 // (max(map(len, labels)) + 8)))


def main_column(workloads: dict[str, Results]) -> tuple[str, str]:
    """The key and the title of the figure that workloads of one kind are compared by."""
    return next(iter(KINDS[next(iter(workloads.values()))["kind"]].COLUMNS.items()))


def draw_comparison(workloads: dict[str, Results], path: Path) -> None:
    """For workloads of one kind: their main figure, and the speedup over stock."""
    flavors = list(dict.fromkeys(f for w in workloads.values() for f in w["samples"]))
    key, title = main_column(workloads)
    figure = Figure((9, 1.2 + 0.19 * len(workloads) * (len(flavors) + 1)), layout="constrained")
    values, ratios = figure.subplots(1, 2, sharey=True)
    height = 1 / (len(flavors) + 1)
    bars = {}
    for row, workload in enumerate(workloads.values()):
        for flavor, samples in workload["samples"].items():
            y = row + (flavors.index(flavor) - (len(flavors) - 1) / 2) * height
            color, runs = color_of(flavor, flavors), [sample[key] for sample in samples]
            bars[flavor] = values.barh(y, median(runs), height, color=color)
            values.plot(runs, [y] * len(runs), "k.", markersize=2)
            if ratio := speedups(workload).get(flavor):
                low, high = ratio.interval or (ratio.median, ratio.median)
                ratios.barh(y, ratio.median, height, color=color)
                ratios.plot([low, high], [y, y], "k", linewidth=1)
                ratios.text(high, y, f" {ratio.median:.2f}", va="center", fontsize=8)
    values.set_yticks(range(len(workloads)), list(workloads))
    values.invert_yaxis()
    values.set_xlabel(f"{title}: the median, and each run")
    ratios.set_xlabel("Speedup over stock, with its 95% interval")
    ratios.axvline(1, color="black", linewidth=0.5)
    ratios.margins(x=0.12)
    figure.legend(bars.values(), bars, ncols=columns(bars), **LEGEND)
    figure.savefig(path, dpi=110)


def draw_sweep(workloads: dict[str, Results], path: Path) -> None:
    """A panel for each series: its main figure against the swept value."""
    key, title = main_column(workloads)
    all_series = by_series(workloads)
    down = ceil(len(all_series) / (2 if len(workloads) > 3 * len(all_series) else 4))
    across = ceil(len(all_series) / down)
    figure = Figure((9, 1.4 + 2 * down), layout="constrained")
    lines, marks = {}, {}
    for index, (name, series) in enumerate(all_series.items()):
        axes = figure.add_subplot(down, across, index + 1, yscale="log")
        sweep, sides = series[0]["sweep"], series[0]["samples"]
        # Sizes such as 64kB and 1GB go from small to large, whichever is the first value.
        series = sorted(series, key=lambda result: magnitude(result["sweep"]["value"]))
        labels = [str(result["sweep"]["value"]) for result in series]
        for flavor in sides:
            runs = [result["samples"][flavor] for result in series]
            figures = [median(run[key] for run in each) for each in runs]
            (lines[flavor],) = axes.plot(labels, figures, ".-", color=color_of(flavor, sides))
            for label, each in zip(labels, runs, strict=True):
                if each[0].get("capped"):
                    (marks["cancelled"],) = axes.plot(label, each[0][key], "r^", fillstyle="none")
        if sweep["limit"] and (base := sides.get(sweep["base"] or "patched")):
            limit = sweep["limit"] * median(run[key] for run in base)
            marks["limit for patched"] = axes.axhline(limit, color="red", ls=":", linewidth=1)
        low, high = axes.get_ylim()
        axes.set_ylim(low / 1.5, max(high * 1.2, low * 8))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=20))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.margins(x=0.1)
        axes.tick_params(labelsize=8)
        axes.set_title(name.split(".")[-1], fontsize=9)
    figure.supxlabel(sweep["name"], fontsize=10)
    figure.supylabel(f"{title}, the median", fontsize=10)
    lines |= marks
    figure.legend(lines.values(), lines, ncols=columns(lines), **LEGEND)
    figure.savefig(path, dpi=110)


def middle_runs(
    workload: Results, cost: Callable[[Sample], float] | None = None
) -> dict[str, Sample]:
    """Each side's median run, by its kind's cost unless another is given."""
    cost = cost or KINDS[workload["kind"]].cost
    return {f: sorted(runs, key=cost)[len(runs) // 2] for f, runs in workload["samples"].items()}


def draw_lag(workload: Results, path: Path) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    axes = figure.subplots()
    for flavor, run in middle_runs(workload).items():
        axes.plot(
            *zip(*run["lag"], strict=True),
            color=color_of(flavor, workload["samples"]),
            label=flavor,
        )
    unit = "Lag (s)" if workload["kind"] == "lag" else "WAL left to replay (MB)"
    axes.set(xlabel="Seconds of each side's median run", ylabel=unit)
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def draw_commits(clients: Results, path: Path) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    axes = figure.subplots()
    for flavor, run in middle_runs(clients, lambda run: run["commits"]).items():
        color = color_of(flavor, clients["samples"])
        axes.stairs(run["commits_by_second"], baseline=None, color=color, label=flavor, lw=1.5)
    axes.set(xlabel="Seconds since the start command, in each side's median run")
    axes.set(ylabel="Commits a second", xlim=(0, clients["span"]), ylim=(0, None))
    figure.legend(ncols=columns(clients["samples"]), **LEGEND)
    figure.savefig(path, dpi=110)


def draw_service(workload: Results, path: Path) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    axes = figure.subplots()
    for flavor, run in middle_runs(workload).items():
        color = color_of(flavor, workload["samples"])
        axes.stairs(run["served_by_second"], baseline=None, color=color, label=flavor, lw=1.5)
    axes.set(xlabel="Seconds since the event, in each side's median run", xlim=(0, None))
    axes.set(ylabel="Load answered in time (%)", ylim=(-2, 105))
    figure.legend(ncols=columns(workload["samples"]), **LEGEND)
    figure.savefig(path, dpi=110)


def draw_timeline(workload: Results, path: Path) -> None:
    runs = middle_runs(workload)
    figure = Figure((9, 0.9 + 1.25 * len(runs)), layout="constrained")
    rows = figure.subplots(len(runs), 2, sharex=True, sharey="col", squeeze=False)
    for (flavor, run), (tps, worst) in zip(runs.items(), rows, strict=True):
        tps.set_ylabel(flavor)
        worst.set_yscale("log")
        for axes, key in ((tps, "tps_by_second"), (worst, "worst_by_second")):
            axes.stairs(run[key], baseline=None, color=color_of(flavor, workload["samples"]))
            for begin, end in run["checkpoints"]:
                axes.axvspan(begin, end, color="orange", alpha=0.15)
    rows[0][0].set_title("Transactions a second")
    rows[0][0].set_ylim(bottom=0)
    rows[0][1].set_title("Worst latency in each second (ms)")
    figure.supxlabel("Seconds of each side's median run; checkpoints are shaded", fontsize=10)
    figure.savefig(path, dpi=110)


def draw_distribution(workload: Results, path: Path) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    axes = figure.subplots()
    for flavor, run in middle_runs(workload).items():
        shares, latencies = zip(*run["distribution"], strict=True)
        tail = [100 / (100 - share) for share in shares]
        axes.loglog(
            tail, latencies, ".-", color=color_of(flavor, workload["samples"]), label=flavor
        )
    axes.set_xticks([2, 10, 100, 1000, 10000], ["50", "90", "99", "99.9", "99.99"])
    axes.set_xticks([], minor=True)
    axes.set(xlabel="Percentile, in each side's median run", ylabel="Latency (ms)")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
