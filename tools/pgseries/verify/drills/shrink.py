"""Cutting a sequence down to what is needed to show a fault."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from pgseries.verify.drills.steps import Step, text_of

# Returns the part of a sequence that was played until the fault showed, or None if it did not.
Trial = Callable[[list[Step]], list[Step] | None]


def simpler(step: Step) -> Iterator[Step]:
    """The step, with one more option at its default."""
    for name in step.options:
        if step.verb != "set" and name != "source":
            yield replace(step, options={k: v for k, v in step.options.items() if k != name})


def shrink(steps: list[Step], trial: Trial) -> list[Step]:
    """Afterwards no step, no two neighbors and no option can be left out."""
    tried: set[str] = set()

    def adopt(candidate: list[Step]) -> bool:
        nonlocal steps
        if not candidate or text_of(candidate) in tried:
            return False
        tried.add(text_of(candidate))
        shown = trial(candidate)
        steps = shown or steps
        return bool(shown)

    before = None
    while steps != before:
        before = steps
        for node in sorted({step.node for step in steps}):
            adopt([step for step in steps if step.node != node])
        for size in (4, 2, 1):
            # From the end, so that a step goes before those that it needs.
            for at in range(len(steps) - size, -1, -size if size > 2 else -1):
                adopt(steps[:at] + steps[at + size :])
        at = 0
        while at < len(steps):
            if not any(adopt([*steps[:at], s, *steps[at + 1 :]]) for s in simpler(steps[at])):
                at += 1
    return steps
