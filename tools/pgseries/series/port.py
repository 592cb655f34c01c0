"""Merging the series into another tree, with patches/ and the branch untouched."""

import sys
from dataclasses import dataclass
from pathlib import Path

import click

from pgseries.series import topics
from pgseries.series.git import Conflict, tree_with
from pgseries.system import paths
from pgseries.system.ui import Failure, console, step


@dataclass(frozen=True)
class Merged:
    patch: Path
    tree: str  # with this patch and those before it


def with_dependents(topic: str) -> list[str]:
    return [name for name in topics.names() if topic in (name, *topics.bases(name))]


def offer_to_leave_out(topic: str, problem: str) -> None:
    """Return if the user agrees."""
    others = ", ".join(with_dependents(topic)[1:])
    what = f"the topic {topic}" + (f" and what builds on it ({others})" if others else "")
    if sys.stdin and sys.stdin.isatty():
        console.print(problem)
        if click.confirm(f"Leave out {what}?", default=False, err=True):
            return
        problem = "Nothing was built."
    raise Failure(
        f"{problem}\nTo leave out {what}, add: --without {topic}\n"
        "To mend the patch, see 'Another release' in docs/hacking.md."
    )


def merge(base: str, without: list[str], onto: str) -> list[Merged]:
    """The patches that change `base`, less those of some topics and of what builds on them."""
    left_out = {name for topic in without for name in with_dependents(topic)}
    merged = [Merged(Path(), base)]
    for topic in topics.names():
        if topic in left_out:
            continue
        start = len(merged)
        try:
            with step(f"Applying the topic {topic}"):
                for patch in topics.patches(topic):
                    tree = tree_with([patch], "--3way", base=merged[-1].tree)
                    if tree != merged[-1].tree:
                        merged.append(Merged(patch, tree))
                    else:
                        console.print(f"{onto} already has {patch.relative_to(paths.DATA)}.")
        except Conflict as conflict:
            name = patch.relative_to(paths.DATA)
            offer_to_leave_out(topic, f"{name} conflicts with {onto}:\n{conflict.causes}")
            left_out.update(with_dependents(topic))
            del merged[start:]
    return merged[1:]
