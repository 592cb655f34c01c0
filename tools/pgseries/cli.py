"""The command line."""

import errno
import fnmatch
import math
import os
import random
import signal
import sys
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

import click
from click.core import ParameterSource

from pgseries import (
    build,
    cluster,
    crash,
    dist,
    folders,
    layout,
    mail,
    packages,
    rebase,
    series,
    session,
    settings,
    testing,
    volume,
)
from pgseries.bench import own, report, runner, workload
from pgseries.bench.trial import VARIANTS
from pgseries.ui import DISK_FULL, Failure, console

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
SIDES = [*build.FLAVORS, *VARIANTS]
FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
DIR_OPTION = click.option(
    "--dir", "directory", type=FOLDER, help="Where to run.  [default: build/scratch]"
)
SETTINGS_OPTION = click.option(
    "--settings", "conf", type=FILE, help="Server settings, written as in postgresql.conf."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.pass_context
def cli(context: click.Context) -> None:
    """Build, test and measure a patch series for PostgreSQL."""
    if layout.IS_INSTALLED and context.invoked_subcommand in ("export", "rebase", "test"):
        raise Failure(f"{context.invoked_subcommand} needs a checkout: run ./pgseries in one.")


@cli.command("apply")
@click.option("--tarball", type=FILE, help="Take the release from this file, not a download.")
@click.option("--force", is_flag=True, help="Move unexported commits to a branch of their own.")
def apply_command(tarball: Path | None, force: bool) -> None:
    """Make the branch in postgres/ from patches/."""
    series.apply(tarball, force)


@cli.command("export")
def export_command() -> None:
    """Write the branch in postgres/ to patches/."""
    series.export()


@cli.command("mail")
@click.argument("topic")
@click.option("-v", "version", required=True, type=click.IntRange(1), help="The N of vN-0001-...")
@click.option("--output", type=FOLDER, help="A new folder.  [default: build/mail/TOPIC-vN]")
def mail_command(topic: str, version: int, output: Path | None) -> None:
    """Write a topic's patches and cover letter, ready to attach. Sends nothing."""
    for path in mail.write(topic, version, output):
        console.print(path)


@cli.command("rebase")
@click.option("--tarball", type=FILE, help="The source tarball of another release.")
@click.option("--clone", type=EXISTING_FOLDER, help="Your clone of PostgreSQL. It is only read.")
@click.option("--branch", help="A branch, tag or commit of that clone.  [default: HEAD]")
@click.option("--continue", "go_on", is_flag=True, help="Go on after a conflict.")
@click.option("--abort", is_flag=True, help="Give up after a conflict.")
def rebase_command(
    tarball: Path | None, clone: Path | None, branch: str | None, go_on: bool, abort: bool
) -> None:
    """Move patches/ and upstream.toml to another release, or to a branch of a clone."""
    if sum(map(bool, (tarball, clone, go_on, abort))) != 1 or (branch and not clone):
        raise click.UsageError("Give one of --tarball, --clone [--branch], --continue and --abort.")
    if tarball:
        rebase.start(tarball, None)
    elif clone:
        rebase.start(clone, branch or "HEAD")
    elif go_on:
        rebase.finish()
    else:
        rebase.abort()


@cli.command("build")
@click.argument("flavors", nargs=-1, type=click.Choice(list(build.FLAVORS)))
def build_command(flavors: tuple[str, ...]) -> None:
    """Install flavors to build/FLAVOR/bin (default: patched)."""
    for flavor in flavors or ("patched",):
        console.print(f"{flavor} is installed in {build.build(flavor).bin}")


@cli.command("run")
@click.option("--flavor", default="patched", type=click.Choice(list(build.FLAVORS)))
@SETTINGS_OPTION
@DIR_OPTION
@click.argument("psql_args", nargs=-1, metavar="[-- PSQL_OPTION...]")
def run_command(
    flavor: str, conf: Path | None, directory: Path | None, psql_args: tuple[str, ...]
) -> int:
    """Open psql on a scratch server, which is deleted when psql ends."""
    values, directory = settings.read(conf), usable(directory)
    bin_dir = build.build(flavor).bin
    if conf:
        settings.try_out(conf, values, bin_dir, directory)
    return session.run(bin_dir, directory, values, psql_args)


@cli.command("dist")
@click.option("--source-only", is_flag=True, help="Leave out the binaries, and compile nothing.")
def dist_command(source_only: bool) -> None:
    """Write the patched source and relocatable binaries to dist/, with checksums."""
    for path in dist.write(source_only):
        console.print(path)


@cli.command("test")
@click.option("--world", is_flag=True, help="Add all upstream suites, and the tests against stock.")
def test_command(world: bool) -> None:
    """Lint, and run the tooling's, the core and the series' tests."""
    testing.run(world)


def split(values: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))


def select_sides(patterns: list[str]) -> list[str]:
    partial = list(build.partial_flavors())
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


def usable(directory: Path | None) -> Path:
    directory = directory or layout.build_dir("scratch")
    with cluster.scratch_dir(directory):
        return directory


def parse_scale(text: str) -> float | None:
    if text == "full":
        return None
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise Failure(f"--scale takes a positive number or 'full', not {text!r}.")


@cli.command("bench")
@click.option(
    "-w", "--workload", "names", multiple=True, default=["hot,partitions"], metavar="NAME,...",
    help="Workloads, patterns such as 'ckpt-*', or 'all'.",
)  # fmt: skip
@click.option(
    "-f", "--flavor", "flavors", multiple=True, metavar="NAME,...",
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
    flavors: tuple[str, ...],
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
    chosen = split(flavors) or (["stock", "patched"] if named else [])
    workloads = [
        replace(each, flavors=select_sides(chosen or each.flavors), settings=each.settings | values)
        for each in workloads
    ]
    if interleave:
        if others := [each.name for each in workloads if each.kind != "recovery"]:
            raise Failure(f"--interleave is for recovery workloads, and {others[0]} is none.")
        workloads = [replace(each, kind="interleaved") for each in workloads]
    output = output or layout.build_root() / "results" / f"{datetime.now():%Y%m%d-%H%M%S}"
    folders.require_new(output)
    directory = usable(directory)
    workloads = runnable(workloads, None if throttle else directory)
    if perf:
        packages.require(packages.PROFILE)
    if throttle:
        volume.require("--throttle", directory, throttled=True)

    sides = dict.fromkeys(name for each in workloads for name in each.flavors)
    build_once = cache(lambda flavor: named.get(flavor) or build.build(flavor))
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


@cli.command("report")
@click.argument("results_file", type=FILE)
def report_command(results_file: Path) -> None:
    """Print saved results, and write their report beside them."""
    with report.loaded(results_file) as results:
        report.show(results)
        console.print(f"Report: {report.write(results, results_file.parent)}")


@cli.command("crash")
@click.option("--rounds", default=20, type=click.IntRange(1), help="How often to kill the server.")
@click.option("--seed", type=int, help="Repeat a run's choices.  [default: random]")
@click.option("--flavor", default="patched", type=click.Choice(list(build.FLAVORS)))
@DIR_OPTION
@click.option("--power-cut", is_flag=True, help="Lose unsynced data too, on a loop volume (root).")
def crash_command(
    rounds: int, seed: int | None, flavor: str, directory: Path | None, power_cut: bool
) -> None:
    """Kill a busy server again and again, and check that no commit is lost."""
    directory = usable(directory)
    if power_cut:
        volume.require("--power-cut", directory, throttled=False)
    bin_dir = build.build(flavor).bin
    seed = random.getrandbits(32) if seed is None else seed
    with volume.scratch(directory, throttled=False) if power_cut else nullcontext() as disk:
        where, cut = (disk.path, disk.cut_power) if disk else (directory, None)
        tally = crash.run(bin_dir, where, rounds, seed, cut)
    what = "power cuts" if power_cut else "kills"
    console.print(
        f"{rounds} {what}, {tally['interrupted']} of them in mid-checkpoint, around "
        f"{tally['checkpoints']} complete checkpoints: all {tally['commits']} commits were kept."
    )


def interrupt(*_: object) -> None:
    # A second Ctrl-C must not cut short the stopping of servers.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main() -> None:
    os.umask(0o022)  # the unprivileged account reads what we write
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    status = 1
    try:
        sys.exit(cli.main(prog_name="pgseries", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        message, status = "Interrupted. Nothing is left running; run the command again.", 130
    except Failure as error:
        message = str(error)
    except OSError as error:
        message = DISK_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else str(error)
    print(f"pgseries: {message}", file=sys.stderr)
    sys.exit(status)
