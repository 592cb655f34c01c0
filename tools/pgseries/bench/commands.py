"""The command lines of bench and report."""

import fnmatch
import math
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

import click
from click.core import ParameterSource

from pgseries.bench import own, report, runner, workload
from pgseries.bench.trial import VARIANTS
from pgseries.build import flavors
from pgseries.server import cluster, settings
from pgseries.server.options import DIR_OPTION, SETTINGS_OPTION, usable
from pgseries.system import packages, paths, volume, write_guard
from pgseries.system.option_types import EXISTING_FOLDER, FILE, FOLDER, split
from pgseries.system.ui import Failure, console

SIDES = [*flavors.FLAVORS, *VARIANTS]


def select_sides(patterns: list[str]) -> list[str]:
    partial = list(flavors.partial_flavors())
    names = [name for each in patterns for name in fnmatch.filter(partial, each) or [each]]
    if unknown := [name for name in names if name not in (*SIDES, *partial)]:
        raise Failure(
            f"Unknown flavor {unknown[0]!r}. Choose from: {', '.join([*SIDES, *partial])}."
        )
    return list(dict.fromkeys(names))


def runnable(workloads: list[workload.Workload], directory: Path | None) -> list[workload.Workload]:
    kept = []
    for each in workloads:
        if reason := runner.obstacle(each, directory):
            console.print(f"Skipping {each.name}: {reason}.")
        else:
            kept.append(each)
    if not kept:
        raise Failure("No workload is left to run.")
    return kept


def parse_scale(text: str) -> float | None:
    if text == "full":
        return None
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise Failure(f"--scale takes a positive number or 'full', not {text!r}.")


@click.command("bench")
@click.option(
    "-w", "--workload", "names", multiple=True, default=["hot,partitions"], metavar="NAME,...",
    help="Workloads, patterns such as 'ckpt-*', or 'all'.",
)  # fmt: skip
@click.option(
    "-f", "--flavor", "side_names", multiple=True, metavar="NAME,...",
    help=f"Sides to compare: {', '.join(SIDES)}; or a topic up to one patch, as in "
    "recovery/0002 and 'recovery/*'.  [default: each workload's own]",
)  # fmt: skip
@click.option("--stock", type=EXISTING_FOLDER, metavar="BIN", help="Use this install as stock.")
@click.option("--patched", type=EXISTING_FOLDER, metavar="BIN", help="Use this one as patched.")
@click.option("--script", type=FILE, help="Your pgbench script, in place of a workload.")
@click.option("--setup", type=FILE, help="SQL that makes its tables.  [default: pgbench's own]")
@click.option(
    "--measure", default="throughput", type=click.Choice(["throughput", "recovery"]),
    help="The script's tps, or the replay of its WAL.",
)  # fmt: skip
@click.option("--clients", default=4, type=click.IntRange(1), help="How many run the script.")
@click.option("--seconds", default=10, type=click.IntRange(1), help="How long they run it.")
@SETTINGS_OPTION
@click.option("--scale", default="0.3", help="A factor on the sizes, or 'full': as published.")
@click.option("--pairs", default=6, type=click.IntRange(1), help="Timed runs of each flavor.")
@click.option(
    "--max-pairs", default=0, type=click.IntRange(0), show_default=False,
    help="Add pairs, up to this many, until the interval decides the target.",
)  # fmt: skip
@DIR_OPTION
@click.option("--throttle", is_flag=True, help=f"Run on a scratch volume {volume.THROTTLE} (root).")
@click.option(
    "--read-ahead", default=4096, type=click.IntRange(0), metavar="KB",
    help="Of that volume. It limits the size of the kernel's folios.",
)  # fmt: skip
@click.option("--output", type=FOLDER, help="A new folder.  [default: build/results/TIME]")
@click.option("--interleave", is_flag=True, help="Replay on one core at once; compare CPU time.")
@click.option("--perf", is_flag=True, help="Add a perf profile of each flavor.")
@click.option("--list", "only_list", is_flag=True, help="List the workloads, and run nothing.")
def bench_command(
    names: tuple[str, ...],
    side_names: tuple[str, ...],
    stock: Path | None,
    patched: Path | None,
    script: Path | None,
    setup: Path | None,
    measure: str,
    clients: int,
    seconds: int,
    conf: Path | None,
    scale: str,
    pairs: int,
    max_pairs: int,
    directory: Path | None,
    throttle: bool,
    read_ahead: int,
    output: Path | None,
    interleave: bool,
    perf: bool,
    only_list: bool,
) -> None:
    """Time recovery, checkpoints or queries on real clusters, and print stock against patched."""
    if only_list:
        for each in workload.select(["all"]):
            console.print(f"{each.name:18} {each.description}")
        return

    # Check every argument before the builds, which take minutes.
    context = click.get_current_context()
    given = {
        n for n in context.params if context.get_parameter_source(n) != ParameterSource.DEFAULT
    }
    if script and "names" in given:
        raise Failure("--script takes the place of --workload. Give one of them.")
    if not script and (idle := given & {"setup", "measure", "clients", "seconds"}):
        raise Failure(f"--{min(idle)} needs --script.")
    if script:
        workloads = [context.with_resource(own.workload(script, setup, measure, clients, seconds))]
    else:
        workloads = workload.select(split(names))
    factor, values = parse_scale(scale), settings.read(conf)
    named = {side: own.install(at) for side, at in (("stock", stock), ("patched", patched)) if at}
    chosen = split(side_names) or (["stock", "patched"] if named else [])
    workloads = [
        replace(each, flavors=select_sides(chosen or each.flavors), settings=each.settings | values)
        for each in workloads
    ]
    if interleave:
        if others := [each.name for each in workloads if each.kind != "recovery"]:
            raise Failure(f"--interleave is for recovery workloads, and {others[0]} is none.")
        workloads = [replace(each, kind="interleaved") for each in workloads]
    output = output or paths.build_root() / "results" / f"{datetime.now():%Y%m%d-%H%M%S}"
    write_guard.require_new(output)
    directory = usable(directory)
    workloads = runnable(workloads, None if throttle else directory)
    if perf:
        packages.require(packages.PROFILE)
    if throttle:
        volume.require("--throttle", directory, throttled=True)

    sides = dict.fromkeys(name for each in workloads for name in each.flavors)
    build_once = cache(lambda flavor: named.get(flavor) or flavors.build(flavor))
    installs = {side: build_once("stock" if side in VARIANTS else side) for side in sides}
    if measure == "recovery" and len({cluster.major_version(i.bin) for i in installs.values()}) > 1:
        raise Failure("--measure recovery needs one major version, so that all replay one WAL.")
    if conf:
        for install in set(installs.values()):
            settings.try_out(conf, values, install.bin, directory)
    output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        storage = ""
        if throttle:
            disk = stack.enter_context(volume.scratch(directory, throttled=True))
            stack.enter_context(disk.read_ahead(read_ahead))
            directory, storage = disk.path, f"{volume.THROTTLE} with {read_ahead} kB read-ahead"
        options = runner.Options(factor, pairs, max_pairs, directory, output, perf, storage)
        results = runner.run(workloads, installs, options)
    report.show(results)
    console.print(f"Results: {output}/results.json\nReport:  {report.write(results, output)}")


@click.command("report")
@click.argument("results_file", type=FILE)
def report_command(results_file: Path) -> None:
    """Print saved results, and write their report beside them."""
    with report.loaded(results_file) as results:
        report.show(results)
        console.print(f"Report: {report.write(results, results_file.parent)}")
