"""One drill: the three plays of a sequence, and the confirmation of what differs."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from pgseries.verify.drills import compare, shrink
from pgseries.verify.drills.compare import Difference
from pgseries.verify.drills.observe import Observation
from pgseries.verify.drills.play import SKIPPED, play
from pgseries.verify.drills.steps import Step, text_of

SIDES = ("patched", "in turns")
REPEATS = 2  # in one of which a difference must show again
PATIENCE = 60  # seconds for a step on stock


@dataclass(frozen=True)
class Fault:
    side: str
    difference: Difference
    steps: list[Step]  # that took effect, up to the one that shows it


@dataclass
class Result:
    played: list[Step]  # the steps that took effect on stock, and were compared
    faults: list[Fault] = field(default_factory=list)
    unconfirmed: list[Fault] = field(default_factory=list)
    free: str = ""  # why the steps after these were not played
    broken: str = ""  # why stock could not be played


@dataclass(frozen=True)
class Drill:
    folder: Path  # with the template
    stock: Path
    patched: Path

    def on_stock(self, steps: Sequence[Step]) -> tuple[Result, list[Observation]]:
        result, seen = Result([]), []
        with closing(play(self.folder, [self.stock], steps, [PATIENCE] * len(steps))) as stock:
            for step, found in zip(steps, stock, strict=True):
                if compare.is_broken(found) and not found.free:
                    result.broken = (
                        f"On stock: {next(iter(found.facts.values()))[0]}\n"
                        f"    --play '{text_of([*result.played, step])}'"
                    )
                if found.free or result.broken:
                    result.free = found.free
                    break
                if found.facts["outcome", "the step"] != [SKIPPED]:
                    result.played.append(step)
                    seen.append(found)
        return result, seen

    def once(self, steps: Sequence[Step], sides: Sequence[str]) -> Result:
        result, stock = self.on_stock(steps)
        limits = [compare.limit(found.seconds) for found in stock]
        for side in sides:
            builds = [self.patched] if side == "patched" else [self.stock, self.patched]
            with closing(play(self.folder, builds, result.played, limits)) as other:
                for each in compare.differences(stock, other):
                    if all(each.kind != fault.difference.kind for fault in result.faults):
                        result.faults.append(Fault(side, each, result.played[: each.step]))
        return result

    def again(self, fault: Fault, steps: Sequence[Step]) -> Fault | None:
        faults = self.once(steps, [fault.side]).faults
        return next((f for f in faults if f.difference.kind == fault.difference.kind), None)

    def run(self, steps: Sequence[Step]) -> Result:
        """Repeat it while it has a kind of difference that no two of its runs have shown alike."""
        first = self.once(steps, SIDES)
        doubted = {fault.difference.identity: fault for fault in first.faults}
        confirmed: dict[str, Fault] = {}
        for _ in range(REPEATS):
            sides = [side for side in SIDES if any(f.side == side for f in doubted.values())]
            for fault in self.once(steps, sides).faults if sides else []:
                if fault.difference.identity in doubted:
                    confirmed[fault.difference.kind] = fault
                doubted[fault.difference.identity] = fault
            doubted = {key: f for key, f in doubted.items() if f.difference.kind not in confirmed}
        return replace(first, faults=list(confirmed.values()), unconfirmed=list(doubted.values()))

    def shortest(self, fault: Fault) -> Fault:
        best = fault

        def trial(steps: list[Step]) -> list[Step] | None:
            nonlocal best
            shown = self.again(fault, steps)
            best = shown or best
            return shown.steps if shown else None

        shrink.shrink(fault.steps, trial)
        return best
