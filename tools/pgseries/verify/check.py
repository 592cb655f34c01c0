"""The check command: it chooses parts, runs those that have no saved result, and prints a table."""

import inspect
from collections.abc import Callable
from datetime import datetime
from functools import partial
from time import monotonic

from rich.table import Column, Table

from pgseries.build import flavors
from pgseries.series import git, patchset, topics
from pgseries.system import packages, paths
from pgseries.system.ui import Failure, console
from pgseries.verify import check_parts, check_saved, churn, testing
from pgseries.verify.check_parts import GROUPS, PACKAGES, PARTS, whole_series
from pgseries.verify.check_saved import Result, contents
from pgseries.verify.tools import debian


def live_series() -> tuple[str, str]:
    """For the parts that take postgres/ as it is at their turn, and not as it was at the start."""
    return git.git("rev-parse", "HEAD^{tree}"), git.working_tree()


# What a part reads beside its tree, the tool and the machine.
OTHER_INPUTS: dict[str, Callable[[], object]] = {
    "autoconf": lambda: (live_series(), contents(paths.PATCHES, paths.DATA / "README.patch")),
    "fuzz": lambda: contents(paths.FUZZER),
    "forced-workers": lambda: contents(*topics.stack("workers")),
    "tools": lambda: (
        live_series(),
        contents(churn.SCRIPTS),
        check_saved.stamps(debian.ensure().bin.iterdir()),
    ),
}
NEVER_SAVED = ["packages"]  # each run installs what Debian's mirror has at the time


def describe(names: list[str]) -> None:
    helps = {name: inspect.getdoc(function) or "" for name, function in (GROUPS | PARTS).items()}
    if unknown := [name for name in names if name not in helps]:
        raise Failure(f"Unknown part {unknown[0]!r}. Choose from: {', '.join(helps)}.")
    for name in names or helps:
        summary = helps[name].partition("\n")[0]
        console.print(f"{name}: {helps[name]}\n" if names else f"{name:14} {summary}")


def select(names: list[str]) -> list[str]:
    """A group stands for its members, each of which can also be named."""
    members = {"commits": list(flavors.partial_flavors()), "topics": topics.names()}
    known = [*members["commits"], *members["topics"], *PARTS]
    names = [each for name in names or known for each in members.get(name, [name])]
    if unknown := [name for name in names if name not in known]:
        raise Failure(
            f"Unknown part {unknown[0]!r}. Choose from: {', '.join([*GROUPS, *PARTS])}; "
            "or name a topic, or a patch as TOPIC/0001."
        )
    return list(dict.fromkeys(names))


def install_packages(names: list[str]) -> dict[str, Failure]:
    """Ask any questions now, not hours into the run. Return why some parts cannot run."""
    obstacles = {}
    for name in names:
        try:
            packages.require(PACKAGES.get(name, {}))
        except Failure as error:
            obstacles[name] = error
            console.print(f"The part {name} cannot run; the others go on.")
    return obstacles


def prepare(name: str) -> tuple[Callable[[], str], tuple[str, ...]]:
    """The function that runs a part, and the trees that it works on."""
    if name in PARTS:
        return PARTS[name], (whole_series(),)
    if "/" in name:
        trees = check_parts.trees_of_commit(name)
        return partial(check_parts.commit, name, *trees), trees
    tree = testing.tree_of_topic(name)
    return partial(check_parts.topic, name, tree), (tree,)


def run_part(name: str) -> tuple[Result, bool]:
    """The result, and whether it was saved by an earlier run."""
    part, trees = prepare(name)
    others = OTHER_INPUTS.get(name, lambda: None)
    file = check_saved.place(name, (trees, others()))
    if result := check_saved.load(file):
        console.print("It has passed before, and nothing that it depends on has changed.")
        return result, True
    start = monotonic()
    result = Result(part(), monotonic() - start, datetime.now().astimezone())
    # After a change in the midst of the part, its result is of neither state.
    if name not in NEVER_SAVED and file == check_saved.place(name, (trees, others())):
        check_saved.save(file, result)
    return result, False


def run(names: list[str], fresh: bool) -> None:
    """Run every part, also after a failure."""
    names = select(names)
    packages.require(packages.SOURCE | packages.BUILD | packages.TEST)
    patchset.ensure()
    patchset.require_exported()
    whole_series()
    check_saved.tool()
    obstacles = install_packages(names)
    # All at once, so that a fresh run that is interrupted can go on like any other.
    for name in names if fresh else []:
        check_saved.forget(name)

    columns = (Column(title, no_wrap=True) for title in ("Part", "Result", "Time", "When"))
    table, failed = Table(*columns, "Details", box=None), []
    for name in names:
        console.print(f"== {name}")
        start = monotonic()
        try:
            if name in obstacles:
                raise obstacles[name]
            result, saved = run_part(name)
            when = f"saved {result.finished:%b %d %H:%M}" if saved else "now"
            table.add_row(name, "ok", f"{result.seconds:.0f} s", when, result.details)
        except (Failure, OSError) as error:
            console.print(str(error))
            failed.append(name)
            cause = str(error).partition("\n")[0]
            table.add_row(name, "FAILED", f"{monotonic() - start:.0f} s", "now", cause)
    console.print(f"\nThe series' tree is {whole_series()[:10]}.", table)
    if failed:
        raise Failure(f"These parts failed, for the reasons above: {' '.join(failed)}")
