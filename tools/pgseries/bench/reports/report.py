"""Results as tables on the terminal, and as a Markdown page with charts."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from statistics import median
from urllib.parse import quote

from rich import box
from rich.table import Table

from pgseries.bench.kinds import KINDS
from pgseries.bench.kinds.lag import FLAT
from pgseries.bench.kinds.trial import Sample
from pgseries.bench.reports import stats
from pgseries.bench.reports.results import (
    FORMAT,
    Results,
    by_series,
    commit_ratio,
    costs,
    growth,
    overlap,
    rate_bounds,
    ratio,
    speedups,
)
from pgseries.bench.sides import base_of, settings_of
from pgseries.system.ui import Failure, console

LEGEND = (
    "Figures are medians. Speedup compares a side with stock in the first figure, as the "
    "median ratio within the pairs; more is better."
)
GROWTH_LEGEND = (
    "Growth is the time at that value over the time that it stands against, as the median "
    "ratio within the pairs; less is better."
)
SHARE_LEGEND = "Each patch's own share: the speedup that it adds to the patches before it."
SETTING_LEGEND = "What settings change: the speedup of a side with them, over that side without."
RIVAL_LEGEND = "The side autoprewarm is stock with pg_prewarm, which saves its list every 5 s."
ESTIMATE_LEGEND = (
    "Ratio is the server's estimate of its redo over the time that it took. The estimate goes by "
    "that side's previous recovery, of whichever workload."
)
CLIENT_LEGEND = (
    "Commits are the clients' transactions in the span, which begins at the start command, in "
    "runs of their own. Ratio is a side's commits over stock's; more is better."
)
PAGE_LEGEND = (
    "Pages are compared after one more restore by each side, to which no client connects: those of "
    "tables, indexes, visibility maps and transaction status, apart from their unused bytes."
)
OVERLAP_LEGEND = (
    "Fetching alone runs the command once for each segment, one at a time. Replaying alone is the "
    "same restore with the segments already in pg_wal. Ratio is the restore's time over the longer "
    "of the two; less is better."
)
RATE_LEGEND = (
    f"A lag is flat if its median slope is at most {FLAT} ms a second. Ratio is the rate up to "
    "which a side's lag is flat, over the lowest rate at which stock's grows; more is better."
)
NO_VERDICT = "no verdict"
NO_VERDICT_LEGEND = (
    "A target that is set for the throttled volume has no verdict without --throttle."
)
TOO_SHORT = "too short"
TOO_SHORT_LEGEND = "No ratio is taken of times that are too short to measure; raise --scale."
SIMULATED = {
    "fsync_delay": "a preloaded library adds a sleep of {:g} ms to each fsync and fdatasync",
    "fetch_delay": "restore_command sleeps for {:g} ms before it copies a local file",
}
LOADED = (
    "The machine was busy during {}, with {} other processes running or waiting. Its figures, and "
    "above all latencies, may be mere noise. Run it again on an idle machine."
)
SPREAD = ["95% CI", "Range"]
Rows = list[list[str]]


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


def sections(results: Results) -> dict[str, dict[str, Results]]:
    """The results that share a table and a chart; all of them are of one kind."""
    groups: dict[str, dict[str, Results]] = {}
    for name, workload in results["workloads"].items():
        title = workload.get("workload", workload["kind"])
        if "workload" in workload and title in KINDS:  # the name of the user's file
            title += "-queries"
        if "sweep" in workload:
            title += f"-by-{workload['sweep']['name']}"
        groups.setdefault(title, {})[name] = workload
    return groups


def figure(samples: list[Sample], key: str) -> str:
    if any(key not in sample for sample in samples):
        return "unknown"
    x = median(sample[key] for sample in samples)
    if x >= 100 or all(isinstance(sample[key], int) for sample in samples):
        return f"{x:.0f}"
    return f"{x:.3f}" if key == "seconds" and x < 0.1 else f"{x:.2f}"


def span(bounds: tuple[float, float] | None) -> str:
    return f"{bounds[0]:.2f}-{bounds[1]:.2f}" if bounds else ""


def ratio_cells(times: stats.Speedup | None, mark: str = "") -> list[str]:
    if not times:
        return [TOO_SHORT, "", ""]
    if mark:
        return [f"{mark}{times.median:.2f}", "", ""]
    return [f"{times.median:.2f}", span(times.interval), span(times.range)]


def bound(above: list[Sample], below: list[Sample] | None = None) -> str:
    """The mark of a time, or of a ratio of times, if a run was cancelled at its timeout."""
    high, low = (any(run.get("capped") for run in runs) for runs in (above, below or []))
    return "?" if high and low else ">" if high else "<" if low else ""


def main_rows(workloads: dict[str, Results]) -> Rows:
    """A column is left out if a side lacks it, as older results and older servers do."""
    first = next(iter(workloads.values()))
    saved = set.intersection(
        *({*runs[0], *runs[0].get("unknown", ())} for runs in first["samples"].values())
    )
    columns = {key: title for key, title in KINDS[first["kind"]].COLUMNS.items() if key in saved}
    table = [["Workload", "Flavor", "Runs", *columns.values(), "Speedup", *SPREAD, "Target"]]
    for name, workload in workloads.items():
        for index, (flavor, samples) in enumerate(workload["samples"].items()):
            figures = [figure(samples, key) for key in columns]
            figures[0] = bound(samples) + figures[0]
            row = ["" if index else name, flavor, str(len(samples)), *figures]
            if flavor != "stock" and "stock" in workload["samples"]:
                gain = speedups(workload)[flavor]
                row += ratio_cells(gain, mark := bound(workload["samples"]["stock"], samples))
                if flavor == "patched" and gain and not mark and workload["kind"] != "lag":
                    target = f"{workload['target']:.2f} {gain.verdict(workload['target'])}"
                    row.append(NO_VERDICT if workload.get("unthrottled") else target)
            table.append(row)
    return table


def growth_rows(workloads: dict[str, Results]) -> Rows:
    table = [["Workload", "Flavor", "Value", "Against", "Growth", *SPREAD, "Limit"]]
    for name, (first, *rest) in by_series(workloads).items():
        limit = first["sweep"]["limit"]
        for later in rest if limit or first["kind"] != "lag" else ():
            for flavor, times in growth(first, later).items():
                base = first["sweep"]["base"] or flavor
                row = [name, flavor, str(later["sweep"]["value"])]
                row.append(f"{base} at {first['sweep']['value']}")
                row += ratio_cells(times, bound(later["samples"][flavor], first["samples"][base]))
                if flavor == "patched" and times and limit:
                    row.append(f"{limit:.2f} {times.verdict_below(limit)}")
                table.append(row)
    return table


def gain_cells(workload: Results, before: str, after: str) -> list[str]:
    cost, samples = costs(workload), workload["samples"]
    gain = ratio(workload["kind"], cost[before], cost[after])
    return ratio_cells(gain, bound(samples[before], samples[after]))


def share_rows(workloads: dict[str, Results]) -> Rows:
    """Each side such as recovery/0005 against the one before it in its topic."""
    table = [["Workload", "Flavor", "Against", "Speedup", *SPREAD]]
    for name, workload in workloads.items():
        cost, latest = costs(workload), dict[str, str]()
        for flavor in sorted(flavor for flavor in cost if "/" in flavor and "+" not in flavor):
            topic = flavor.partition("/")[0]
            before, latest[topic] = latest.get(topic, "stock"), flavor
            if before in cost:
                table.append([name, flavor, before, *gain_cells(workload, before, flavor)])
    return table


def setting_rows(workloads: dict[str, Results]) -> Rows:
    """Each side that adds settings, against the side without them."""
    table = [["Workload", "Flavor", "Against", "Speedup", *SPREAD]]
    for name, workload in workloads.items():
        for side in workload["samples"]:
            if (base := base_of(side)) != side and base in workload["samples"]:
                table.append([name, side, base, *gain_cells(workload, base, side)])
    return table


def rival_rows(workloads: dict[str, Results]) -> Rows:
    table = [["Workload", "Flavor", "Against", "Speedup", *SPREAD]]
    for name, workload in workloads.items():
        if {"autoprewarm", "patched"} <= workload["samples"].keys():
            cells = gain_cells(workload, "autoprewarm", "patched")
            table.append([name, "patched", "autoprewarm", *cells])
    return table


def estimate_rows(workloads: dict[str, Results]) -> Rows:
    table = [["Workload", "Flavor", "Runs", "Longest redo (s)", "Ratio", *SPREAD]]
    for name, workload in workloads.items():
        for flavor, samples in workload["samples"].items():
            if runs := [run for run in samples if "estimate_seconds" in run]:
                estimates, times = ([r[f"{k}_seconds"] for r in runs] for k in ("estimate", "redo"))
                row = [name, flavor, str(len(runs)), f"{max(times):.2f}"]
                table.append(row + ratio_cells(stats.speedup(estimates, times)))
    return table


def client_rows(workloads: dict[str, Results]) -> Rows:
    table = [["Workload", "Flavor", "Runs", "Span (s)", "Commits", "Ratio", *SPREAD, "Target"]]
    for name, workload in workloads.items():
        clients = workload.get("clients", {"samples": {}})
        for index, (flavor, runs) in enumerate(clients["samples"].items()):
            row = ["" if index else name, flavor, str(len(runs)), str(clients["span"])]
            row.append(figure(runs, "commits"))
            if flavor != "stock" and "stock" in clients["samples"]:
                row += ratio_cells(gain := commit_ratio(clients, flavor))
                if flavor == "patched" and gain:
                    row.append(f"1.00 {gain.verdict(1)}")
            table.append(row)
    return table


def overlap_rows(workloads: dict[str, Results]) -> Rows:
    times = {"seconds": "Restore (s)", "fetch_seconds": "Fetching alone (s)"}
    times["replay_seconds"] = "Replaying alone (s)"
    table = [["Workload", "Flavor", *times.values(), "Ratio", *SPREAD, "Limit"]]
    for name, workload in workloads.items():
        limit = workload.get("overlap_limit")
        for flavor, runs in workload["samples"].items() if limit else ():
            row = [name, flavor, *(figure(runs, key) for key in times), *ratio_cells(overlap(runs))]
            if limit and flavor == "patched":
                row.append(f"{limit:.2f} {overlap(runs).verdict_below(limit)}")
            table.append(row)
    return table


def rate_rows(workloads: dict[str, Results]) -> Rows:
    table = [["Workload", "Flavor", "Flat up to", "Grows at", "Ratio", "Target"]]
    for name, series in by_series(workloads).items():
        sides = series[0]["samples"] if series[0]["kind"] == "lag" else {}
        bounds = {flavor: rate_bounds(series, flavor) for flavor in sides}
        base, target = bounds.get("stock", (None, None))[1], series[0]["target"]
        for flavor, (flat, grows) in bounds.items():
            row = [name, flavor, str(flat or "none"), str(grows or "none")]
            if base and flavor != "stock":
                row.append(f"{(flat or 0) / base:.2f}")
            if base and flavor == "patched":
                missed = "missed" if grows and grows <= target * base else "undecided"
                row.append(f"{target:.2f} {'met' if (flat or 0) >= target * base else missed}")
            table.append(row)
    return table


def page_rows(workloads: dict[str, Results]) -> Rows:
    table = [["Workload", "Flavor", "Against", "Pages", "Different", "Verdict"]]
    for name, workload in workloads.items():
        for flavor, found in workload.get("pages", {}).items():
            counts = [str(found[key]) for key in ("pages", "different")]
            verdict = "DIFFERENT" if found["different"] else "the same pages"
            table.append([name, flavor, found["against"], *counts, verdict])
    return table


def differences(results: Results) -> Iterator[str]:
    for workload in results["workloads"].values():
        for flavor, found in workload.get("pages", {}).items():
            if found["different"]:
                yield (
                    f"{flavor} and {found['against']} arrived at different pages, such as "
                    f"{'; '.join(found['examples'])}."
                )


def conditions(workloads: dict[str, Results]) -> Iterator[str]:
    """The kind's legend, with the exceptions to it and whatever was simulated."""
    kind = KINDS[next(iter(workloads.values()))["kind"]]
    yield kind.LEGEND
    for side in dict.fromkeys(side for each in workloads.values() for side in each["samples"]):
        if kind.DURABLE and (fsync := settings_of(side).get("fsync", "on")) != "on":
            yield f"The side {side} is an exception: it runs with fsync={fsync}."
    simulated: dict[str, dict[str, None]] = {}
    for name, workload in workloads.items():
        for key, text in SIMULATED.items():
            if key in workload:
                names = simulated.setdefault(text.format(1000 * workload[key]), {})
                names[workload.get("sweep", {}).get("series", name)] = None
    yield from (f"Simulated in {', '.join(names)}: {text}." for text, names in simulated.items())


def tables(workloads: dict[str, Results]) -> Iterator[tuple[Rows, str]]:
    """A section's tables, each with its header and its legend."""
    for table, legend in (
        (main_rows(workloads), " ".join(conditions(workloads))),
        (page_rows(workloads), PAGE_LEGEND),
        (overlap_rows(workloads), OVERLAP_LEGEND),
        (rate_rows(workloads), RATE_LEGEND),
        (growth_rows(workloads), GROWTH_LEGEND),
        (share_rows(workloads), SHARE_LEGEND),
        (setting_rows(workloads), SETTING_LEGEND),
        (rival_rows(workloads), RIVAL_LEGEND),
        (estimate_rows(workloads), ESTIMATE_LEGEND),
        (client_rows(workloads), CLIENT_LEGEND),
    ):
        for cell, reason in ((TOO_SHORT, TOO_SHORT_LEGEND), (NO_VERDICT, NO_VERDICT_LEGEND)):
            if any(cell in row for row in table):
                legend += f" {reason}"
        if table[1:]:
            yield [row + [""] * (len(table[0]) - len(row)) for row in table], legend


def describe(results: Results) -> str:
    machine = results["machine"]
    builds = {
        f"{name} from {flavor['origin']}" if flavor.get("origin") else flavor["compiler"]
        for name, flavor in results["flavors"].items()
    }
    return (
        f"{machine['cpu']}, {machine['cores']} cores, {'' if machine['avx2'] else 'no '}AVX2, "
        f"{machine['memory_gb']} GB, Linux {machine['kernel']}, {machine['filesystem']}, "
        f"{', '.join(sorted(builds))}; {results['date'][:10]}."
    )


def side_rows(results: Results) -> Rows:
    """What each side is, in results that record it."""
    return [
        [
            name,
            side["version"] or f"Built from git tree {side['tree'][:10]}",
            side["sha256"][:12],
        ]
        for name, side in results["flavors"].items()
        if "sha256" in side
    ]


def warnings(results: Results) -> Iterator[str]:
    yield from results.get("warnings", ())
    yield from differences(results)
    for name, workload in results["workloads"].items():
        if "load" in workload:
            yield LOADED.format(name, workload["load"])
        counts = {"while it was prepared": workload.get("failed", 0)}
        for flavor, runs in workload["samples"].items():
            later = workload["clients"]["samples"][flavor] if "clients" in workload else []
            counts[f"on {flavor}"] = sum(run.get("failed", 0) for run in runs + later)
        if failed := [f"{count} {where}" for where, count in counts.items() if count]:
            yield (
                f"pgbench transactions of {name} failed, from deadlocks or serialization "
                f"failures: {', '.join(failed)}. They are in no latency and no tps."
            )


def warn(warning: str) -> None:
    console.print(f"WARNING: {warning}", style="bold red")


def show(results: Results) -> None:
    for (header, *body), legend in chain(*map(tables, sections(results).values())):
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False, show_edge=False)
        for title in header:
            table.add_column(title.replace(" ", "\n"), no_wrap=True)
        for row in body:
            table.add_row(*row)
        # A narrow terminal may wrap the lines, but no figure is cut short.
        table.width = console.measure(table, options=console.options.update_width(200)).maximum
        console.print()
        console.print(table, crop=False)
        console.print(legend)
    console.print(LEGEND)
    for warning in warnings(results):
        warn(warning)


def markdown_table(header: list[str], *body: list[str]) -> str:
    rows = [[cell.replace("|", r"\|") for cell in row] for row in [header, *body]]
    rows.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def image(text: str, name: str) -> str:
    return f"![{text}]({quote(name, safe='@')}.png)"


def write(results: Results, folder: Path) -> Path:
    from pgseries.bench.reports import charts  # matplotlib is slow to import, and only needed here

    parts = ["# Benchmark report", describe(results)]
    parts += [*(f"**Warning:** {warning}" for warning in warnings(results)), LEGEND]
    for title, workloads in sections(results).items():
        draw = charts.draw_sweep if by_series(workloads) else charts.draw_comparison
        draw(workloads, folder / f"{title}.png")
        parts += [f"## {title.capitalize()}", image("The table as a chart", title)]
        for table, legend in tables(workloads):
            parts += [markdown_table(*table), legend]
        for name, workload in workloads.items():
            if "clients" in workload:
                charts.draw_commits(workload["clients"], folder / f"{name}-clients.png")
                parts += [f"### Clients of {name}", image("Commits over time", f"{name}-clients")]
            if workload["kind"] == "service":
                charts.draw_service(workload, folder / f"{name}-seconds.png")
                parts += [f"### Each second of {name}", image("The load served", f"{name}-seconds")]
            if workload["kind"] in ("standby", "lag"):
                charts.draw_lag(workload, folder / f"{name}-lag.png")
                parts += [f"### Lag of {name}", image("Lag over time", f"{name}-lag")]
            if workload["kind"] in ("latency", "tail", "throughput"):
                charts.draw_timeline(workload, folder / f"{name}-timeline.png")
                charts.draw_distribution(workload, folder / f"{name}-distribution.png")
                parts.append(f"### Timeline and distribution of {name}")
                parts += [image(x, f"{name}-{x}") for x in ("timeline", "distribution")]
            if profiles := workload["profiles"]:
                columns = [[f"{s:.1f}% `{symbol}`" for s, symbol in p] for p in profiles.values()]
                top = [list(row) for row in zip(*columns, strict=False)][:12]
                parts += [f"### Profile of {name}", markdown_table(list(profiles), *top)]

    descriptions = {
        w.get("workload", name): [
            w["description"],
            ", ".join(f"{k}={v}" for k, v in w["variables"].items()),
        ]
        for name, w in results["workloads"].items()
    }
    body = [[name, *cells] for name, cells in descriptions.items()]
    parts += ["## Workloads", markdown_table(["Workload", "What it does", "Size"], *body)]
    if sides := side_rows(results):
        parts += ["## Sides", markdown_table(["Side", "What it is", "SHA-256 of postgres"], *sides)]
    page = folder / "report.md"
    page.write_text("\n\n".join(parts) + "\n", "utf-8")
    return page
