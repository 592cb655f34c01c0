"""The report's pictures."""

from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from pgseries.bench.runner import KINDS, Results, speedups
from pgseries.bench.trial import Sample

COLORS = {
    "classic": "#b0b0b0",
    "noflush": "#d9a05b",
    "stock": "#505050",
    "plain": "#8fb8de",
    "patched": "#1f6fb2",
    "nocheckpoint": "#5aa469",
}


def draw_comparison(workloads: dict[str, Results], path: Path) -> None:
    """For workloads of one kind: their main figure, and the speedup over stock."""
    flavors = list(dict.fromkeys(f for w in workloads.values() for f in w["samples"]))
    key, title = next(iter(KINDS[next(iter(workloads.values()))["kind"]].COLUMNS.items()))
    figure = Figure((9, 1.2 + 0.19 * len(workloads) * (len(flavors) + 1)), layout="constrained")
    values, ratios = figure.subplots(1, 2, sharey=True)
    height = 1 / (len(flavors) + 1)
    bars = {}
    for row, workload in enumerate(workloads.values()):
        for flavor, samples in workload["samples"].items():
            y = row + (flavors.index(flavor) - (len(flavors) - 1) / 2) * height
            color, runs = COLORS.get(flavor), [sample[key] for sample in samples]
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
    figure.legend(bars.values(), bars, loc="outside upper center", ncols=len(bars), frameon=False)
    figure.savefig(path, dpi=110)


def middle_runs(workload: Results) -> dict[str, Sample]:
    cost = KINDS[workload["kind"]].cost
    return {f: sorted(runs, key=cost)[len(runs) // 2] for f, runs in workload["samples"].items()}


def draw_timeline(workload: Results, path: Path) -> None:
    runs = middle_runs(workload)
    figure = Figure((9, 0.9 + 1.25 * len(runs)), layout="constrained")
    rows = figure.subplots(len(runs), 2, sharex=True, sharey="col", squeeze=False)
    for (flavor, run), (tps, worst) in zip(runs.items(), rows, strict=True):
        tps.set_ylabel(flavor)
        worst.set_yscale("log")
        for axes, key in ((tps, "tps_by_second"), (worst, "worst_by_second")):
            axes.stairs(run[key], baseline=None, color=COLORS.get(flavor))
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
        axes.loglog(tail, latencies, ".-", color=COLORS.get(flavor), label=flavor)
    axes.set_xticks([2, 10, 100, 1000, 10000], ["50", "90", "99", "99.9", "99.99"])
    axes.set_xticks([], minor=True)
    axes.set(xlabel="Percentile, in each side's median run", ylabel="Latency (ms)")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
