"""The command line."""

import errno
import os
import random
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from pgseries.bench import commands
from pgseries.build import dist, flavors
from pgseries.series import mail, patchset, rebase
from pgseries.server import psql, settings
from pgseries.server.options import DIR_OPTION, SETTINGS_OPTION, usable
from pgseries.system import paths, volume
from pgseries.system.option_types import EXISTING_FOLDER, FILE, FOLDER, split
from pgseries.system.ui import DISK_FULL, Failure, console
from pgseries.verify import check, crash, testing

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.pass_context
def cli(context: click.Context) -> None:
    """Build, test and measure a patch series for PostgreSQL."""
    if paths.IS_INSTALLED and context.invoked_subcommand in ("check", "export", "rebase", "test"):
        raise Failure(f"{context.invoked_subcommand} needs a checkout: run ./pgseries in one.")


@cli.command("apply")
@click.option("--tarball", type=FILE, help="Take the release from this file, not a download.")
@click.option("--force", is_flag=True, help="Move unexported commits to a branch of their own.")
def apply_command(tarball: Path | None, force: bool) -> None:
    """Make the branch in postgres/ from patches/."""
    patchset.apply(tarball, force)


@cli.command("export")
def export_command() -> None:
    """Write the branch in postgres/ to patches/."""
    patchset.export()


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
@click.argument("names", nargs=-1, metavar="[FLAVOR]...", type=click.Choice(list(flavors.FLAVORS)))
def build_command(names: tuple[str, ...]) -> None:
    """Install flavors to build/FLAVOR/bin (default: patched)."""
    for flavor in names or ("patched",):
        console.print(f"{flavor} is installed in {flavors.build(flavor).bin}")


@cli.command("run")
@click.option("--flavor", default="patched", type=click.Choice(list(flavors.FLAVORS)))
@SETTINGS_OPTION
@DIR_OPTION
@click.argument("psql_args", nargs=-1, metavar="[-- PSQL_OPTION...]")
def run_command(
    flavor: str, conf: Path | None, directory: Path | None, psql_args: tuple[str, ...]
) -> int:
    """Open psql on a scratch server, which is deleted when psql ends."""
    values, directory = settings.read(conf), usable(directory)
    bin_dir = flavors.build(flavor).bin
    if conf:
        settings.try_out(conf, values, bin_dir, directory)
    return psql.run(bin_dir, directory, values, psql_args)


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


@cli.command("check")
@click.argument("parts", nargs=-1)
@click.option("--list", "only_list", is_flag=True, help="List the parts, and run nothing.")
def check_command(parts: tuple[str, ...], only_list: bool) -> None:
    """Build and test the series in many ways (default: all), and print a table."""
    if only_list:
        check.describe()
    else:
        check.run(split(parts))


cli.add_command(commands.bench_command)
cli.add_command(commands.report_command)


@cli.command("crash")
@click.option("--rounds", default=20, type=click.IntRange(1), help="How often to kill the server.")
@click.option("--seed", type=int, help="Repeat a run's choices.  [default: random]")
@click.option("--flavor", default="patched", type=click.Choice(list(flavors.FLAVORS)))
@DIR_OPTION
@click.option("--power-cut", is_flag=True, help="Lose unsynced data too, on a loop volume (root).")
def crash_command(
    rounds: int, seed: int | None, flavor: str, directory: Path | None, power_cut: bool
) -> None:
    """Kill a busy server again and again, and check that no commit is lost."""
    directory = usable(directory)
    if power_cut:
        volume.require("--power-cut", directory, throttled=False)
    bin_dir = flavors.build(flavor).bin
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
