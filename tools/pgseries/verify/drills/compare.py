"""Finding the differences between stock's play and another."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from pgseries.verify.drills.observe import Observation

# After a difference in one of these, the plays have parted. The gravest is first.
DECISIVE = ("error", "wait", "state", "rows", "timeline", "outcome")


def limit(stock_seconds: float) -> float:
    """A step that takes longer than this has waited much longer than on stock."""
    return 10 + 5 * stock_seconds


@dataclass(frozen=True)
class Difference:
    step: int  # counted from 1
    aspect: str
    subject: str
    stock: str
    other: str
    expected: tuple[str, ...] = ()  # the whole fact, as stock had it

    @property
    def identity(self) -> tuple[object, ...]:
        """What a repeat must show again. If stock varies, the other build is not at fault."""
        return self.kind, self.step, self.subject, self.expected

    @property
    def kind(self) -> str:
        """What stays the same while its sequence is shrunk."""
        if self.aspect in ("state", "outcome"):
            refusals = [text for text in (self.stock, self.other) if "(" in text]
            reason = re.sub(r'"[^"]*"|\S*\d\S*', "_", " ".join(refusals))
            side = "stock" if "(" in self.stock else "other"
            return f"{self.aspect}: {side} {reason}" if refusals else self.aspect
        return f"{self.aspect} of the archive" if self.subject == "the archive" else self.aspect


def contrast(aspect: str, ours: list[str], theirs: list[str]) -> list[str]:
    """Leave out what both have."""
    if aspect == "calls":
        same = sum(takewhile(bool, map(str.__eq__, ours, theirs)))
        return [f"{same} lines alike, then {', '.join(ours[same : same + 4]) or 'no more'}"]
    return [each for each in ours if each not in theirs]


def describe(fact: tuple[str, str], ours: Observation, theirs: Observation) -> str:
    aspect, subject = fact
    if fact not in ours.facts:
        return f"done in {ours.seconds:.1f} s"
    text = "; ".join(contrast(aspect, ours.facts[fact], theirs.facts.get(fact, []))) or "not so"
    remark = ours.remarks.get(subject) if aspect in ("state", "outcome") else ""
    return f"{text} ({remark})" if remark else text


def is_broken(found: Observation) -> bool:
    return any(aspect in ("error", "wait") for aspect, _ in found.facts)


def differences(stock: Iterable[Observation], other: Iterable[Observation]) -> list[Difference]:
    """The first of each kind. No more is read from `other` than can be compared."""
    found: dict[str, Difference] = {}
    for number, (ours, theirs) in enumerate(zip(stock, other, strict=False), 1):
        facts = [f for f in theirs.facts if f in ours.facts or is_broken(theirs)]
        facts = [f for f in facts if ours.facts.get(f) != theirs.facts[f]]
        excused = [
            (aspect, subject)
            for aspect, subject in facts
            if aspect == "calls" and ours.premises[subject] != theirs.premises[subject]
        ]
        if any(subject in ours.fateful for _, subject in excused):
            break
        facts = [fact for fact in facts if fact not in excused]
        decisive = [fact for aspect in DECISIVE for fact in facts if fact[0] == aspect]
        for fact in decisive[:1] or facts:
            texts = describe(fact, ours, theirs), describe(fact, theirs, ours)
            difference = Difference(number, *fact, *texts, tuple(ours.facts.get(fact, [])))
            found.setdefault(difference.kind, difference)
        if decisive:
            break
    return list(found.values())
