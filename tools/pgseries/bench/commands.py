"""The command lines of bench and report."""

import math
from dataclasses import replace
from os.path import isfile
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pgseries.bench import plan, sides
from pgseries.bench.backup import stage
from pgseries.bench.options import Backup, Rounds, Script, Sides, Storage
from pgseries.bench.reports import report
from pgseries.bench.workloads import own, workload_file
from pgseries.bench.workloads.workload import EVENTS
from pgseries.server import settings
from pgseries.server.options import DIR_OPTION, SETTINGS_OPTION
from pgseries.system import shell, volume
from pgseries.system.option_types import EXISTING_FOLDER, FILE, FOLDER, split
from pgseries.system.ui import Failure, console


def parse_scale(text: str) -> float | None:
    if text == "full":
        return None
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise Failure(f"--scale takes a positive number or 'full', not {text!r}.")


def check_backup_options(given: set[str]) -> None:
    def option(names: set[str]) -> str:
        return "--" + min(names).replace("_", "-").replace("names", "workload").replace(
            "overrides", "set"
        )

    if "allow_network" in given and "restore_command" not in given:
        raise Failure("--allow-network needs --restore-command.")
    if "database" in given and "scripts" not in given:
        raise Failure("--database needs --script.")
    if "path" not in given:
        if idle := given & {
            "archive",
            "restore_command",
            "tablespace",
            "preload",
            "overrides",
            "database",
        }:
            raise Failure(f"{option(idle)} needs --backup.")
    elif idle := given & {"names", "scale", "throttle", "interleave"}:
        raise Failure(f"{option(idle)} does not go with --backup.")
    elif {"archive", "restore_command"} <= given:
        raise Failure("--restore-command takes the place of --archive. Give one of them.")


@click.command("bench")
@click.option(
    "-w", "--workload", "names", multiple=True, default=["service-crash,bank"],
    metavar="NAME,...",
    help="Workloads, patterns such as 'ckpt-*', 'all', or paths of your own TOML files.",
)  # fmt: skip
@click.option(
    "-f", "--flavor", "flavors", multiple=True, metavar="NAME,...",
    help=f"Sides to compare: {', '.join(sides.NAMES)}; or a topic up to one patch, as in "
    "recovery/0002 and 'recovery/*'. Add settings to one as in stock+recovery_prefetch=off.  "
    "[default: each workload's own]",
)  # fmt: skip
@click.option("--stock", type=EXISTING_FOLDER, metavar="BIN", help="Use this install as stock.")
@click.option("--patched", type=EXISTING_FOLDER, metavar="BIN", help="Use this one as patched.")
@click.option(
    "--script", "scripts", multiple=True, metavar="FILE[@WEIGHT]",
    help="Your pgbench script, in place of a workload. Repeat it for a mix.",
)  # fmt: skip
@click.option("-D", "--define", multiple=True, metavar="NAME=VALUE", help="A variable of those.")
@click.option(
    "-M", "--protocol", default="simple", type=click.Choice(["simple", "extended", "prepared"]),
    help="How pgbench sends their queries.",
)  # fmt: skip
@click.option("--setup", type=FILE, help="SQL that makes its tables.  [default: pgbench's own]")
@click.option(
    "--measure", default="throughput",
    type=click.Choice(["throughput", "service", "recovery", "outage"]),
    help="The script's tps, the seconds of it that an event costs, the replay of its WAL, or the "
    "whole outage after a crash.",
)  # fmt: skip
@click.option(
    "--event", default="crash", type=click.Choice(EVENTS), help="What interrupts the service."
)
@click.option(
    "-R", "--rate", type=click.IntRange(1), help="The transactions a second that are offered to it."
)
@click.option("--clients", default=4, type=click.IntRange(1), help="How many run the script.")
@click.option(
    "--seconds", type=click.IntRange(1),
    help=f"How long they run it.  [default: {own.SECONDS}; for an outage, one checkpoint cycle]",
)  # fmt: skip
@click.option(
    "--backup", "--crashed", "path", metavar="PATH",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    help="Time the restore of your base backup or crashed data directory, which is only read. "
    "With --script, measure that on the restored copy.",
)  # fmt: skip
@click.option("--archive", type=EXISTING_FOLDER, help="The folder with its WAL.")
@click.option("--restore-command", metavar="COMMAND", help="Or what fetches that, with %f and %p.")
@click.option(
    "--allow-network", is_flag=True,
    help="Let that command reach other machines. Give it credentials that can only read.",
)  # fmt: skip
@click.option(
    "--tablespace", multiple=True, metavar="OID=FOLDER", help="Where a tablespace's copy lies."
)
@click.option("--preload", multiple=True, metavar="LIBRARY", help="A library that its WAL needs.")
@click.option("--database", help="Its database for the script.  [default: the only one of yours]")
@click.option(
    "--set", "overrides", multiple=True, metavar="NAME=VALUE",
    help="A setting for the backup's copy that overrides every file.",
)  # fmt: skip
@SETTINGS_OPTION
@click.option("--scale", default="0.3", help="A factor on the sizes, or 'full': as published.")
@click.option("--pairs", default=6, type=click.IntRange(1), help="Timed runs of each flavor.")
@click.option(
    "--max-pairs", default=0, type=click.IntRange(0), show_default=False,
    help="Add pairs, up to this many, until the interval decides the target.",
)  # fmt: skip
@click.option(
    "--client-pairs", default=2, type=click.IntRange(0),
    help="More runs of an outage, in which clients work after the opening; 0 for none.",
)  # fmt: skip
@click.option(
    "--client-seconds", type=click.IntRange(0),
    help="How long they go on after stock has opened.  [default: 60, times a --scale below 1]",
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
@click.option(
    "--deadline", default=shell.LONG, type=click.IntRange(1), metavar="SECONDS",
    help="Give up if one load, replay or query takes longer.",
)  # fmt: skip
@click.option("--list", "only_list", is_flag=True, help="List the workloads, and run nothing.")
def bench_command(
    names: tuple[str, ...], scripts: tuple[str, ...], only_list: bool, **values: Any
) -> None:
    """Time stock against patched on real clusters.

    It measures lost service, outages, restores, replay, checkpoints or queries. It prints a table,
    and writes a report.
    """
    if only_list:
        for each in workload_file.select(["all"]):
            console.print(f"{each.name:18} {each.description}")
        return

    context = click.get_current_context()
    given = {
        n for n in context.params if context.get_parameter_source(n) != ParameterSource.DEFAULT
    }
    if scripts and "names" in given:
        raise Failure("--script takes the place of --workload. Give one of them.")
    if not scripts and (idle := given & vars(Script.pick(values)).keys()):
        raise Failure(f"--{min(idle)} needs --script.")
    if values["measure"] != "service" and "event" in given:
        raise Failure("--event needs --measure service.")
    if values["measure"] == "service" and not values["rate"]:
        raise Failure("--measure service needs --rate, the transactions a second to offer.")
    check_backup_options(given)
    settings.assignments(values["overrides"])
    if scripts and "deadline" not in given:
        values["deadline"] += values["seconds"] or 0
    values["scale"] = parse_scale(values["scale"])
    compared, backup = Sides.pick(values), Backup.pick(values) if values["path"] else None
    if backup:
        compared, values["scale"] = replace(compared, conf=None), 1  # the copy takes less of it
    if scripts:
        workloads = [own.workload(scripts, Script.pick(values), backup)]
    elif backup:
        workloads = [stage.workload(backup)]
    else:
        # A path may have a comma in it.
        parts = [x for name in names for x in ([name] if isfile(name) else split((name,)))]
        workloads = workload_file.select(parts, compared.named.values())
    asked = sorted(n for n in given & {"client_pairs", "client_seconds"} if values[n])
    if asked and not any(each.has_later_clients for each in workloads):
        raise Failure(f"--{asked[0].replace('_', '-')} needs an outage workload that has clients.")
    # The user's script may be unable to run a second time on the same data.
    if values["client_seconds"] == 0 or (scripts and not asked):
        values["client_pairs"] = 0
    plan.bench(workloads, compared, Storage.pick(values), Rounds.pick(values))


@click.command("report")
@click.argument("results_file", type=FILE)
def report_command(results_file: Path) -> None:
    """Print saved results, and write their report."""
    with report.loaded(results_file) as results:
        report.show(results)
        console.print(f"Report: {report.write(results, results_file.parent)}")
