"""The topics in patches/, and which of them each one builds on.

A topic applies alone to the release, unless its cover letter has a line such as
"Builds on: checkpointer, recovery". Those must sort before it, so that
`git am patches/*/*.patch` takes them first. In the topic `bugfixes`, each patch applies alone.

The cover letter's other labelled line, "Headline: TEXT", names the topic's figure.
"""

import re
from pathlib import Path

from pgseries.system import paths, user_files
from pgseries.system.ui import Failure

BUGFIXES = "bugfixes"
# Markdown may set the label in bold.
LABELLED_LINE = re.compile(r"(?im)^[ *]*(Builds on|Headline):(.*)")


def names() -> list[str]:
    return sorted({patch.parent.name for patch in paths.PATCHES.glob("*/*.patch")})


def require(topic: str) -> None:
    if topic not in names():
        raise Failure(f"Unknown topic {topic!r}. Choose from: {', '.join(names())}.")


def cover_letter(topic: str) -> Path:
    return paths.PATCHES / topic / "README.md"


def labelled(topic: str, label: str) -> list[str]:
    """What follows the label, in each of the cover letter's lines that has it."""
    letter = cover_letter(topic)
    text = user_files.read(letter) if letter.exists() else ""
    return [rest for found, rest in LABELLED_LINE.findall(text) if found.lower() == label.lower()]


def bases(topic: str) -> list[str]:
    """The topics that go underneath, with those that they build on in turn."""
    letter = cover_letter(topic)
    earlier = [name for name in names() if name < topic]
    found = set()
    for line in labelled(topic, "Builds on"):
        # Markdown may set the names in bold, or as code.
        for name in re.findall(r"[^\s,.`*]+", line) or [""]:
            if name not in earlier:
                fault = "does not sort before it" if name in names() else "is no topic"
                raise Failure(
                    f"{letter} says that {topic} builds on {name!r}, which {fault}. "
                    f"It can build on: {', '.join(earlier) or 'no other topic'}."
                )
            found |= {name, *bases(name)}
    return sorted(found)


def patches(*topics: str) -> list[Path]:
    return [patch for topic in topics for patch in sorted(paths.PATCHES.glob(f"{topic}/*.patch"))]


def stack(topic: str) -> list[Path]:
    """A topic's patches, after those that it builds on."""
    return patches(*bases(topic), topic)
