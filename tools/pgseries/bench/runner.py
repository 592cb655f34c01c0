"""Running workloads in alternating rounds, and saving the results."""

import json
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from itertools import chain, groupby, product
from math import ceil
from pathlib import Path
from statistics import median

from pgseries.bench.instruments import machine
from pgseries.bench.kinds import KINDS
from pgseries.bench.kinds.outage import Outage
from pgseries.bench.kinds.trial import Mismatch, Sample, Trial
from pgseries.bench.options import Rounds
from pgseries.bench.reports import report
from pgseries.bench.reports.results import FORMAT, Results, costs, is_undecided
from pgseries.bench.workloads.workload import Workload
from pgseries.build.flavors import Install
from pgseries.server import cluster
from pgseries.system import account, shell
from pgseries.system.ui import Failure, step
from pgseries.system.volume import Volume

MINUTE = 60  # for which clients work after an outage, at full size
RECORDED = ("event", "fsync_delay", "fetch_delay", "overlap_limit", "old_wal", "recycled_wal")
UNSTABLE = (
    "A check must read only what a crash and a restart keep, and what a run does not change. "
    "After a crash, sequences jump ahead, unlogged tables are empty and statistics are reset; "
    "the clock, and rows without an ORDER BY, can differ at any time."
)


@dataclass(frozen=True)
class Place:
    directory: Path
    output: Path
    throttle: str = ""  # how the storage is limited, for the record
    volume: Volume | None = None


def profile(trial: Trial, flavor: str, install: Install, data: Path) -> list[tuple[float, str]]:
    """Profile one more run, which is not among the timed ones."""
    trial.run(flavor, install.bin, data)
    command = ["perf", "report", "--stdio", "--sort=symbol", "-i", str(data)]
    report = shell.output(command, timeout=trial.patience)
    rows = re.findall(r"^ *([\d.]+)% +\[.\] (\S+)", report, re.MULTILINE)
    return [(float(share), symbol) for share, symbol in rows[:25]]


@dataclass(frozen=True)
class Case:
    """One row of the report: a workload, or one of its queries, at one value of its sweep."""

    name: str
    trials: dict[str, Trial]  # by side; those of one major version share a trial
    result: Results

    def run_round(self, sides: dict[str, Path]) -> Iterator[tuple[str, Sample]]:
        try:
            for trial, flavors in groupby(sides, self.trials.__getitem__):
                yield from trial.run_round({flavor: sides[flavor] for flavor in flavors})
        except Mismatch as mismatch:
            raise Failure(self.second_opinion(mismatch, sides)) from mismatch

    def run_clients(self, sides: dict[str, Path], seconds: int | None) -> None:
        """One more round of an outage, in which all sides' clients stop at the same time.

        That is some seconds after stock has opened in the timed rounds, or else the slowest side.
        """
        opened = {flavor: median(times) for flavor, times in costs(self.result).items()}
        seconds = seconds or ceil(MINUTE * min(self.result["scale"], 1))
        span = ceil(opened.get("stock", max(opened.values()))) + seconds
        empty = {"span": span, "samples": {flavor: [] for flavor in opened}}
        samples = self.result.setdefault("clients", empty)["samples"]
        for flavor, bin_dir in sides.items():
            trial = self.trials[flavor]
            assert isinstance(trial, Outage)
            samples[flavor].append(replace(trial, span=span).run(flavor, bin_dir))

    def second_opinion(self, first: Mismatch, sides: dict[str, Path]) -> str:
        """Run another side, stock if possible, to tell a wrong build from an unstable check."""
        check = f"The check of {self.trials[first.side].workload.path}"
        others = sorted(sides.keys() - {first.side}, key=lambda side: (side != "stock", side))
        if not others:
            return f"{check} differs, and there is no other side to try it on.\n{first}\n{UNSTABLE}"
        try:
            self.trials[others[0]].run(others[0], sides[others[0]])
        except Mismatch as second:
            return (
                f"{check} differs on both sides, so the check is the likely cause.\n"
                f"{first}\n{second}\n{UNSTABLE}"
            )
        return (
            f"Wrong result: {first.side} on {self.name}, where {others[0]} gave the right one.\n"
            f"{first}\nUnless the check can vary by chance, do not trust this build with data."
        )


def describe_case(series: str, workload: Workload, scale: float) -> tuple[str, Results]:
    """Its name, and its result before any run."""
    result: Results = {
        "description": workload.description,
        "kind": workload.kind,
        "target": workload.target,
        "scale": scale,
        "variables": workload.variables(scale),
        "settings": workload.all_settings,
        "samples": {flavor: [] for flavor in workload.flavors},
        "profiles": {},
    }
    result |= {key: value for key in RECORDED if (value := getattr(workload, key))}
    if workload.staged and workload.kind == "backup":
        result["pages"] = workload.staged.pages
    if workload.queries:
        result |= {"workload": workload.name, "query": workload.query(scale)}
    if not workload.sweep:
        return series, result
    value = (result["settings"] | result["variables"])[workload.swept]
    result["sweep"] = {
        "series": series,
        "name": workload.swept,
        "value": value,
        "limit": workload.limit,
        "base": workload.limit_base,
    }
    return f"{series}@{value}", result


def prepare(
    workload: Workload,
    rounds: Rounds,
    sides: dict[str, Install],
    folder: Path,
    volume: Volume | None,
) -> list[list[Case]]:
    """The cases of each series.

    Those with the same variables share a data directory for each major version. Stock makes
    it, where it can.
    """
    scale = rounds.scale or workload.full_scale
    majors = {flavor: cluster.major_version(install.bin) for flavor, install in sides.items()}
    prepared: dict[str, Trial] = {}

    def make_case(series: str, member: Workload) -> Case:
        name, result = describe_case(series, member, scale)
        if member.throttled and not volume:
            result["unthrottled"] = True
        trials = {}
        for flavor in sorted(sides, key=lambda flavor: flavor != "stock"):
            if (key := repr((result["variables"], majors[flavor]))) not in prepared:
                own = account.give(folder / str(len(prepared)))
                prepared[key] = KINDS[member.kind](member, scale, own, rounds.deadline, volume)
                prepared[key].prepare(sides[flavor].bin)
            if majors[flavor] not in trials:
                trials[majors[flavor]] = replace(prepared[key], workload=member)
            if prepared[key].failed:
                result["failed"] = prepared[key].failed
        return Case(name, {flavor: trials[major] for flavor, major in majors.items()}, result)

    return [[make_case(name, m) for m in members] for name, members in workload.series().items()]


def note_load(case: Case) -> None:
    """Between two rounds nothing of ours runs."""
    if (load := machine.foreign_load()) > case.result.get("load", 0):
        if "load" not in case.result:
            report.warn(report.LOADED.format(case.name, load))
        case.result["load"] = load


def run_workload(
    workload: Workload, installs: Mapping[str, Install], rounds: Rounds, place: Place
) -> Generator[dict[str, Results], None, None]:
    """Yield the results so far, by name, whenever they have grown."""
    sides = {flavor: installs[flavor] for flavor in workload.flavors}
    with cluster.scratch_dir(place.directory) as folder:
        with step(f"Preparing {workload.name}"):
            pending = prepare(workload, rounds, sides, folder, place.volume)
        cases = list(chain(*pending))
        results = {case.name: case.result for case in cases}
        if len(results) < len(cases):
            scale = cases[0].result["scale"]
            raise Failure(f"At --scale {scale}, two values of {workload.name}'s sweep are equal.")

        with step(f"Timing {workload.name}") as update:
            order = list(sides)
            for pair in range(max(rounds.pairs, rounds.max_pairs)):
                if pair >= rounds.pairs:
                    pending = [s for s in pending if is_undecided([case.result for case in s])]
                    if not pending:
                        break
                    order = [flavor for flavor in order if flavor in ("stock", "patched")]
                update(f"pair {pair + 1}")
                for case in chain(*pending):
                    note_load(case)
                    for flavor, sample in case.run_round({f: sides[f].bin for f in order}):
                        case.result["samples"][flavor].append(sample)
                        update(f"pair {pair + 1}, {case.name}, {flavor} done")
                order.reverse()
                yield results

        if workload.has_later_clients and rounds.client_pairs:
            with step(f"Running clients after {workload.name}") as update:
                order = list(sides)
                for pair in range(rounds.client_pairs):
                    update(f"pair {pair + 1}")
                    for case in cases:
                        case.run_clients({f: sides[f].bin for f in order}, rounds.client_seconds)
                    order.reverse()
                    yield results

        if rounds.perf:
            with step(f"Profiling {workload.name}"):
                for case, (flavor, install) in product(cases, sides.items()):
                    data = place.output / f"{case.name}-{flavor}.perf".replace("/", "-")
                    trial = case.trials[flavor]
                    case.result["profiles"][flavor] = profile(trial, flavor, install, data)
            yield results


def run(
    workloads: list[Workload],
    installs: Mapping[str, Install],
    rounds: Rounds,
    place: Place,
    warnings: Sequence[str] = (),
) -> Results:
    """Results are saved after each pair, so an interrupted run keeps the finished ones."""
    results: Results = {
        "format": FORMAT,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": machine.describe(place.directory, place.throttle),
        "warnings": list(warnings),
        "flavors": {
            name: {key: value for key, value in asdict(install).items() if key != "bin"}
            for name, install in installs.items()
        },
        "workloads": {},
    }
    for workload in workloads:
        with closing(run_workload(workload, installs, rounds, place)) as progress:
            for cases in progress:
                results["workloads"] |= cases
                draft = place.output / "results.new"
                draft.write_text(json.dumps(results, indent=1) + "\n")
                draft.replace(place.output / "results.json")
    return results
