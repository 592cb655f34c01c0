"""Results as tables on the terminal, and as a Markdown page with charts."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from rich import box
from rich.table import Table

from pgseries.bench.runner import FORMAT, KINDS, Results, speedups
from pgseries.ui import Failure, console

LEGEND = (
    "Figures are medians. Speedup compares a side with stock in the first figure, as the "
    "median ratio within the pairs; more is better."
)


@contextmanager
def loaded(path: Path) -> Iterator[Results]:
    """Read saved results. Errors in using them are put down to the file."""
    try:
        results: Results = json.loads(path.read_text("utf-8-sig"))
        if results["format"] != FORMAT:
            raise Failure(f"{path} has format {results['format']}; it needs a newer pgseries.")
        yield results
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise Failure(f"{path} is not a results file of pgseries bench: {error!r}") from error


def by_kind(results: Results) -> dict[str, dict[str, Results]]:
    groups: dict[str, dict[str, Results]] = {}
    for name, workload in results["workloads"].items():
        groups.setdefault(workload["kind"], {})[name] = workload
    return groups


def span(bounds: tuple[float, float] | None) -> str:
    return f"{bounds[0]:.2f}-{bounds[1]:.2f}" if bounds else ""


def rows(kind: str, workloads: dict[str, Results]) -> list[list[str]]:
    """A table, with its header."""
    columns = KINDS[kind].COLUMNS
    table = [["Workload", "Flavor", "Runs", *columns.values()]]
    table[0] += ["Speedup", "95% CI", "Range", "Target"]
    for name, workload in workloads.items():
        for number, (flavor, samples) in enumerate(workload["samples"].items()):
            figures = [median(sample[key] for sample in samples) for key in columns]
            row = ["" if number else name, flavor, str(len(samples))]
            row += [f"{x:.0f}" if x >= 100 else f"{x:.2f}" for x in figures]
            if flavor != "stock" and (ratio := speedups(workload).get(flavor)):
                row += [f"{ratio.median:.2f}", span(ratio.interval), span(ratio.range)]
                if flavor == "patched":
                    row.append(f"{workload['target']:.2f} {ratio.verdict(workload['target'])}")
            table.append(row + [""] * (len(table[0]) - len(row)))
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
    for kind, workloads in by_kind(results).items():
        header, *body = rows(kind, workloads)
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False, show_edge=False)
        for title in header:
            table.add_column(title.replace(" ", "\n"), no_wrap=True)
        for row in body:
            table.add_row(*row)
        # A narrow terminal may wrap the lines, but no figure is cut short.
        table.width = console.measure(table, options=console.options.update_width(200)).maximum
        console.print()
        console.print(table, crop=False)
        console.print(KINDS[kind].LEGEND)
    console.print(LEGEND)


def markdown_table(header: list[str], *body: list[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def write(results: Results, folder: Path) -> Path:
    from pgseries.bench import charts  # matplotlib is slow to import, and only needed here

    parts = ["# Benchmark report", describe(results), LEGEND]
    for kind, workloads in by_kind(results).items():
        charts.draw_comparison(workloads, folder / f"{kind}.png")
        parts += [f"## {kind.capitalize()}", f"![The table as a chart]({kind}.png)"]
        parts += [markdown_table(*rows(kind, workloads)), KINDS[kind].LEGEND]
        for name, workload in workloads.items():
            if kind in ("latency", "throughput"):
                charts.draw_timeline(workload, folder / f"{name}-timeline.png")
                charts.draw_distribution(workload, folder / f"{name}-distribution.png")
                parts.append(f"### Timeline and distribution of {name}")
                parts += [f"![{x}]({name}-{x}.png)" for x in ("timeline", "distribution")]
            if profiles := workload["profiles"]:
                columns = [[f"{s:.1f}% `{symbol}`" for s, symbol in p] for p in profiles.values()]
                top = [list(row) for row in zip(*columns, strict=False)][:12]
                parts += [f"### Profile of {name}", markdown_table(list(profiles), *top)]

    descriptions = [
        [name, w["description"], ", ".join(f"{k}={v}" for k, v in w["variables"].items())]
        for name, w in results["workloads"].items()
    ]
    parts += ["## Workloads", markdown_table(["Workload", "What it does", "Size"], *descriptions)]
    page = folder / "report.md"
    page.write_text("\n\n".join(parts) + "\n")
    return page
