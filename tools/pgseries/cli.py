"""The verbs and their options."""

import inspect
import random
from pathlib import Path

import click

from pgseries import __version__
from pgseries.bench import commands
from pgseries.build import deb, dist, flavors
from pgseries.series import mail, patchset, rebase, source
from pgseries.server import psql, settings
from pgseries.server.options import DIR_OPTION, SETTINGS_OPTION, usable
from pgseries.system import paths
from pgseries.system.option_types import EXISTING_FOLDER, FILE, FOLDER, split
from pgseries.system.ui import Failure, console
from pgseries.verify import check, crash, crash_help, crash_standby, testing
from pgseries.verify.drills import command as drills
from pgseries.verify.drills import generate, steps

# Click does not wrap a paragraph that starts with \b.
FLAVORS_HELP = "\b\nA flavor is one build of PostgreSQL:\n" + "\n".join(
    f"  {name:8} {flavor.summary}" for name, flavor in flavors.FLAVORS.items()
)
FLAVOR = click.Choice(list(flavors.FLAVORS))
FLAVOR_OPTION = click.option("--flavor", default="patched", type=FLAVOR, help="The build to run.")


def show_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        console.print(f"pgseries {__version__}, for {source.read_pin()}")
        context.exit()


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog=FLAVORS_HELP,
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=show_version,
    help="Show the versions of the series and of PostgreSQL.",
)
@click.pass_context
def cli(context: click.Context) -> None:
    """Build, test and measure a patch series for PostgreSQL."""
    if paths.IS_INSTALLED and context.invoked_subcommand in ("check", "export", "rebase", "test"):
        raise Failure(f"{context.invoked_subcommand} needs a checkout: run ./pgseries in one.")


@cli.command("apply")
@click.option("--tarball", type=FILE, help="Take the release from this file, not a download.")
@click.option("--force", is_flag=True, help="Move unexported commits to a branch of their own.")
def apply_command(tarball: Path | None, force: bool) -> None:
    """Make the branch in postgres/ from patches/.

    It refuses uncommitted changes, and commits that are not exported; --force keeps those on a
    branch saved-HASH. If a patch does not apply, postgres/ stays as it was.

    The release comes from the first of these that has the right sha256: --tarball, build/cache/,
    Debian's source package, and the PostgreSQL download site. Debian's mirror is the one among
    your apt sources whose origin is Debian.
    """
    patchset.apply(tarball, force)


@cli.command("export")
def export_command() -> None:
    """Write the branch in postgres/ to patches/.

    It refuses uncommitted changes. It also refuses if patches/ has changed meanwhile, as after a
    pull; the other commands then apply first.
    """
    patchset.export()


@cli.command("mail")
@click.argument("topic")
@click.option("-v", "version", required=True, type=click.IntRange(1), help="The N of vN-0001-...")
@click.option("--output", type=FOLDER, help="A new folder.  [default: build/mail/TOPIC-vN]")
def mail_command(topic: str, version: int, output: Path | None) -> None:
    """Write a topic's patches and cover letter, ready to attach. Sends nothing.

    The letter is patches/TOPIC/README.md as plain text, with its headline figure from
    docs/results.md, the commands to apply, test and measure the topic, and its base. It must fit
    72 columns and have under 700 words. The patches of the topics underneath go into
    prerequisites/. Work that is not exported is refused, and so is a folder that is not empty.
    """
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
    """Move patches/ and upstream.toml to another release, or to a branch of a clone.

    For a tarball, upstream.toml gets your file's sha256, and the usual URL and Debian package of
    its version. For a branch, it gets the clone's path and the commit, which build, test and mail
    then use. To have the commits in your clone, run `git am /path/to/patches/*/*.patch` there.

    A conflict stops the command, which names the patch and the files. To drop that patch, run
    `git -C postgres rebase --skip` before --continue. After --abort, the commits that were rebased
    so far stay on a branch saved-HASH, but edits to the patch in conflict do not.
    """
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


@cli.command("build", epilog=FLAVORS_HELP)
@click.argument("names", nargs=-1, metavar="[FLAVOR]...", type=FLAVOR)
def build_command(names: tuple[str, ...]) -> None:
    """Build PostgreSQL and install it in build/FLAVOR/bin (default: patched)."""
    for flavor in names or ("patched",):
        console.print(f"{flavor} is installed in {flavors.build(flavor).bin}")


@cli.command("run", epilog=FLAVORS_HELP)
@FLAVOR_OPTION
@SETTINGS_OPTION
@DIR_OPTION
@click.argument("psql_args", nargs=-1, metavar="[-- PSQL_OPTION...]")
def run_command(
    flavor: str, conf: Path | None, directory: Path | None, psql_args: tuple[str, ...]
) -> int:
    """Open psql on a scratch server, which is deleted when psql ends."""
    directory = usable(directory)
    bin_dir = flavors.build(flavor).bin
    values = settings.read(conf, bin_dir, directory) if conf else {}
    return psql.run(bin_dir, directory, values, psql_args)


@cli.command("dist")
@click.option("--source-only", is_flag=True, help="Leave out the binaries, and compile nothing.")
@click.option("--deb", "as_packages", is_flag=True, help="Build Debian packages, not tarballs.")
@click.option("--no-tests", is_flag=True, help="With --deb: skip Debian's tests.")
@click.option(
    "--release",
    type=FILE,
    help="With --deb: the tarball of another minor release, or the .dsc of its source package.",
)
@click.option(
    "--without",
    multiple=True,
    metavar="TOPIC",
    help="With --deb: leave out a topic and those that build on it, or Debian's patch debian/NAME.",
)
@click.option("--stock", is_flag=True, help="With --deb: without the series, into dist/stock/.")
def dist_command(
    source_only: bool,
    as_packages: bool,
    no_tests: bool,
    release: Path | None,
    without: tuple[str, ...],
    stock: bool,
) -> None:
    """Write Debian packages, or tarballs of the source and binaries, to dist/, with checksums.

    --deb downloads Debian's packaging, merges each exported patch into the release with Debian's
    patches, and adds the result to the quilt series. dpkg-buildpackage then runs as nobody, with
    no network, in a root that mmdebstrap makes and bubblewrap enters. The packaging's rules are in
    postgresql-common, which is built there first. These stay under build/:

    \b
    work/deb-root/       The root, which is upgraded for the next build
    work/deb/out/        The last packages, used again while their sources
    work/deb-stock/out/  are the same
    work/deb/build/      After a failure, the build and its tests' logs
    ccache-deb/          The ccache of these builds
    """
    order = deb.Order(release, tuple(split(without)), stock, tests=not no_tests)
    if as_packages and source_only:
        raise click.UsageError("Give --deb or --source-only, not both.")
    if not as_packages and order != deb.Order():
        raise click.UsageError("--no-tests, --release, --without and --stock need --deb.")
    if as_packages:
        deb.write(order)
    else:
        for path in dist.write(source_only):
            console.print(path)


@cli.command("test")
@click.argument("topic", required=False)
@click.option("--world", is_flag=True, help="Add all upstream suites, and the tests against stock.")
def test_command(topic: str | None, world: bool) -> None:
    """Lint, and run the tooling's, the core and the series' tests, or just one topic's.

    The linters are ruff, mypy, shellcheck, pgindent and perlcritic. Apply and export must change
    no byte, each topic must apply on those that it names, and each patch of bugfixes alone.

    A topic's tests are those whose files its exported patches add or change. A TAP file is one
    test, and so are all SQL files or all specs of a folder. If the patches touch a module but none
    of its tests, all of those run. A topic without tests gets the regression suite.

    With --world, stock and patched must also open each other's data directory, replay each other's
    WAL to the same pages, that of the regression suite included, and answer generated queries and
    end a few drills alike. The tool is also tested as pip installs it, which needs PyPI.
    """
    if topic is None:
        testing.run(world)
    elif world:
        raise click.UsageError("Give a topic or --world, not both.")
    else:
        testing.run_topic(topic)


@cli.command("check")
@click.argument("parts", nargs=-1)
@click.option(
    "--list", "only_list", is_flag=True, help="List the parts or explain those named; run nothing."
)
@click.option("--fresh", is_flag=True, help="Forget the saved results of these parts first.")
def check_command(parts: tuple[str, ...], only_list: bool, fresh: bool) -> None:
    """Build and test the series in many ways (default: all), and print a table.

    Name parts, topics, or patches as TOPIC/0001. Unless a part says otherwise, it builds with the
    options of the flavor test, and runs the regression suite and the series' modules. Each suite
    must pass a test, and whatever is skipped is named.

    A part that has passed does not run again until its tree, the tool or the machine changes. So
    an interrupted run goes on where it stopped. The part packages always runs, since it depends on
    what Debian's mirror has that day.
    """
    if only_list:
        check.describe(split(parts))
    else:
        check.run(split(parts), fresh)


@cli.command("crash", epilog=f"{crash_help.METHOD}\n{FLAVORS_HELP}")
@click.option("--rounds", default=20, type=click.IntRange(1), help="How often to kill the server.")
@click.option("--seed", type=int, help="Repeat a run's choices.  [default: random]")
@FLAVOR_OPTION
@DIR_OPTION
@click.option("--power-cut", is_flag=True, help="Lose unsynced data too, on a loop volume (root).")
@click.option("--alternate", is_flag=True, help="Let the flavor and stock take turns to recover.")
@click.option("--standby", is_flag=True, help="Crash a standby, and check it where it opens.")
@click.option(
    "--drills",
    "count",
    type=click.IntRange(1),
    help="Instead, compare with stock in this many random sequences of what operators do. "
    f"Their seeds count up from --seed, and they run in {drills.MEMORY} unless --dir is given.",
)
@click.option("--play", metavar="STEPS", help="Instead, play one drill as it was printed.")
@click.option("--stock", type=EXISTING_FOLDER, help="For drills: stock's bin folder.")
@click.option("--patched", type=EXISTING_FOLDER, help="For drills: a bin folder for --flavor.")
@click.option("--jobs", default=drills.JOBS, type=click.IntRange(1), help="Drills at once.")
@click.option("--no-shrink", is_flag=True, help="For drills: do not shorten what differs.")
def crash_command(
    rounds: int,
    seed: int | None,
    flavor: str,
    directory: Path | None,
    power_cut: bool,
    alternate: bool,
    standby: bool,
    count: int | None,
    play: str | None,
    stock: Path | None,
    patched: Path | None,
    jobs: int,
    no_shrink: bool,
) -> None:
    """Kill a busy or recovering server again and again, and check that no commit is lost."""
    seed = random.getrandbits(32) if seed is None else seed
    if count is None and play is None:
        refuse_options("needs --drills or --play", "stock", "patched", "jobs", "no_shrink")
        command = crash_standby.command if standby else crash.command
        command(crash.Options(usable(directory), rounds, seed, power_cut), flavor, alternate)
        return
    refuse_options("is not for drills", "rounds", "power_cut", "alternate", "standby")
    if patched:
        refuse_options("does not go with --patched", "flavor")
    if play is not None:
        refuse_options("does not go with --play", "count", "seed")
        sequences = {"The sequence": steps.parse(play)}
    else:
        sequences = {f"seed {n}": generate.sequence(n) for n in range(seed, seed + (count or 0))}
    directory = usable(directory or (drills.MEMORY if drills.MEMORY.is_dir() else None))
    builds = stock or flavors.build("stock").bin, patched or flavors.build(flavor).bin
    drills.run(sequences, *builds, directory, jobs, not no_shrink)


def refuse_options(why: str, *names: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        origin = context.get_parameter_source(option.name or "")
        if option.name in names and origin != click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} {why}.")


cli.add_command(commands.bench_command)
cli.add_command(commands.report_command)

# Left to itself, click cuts each summary to fit on one line.
for verb in cli.commands.values():
    verb.short_help = inspect.cleandoc(verb.help or "").partition("\n\n")[0]
