"""The floor under parallel replay, and a simulation of more lanes than there are cores.

This is for work on the topic `workers`: python -m pgseries.bench.projection SCALE WORKLOAD...
"""

import struct
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from pgseries.bench import workload_file
from pgseries.bench.kinds.recovery import REDO_DONE, REDO_STARTS, Recovery
from pgseries.build import flavors
from pgseries.server import cluster
from pgseries.system import shell

ROUNDS = 3
LANES = (2, 4, 8, 16, 64)  # the startup process is one
ALONE, ANYWHERE = 0, 2  # of ReplayClass
BACKLOG, RING = 1e-4, 1e-3  # seconds of work at which a worker gets no new page, and no record
WINDOWS, WINDOW = 20, 10_000  # the simulation takes evenly spaced runs of records
ENTRY = struct.Struct("8I")
SERIAL = {"pgseries.replay_workers": "0"}
PIPELINE = {"pgseries.replay_workers": "1", "pgseries.debug_replay_workers": "on"}


class Record(NamedTuple):
    leader: float  # the seconds that only the startup process can spend
    redo: float  # and those that any can
    kind: int
    cheap: bool
    pages: Sequence[int]


def simulate(records: Sequence[Record], lanes: int, handover: float) -> float:
    """Follow the rules of xlogdispatch.c, and return the seconds."""
    now, free = 0.0, [0.0] * (lanes - 1)
    reserved: dict[int, tuple[float, int]] = {}  # until when, and in which lane
    for record in records:
        now += record.leader
        pending = sorted(r for page in record.pages if (r := reserved.get(page)) and r[0] > now)
        lane = None
        if record.kind == ALONE:
            now = max(now, *free)
        elif record.kind == ANYWHERE and pending:
            lane = pending[-1][1]
            now = max(now, free[lane] - RING, *(end for end, other in pending if other != lane))
        elif pending:
            now = pending[-1][0]
        elif record.kind == ANYWHERE and record.cheap and record.pages:
            home = record.pages[0] % len(free)
            lane = home if free[home] - now < BACKLOG else None
        if lane is None:
            now += record.redo
        else:
            now += handover
            free[lane] = max(free[lane], now) + record.redo
            reserved.update((page, (free[lane], lane)) for page in record.pages)
    return max(now, *free)


def sample(trace: bytes, serial: float, floor: float) -> tuple[list[Record], float]:
    """Timing each record slows it, so its cost is scaled to fit the times of whole runs.

    Also return how many records of the whole trace can go to a worker.
    """
    count = len(trace) // ENTRY.size
    length = min(WINDOW, count // WINDOWS)
    starts = (window * (count // WINDOWS) for window in range(WINDOWS))
    rows = [ENTRY.unpack_from(trace, (s + i) * ENTRY.size) for s in starts for i in range(length)]
    movable = [kind == ANYWHERE and bool(cheap) for _, kind, cheap, *_ in rows]
    part = len(rows) / count
    own = sum(row[0] for row, moves in zip(rows, movable, strict=True) if not moves)
    unit = (serial - floor) * part / (sum(row[0] for row in rows) - own)
    own_unit = min(unit, floor * part / own)
    rest = (floor * part - own * own_unit) / len(rows)
    records = [
        Record(rest, ns * unit, kind, True, list(filter(None, pages)))
        if moves
        else Record(rest + ns * own_unit, 0, kind, bool(cheap), list(filter(None, pages)))
        for (ns, kind, cheap, *pages), moves in zip(rows, movable, strict=True)
    ]
    return records, sum(movable) / part


def redo_seconds(trial: Recovery, bin_dir: Path, settings: Mapping[str, str], **env: str) -> float:
    data = trial.data_for_run("copy")
    with trial.start(bin_dir, data, {**trial.settings("patched"), **settings}, env=env) as server:
        return float(server.wait_for(REDO_DONE)[1]) - float(server.wait_for(REDO_STARTS)[1])


def project(trial: Recovery, bin_dir: Path) -> list[str]:
    library, trace = trial.folder / "projection.so", trial.folder / "trace"
    headers = shell.output([bin_dir / "pg_config", "--includedir-server"]).strip()
    source = Path(__file__).with_suffix(".c")
    shell.output(["cc", "-O2", "-shared", "-fPIC", "-I", headers, "-o", library, source])
    probe = {"shared_preload_libraries": str(library)}
    trial.prepare(bin_dir)

    ways = [SERIAL, SERIAL | probe, PIPELINE | probe, PIPELINE, {"pgseries.replay_workers": "1"}]
    rounds = [[redo_seconds(trial, bin_dir, way) for way in ways] for _ in range(ROUNDS)]
    serial, floor, dispatching, pipeline, lanes = map(median, zip(*rounds, strict=True))
    redo_seconds(trial, bin_dir, SERIAL | probe, PROJECTION_TRACE=str(trace))

    records, movable = sample(trace.read_bytes(), serial, floor)
    handover = max(dispatching - floor, 0) / movable
    alone = sum(record.leader + record.redo for record in records)
    speedups = [serial / pipeline, serial / lanes]
    speedups += [alone / simulate(records, count, handover) for count in LANES]
    times = [f"{seconds:.2f} s" for seconds in (serial, floor, dispatching)]
    return [*times, *(f"{speedup:.2f}" for speedup in speedups)]


def main(scale: str, *names: str) -> None:
    bin_dir = flavors.build("patched").bin
    titles = ["Workload", "Serial", "Floor", "With handover", "Pipeline", "Lanes"]
    titles += [f"Model, {count}" for count in LANES]
    print("|", " | ".join(titles), "|\n" + "| --- " * len(titles) + "|")
    for workload in workload_file.select(list(names)):
        with cluster.scratch_dir(Path("/dev/shm")) as folder:
            row = project(Recovery(workload, float(scale), folder, shell.LONG), bin_dir)
        print(f"| `{workload.name}` |", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
