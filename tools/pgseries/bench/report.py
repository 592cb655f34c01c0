"""Results as a table on the terminal, and as a Markdown page with a chart."""

import json
from pathlib import Path
from statistics import median

from rich import box
from rich.table import Table

from pgseries.bench import stats
from pgseries.bench.runner import FORMAT, Results
from pgseries.ui import Failure, console

COLORS = {"classic": "#b0b0b0", "stock": "#606060", "plain": "#8fb8de", "patched": "#1f6fb2"}
HEADER = [
    "Workload",
    "Flavor",
    "Runs",
    "Time (s)",
    "Ready (s)",
    "Memory (MB)",
    "Speedup",
    "95% CI",
    "Range",
    "Target",
]
LEGEND = (
    "Time is that of WAL replay, or of the statement. Ready is the time until the server "
    "accepts connections. Memory is the private memory of the process that does the work. "
    "Speedup is the median over the pairs of stock's time divided by the flavor's."
)


def load(path: Path) -> Results:
    try:
        results: Results = json.loads(path.read_text("utf-8-sig"))
        if results["format"] != FORMAT:
            raise Failure(f"{path} has format {results['format']}; it needs a newer pgseries.")
        rows(results)
        describe(results)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Failure(f"{path} is not a results file of pgseries bench: {error!r}") from error
    return results


def column(workload: Results, flavor: str, metric: str = "seconds") -> list[float]:
    return [sample[metric] for sample in workload["samples"][flavor]]


def speedups(workload: Results) -> dict[str, stats.Speedup]:
    if "stock" not in workload["samples"]:
        return {}
    stock = column(workload, "stock")
    return {f: stats.speedup(stock, column(workload, f)) for f in workload["samples"]}


def span(bounds: tuple[float, float] | None) -> str:
    return f"{bounds[0]:.2f}-{bounds[1]:.2f}" if bounds else ""


def rows(results: Results) -> list[list[str]]:
    table = []
    for name, workload in results["workloads"].items():
        ratios = speedups(workload)
        for number, flavor in enumerate(workload["samples"]):
            seconds = column(workload, flavor)
            ready = median(column(workload, flavor, "ready_seconds"))
            row = [
                "" if number else name,
                flavor,
                str(len(seconds)),
                f"{median(seconds):.2f}",
                f"{ready:.2f}" if workload["kind"] == "recovery" else "",
                f"{max(column(workload, flavor, 'memory_kb')) / 1024:.1f}",
            ]
            if flavor != "stock" and (ratio := ratios.get(flavor)):
                row += [f"{ratio.median:.2f}", span(ratio.interval), span(ratio.range)]
                if flavor == "patched":
                    row.append(f"{workload['target']:.2f} {ratio.verdict(workload['target'])}")
            table.append(row + [""] * (len(HEADER) - len(row)))
    return table


def describe(results: Results) -> str:
    machine = results["machine"]
    compilers = ", ".join(sorted({flavor["compiler"] for flavor in results["flavors"].values()}))
    return (
        f"{machine['cpu']}, {machine['cores']} cores, {'' if machine['avx2'] else 'no '}AVX2, "
        f"{machine['memory_gb']} GB, Linux {machine['kernel']}, {machine['filesystem']}, "
        f"{compilers}; {results['date'][:10]}."
    )


def show(results: Results) -> None:
    table = Table(*(title.replace(" ", "\n") for title in HEADER), box=box.SIMPLE_HEAD)
    table.collapse_padding, table.pad_edge = True, False
    for row in rows(results):
        table.add_row(*row)
    console.print(table, soft_wrap=False)
    console.print(LEGEND, soft_wrap=False)


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and only needed here

    workloads, flavors = results["workloads"], list(results["flavors"])
    figure = Figure((9, 1.2 + 0.2 * len(workloads) * (len(flavors) + 1)), layout="constrained")
    times, ratios = figure.subplots(1, 2, sharey=True)
    height = 1 / (len(flavors) + 1)
    for row, workload in enumerate(workloads.values()):
        for number, flavor in enumerate(flavors):
            y = row + (number - (len(flavors) - 1) / 2) * height
            color, seconds = COLORS.get(flavor), column(workload, flavor)
            times.barh(y, median(seconds), height, color=color, label="" if row else flavor)
            times.plot(seconds, [y] * len(seconds), "k.", markersize=2)
            if ratio := speedups(workload).get(flavor):
                low, high = ratio.interval or ratio.range
                ratios.barh(y, ratio.median, height, color=color)
                ratios.plot([low, high], [y, y], "k", linewidth=1)
                ratios.text(high, y, f" {ratio.median:.2f}", va="center", fontsize=8)
    times.set_yticks(range(len(workloads)), list(workloads))
    times.invert_yaxis()
    times.set_xlabel("Seconds: median, and each run")
    ratios.set_xlabel("Speedup over stock, with 95% interval")
    ratios.axvline(1, color="black", linewidth=0.5)
    ratios.margins(x=0.12)
    figure.legend(loc="outside upper center", ncols=len(flavors), frameon=False)
    figure.savefig(path, dpi=110)


def markdown_table(header: list[str], body: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def write(results: Results, folder: Path) -> Path:
    draw(results, folder / "chart.png")
    parts = ["# Benchmark report", describe(results), "![Times and speedups](chart.png)"]
    parts += [markdown_table(HEADER, rows(results)), LEGEND, "## Workloads"]
    descriptions = [
        [name, w["description"], ", ".join(f"{k}={v}" for k, v in w["variables"].items())]
        for name, w in results["workloads"].items()
    ]
    parts.append(markdown_table(["Workload", "What it does", "Size"], descriptions))
    for name, workload in results["workloads"].items():
        if profiles := workload["profiles"]:
            columns = [[f"{s:.1f}% `{symbol}`" for s, symbol in p] for p in profiles.values()]
            top = [list(row) for row in zip(*columns, strict=False)][:12]
            parts += [f"## Profile of {name}", markdown_table(list(profiles), top)]
    page = folder / "report.md"
    page.write_text("\n\n".join(parts) + "\n")
    return page
