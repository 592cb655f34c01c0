"""The phases of a server's life that the crash test aims at, and which of them it hit."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import TypeVar

from pgseries.server import cluster

P = TypeVar("P", bound=Enum)


class Phase(Enum):
    BEFORE_REDO = "before redo"
    REDO = "in redo"
    AFTER_REDO = "after redo, still closed"
    OPENING = "open, before the first checkpoint's end"
    WORK = "open, later"


# What the server logs as it enters each phase of recovery.
RECOVERY = {
    Phase.BEFORE_REDO: "database system was",
    Phase.REDO: "redo starts",
    Phase.AFTER_REDO: "redo done|redo is not required",
}

Hits = Counter[tuple[str, Phase]]  # by build


def aims(rng: random.Random) -> Iterator[Phase]:
    """Begin with work, since there is nothing to recover yet. Then deal from shuffled decks."""
    yield Phase.WORK
    deck = [
        [Phase.WORK, Phase.BEFORE_REDO],
        [Phase.OPENING, Phase.REDO],  # with no CHECKPOINT commands before it, redo is long enough
        [Phase.WORK, Phase.AFTER_REDO],
        [Phase.OPENING],
    ]
    while True:
        for hand in rng.sample(deck, len(deck)):
            yield from hand


def phase_of(log: str) -> Phase:
    """Where a server was when its log ended. Stock checkpoints before it opens."""
    if cluster.READY in log:
        recovered = "automatic recovery in progress" in log
        return Phase.OPENING if recovered and "checkpoint complete" not in log else Phase.WORK
    reached = [phase for phase, pattern in RECOVERY.items() if re.search(pattern, log)]
    return reached[-1] if reached else Phase.BEFORE_REDO


def describe(hits: Counter[tuple[str, P]], phases: Iterable[P]) -> str:
    """A line for each phase, with the hits on each build."""
    builds = sorted({build for build, _ in hits})
    return "\n".join(
        f"  {phase.value}: " + ", ".join(f"{hits[build, phase]} on {build}" for build in builds)
        for phase in phases
    )
