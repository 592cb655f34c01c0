"""Merging the series into another tree, with patches/ and the branch untouched."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import click

from pgseries.series import topics
from pgseries.series.git import git, scratch
from pgseries.system import paths, shell
from pgseries.system.ui import Failure, console, step


class Conflict(Failure):
    """A patch does not apply. The message lists the files, or else what git said."""


@dataclass(frozen=True)
class Merged:
    patch: Path
    tree: str  # with this patch and those before it


def apply(tree: str, patch: Path, *options: str) -> str:
    with scratch() as folder:
        index = folder / "index"
        git("read-tree", tree, GIT_INDEX_FILE=index)
        try:
            git("apply", "--cached", "--whitespace=nowarn", *options, patch, GIT_INDEX_FILE=index)
        except shell.ExitStatus as error:
            unmerged = git("ls-files", "--unmerged", GIT_INDEX_FILE=index).splitlines()
            files = [line.partition("\t")[2] for line in unmerged]
            files += re.findall(r"(?m)^error: (\S+): ", error.printed)  # not even merged
            causes = dict.fromkeys(files or [error.printed.strip()])
            raise Conflict("\n".join(f"  {cause}" for cause in causes)) from error
        return git("write-tree", GIT_INDEX_FILE=index)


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
                    if (tree := apply(merged[-1].tree, patch, "--3way")) != merged[-1].tree:
                        merged.append(Merged(patch, tree))
                    else:
                        console.print(f"{onto} already has {patch.relative_to(paths.DATA)}.")
        except Conflict as conflict:
            name = patch.relative_to(paths.DATA)
            offer_to_leave_out(topic, f"{name} conflicts with {onto} in:\n{conflict}")
            left_out.update(with_dependents(topic))
            del merged[start:]
    return merged[1:]
