"""Killing a busy server at random moments, and checking that no commit is lost."""

import itertools
import os
import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pgseries.build import flavors
from pgseries.server import cluster
from pgseries.system import deadline, paths, shell, volume
from pgseries.system.ui import Failure, console, step
from pgseries.verify import churn, crash_phases, torn_pages
from pgseries.verify.crash_phases import Phase

CLIENTS = 4
DEADLINE = 600  # seconds for a start, a client or a shutdown, which usually take a few

Commits = Counter[tuple[int, int]]  # how many were acknowledged, by round and client


@dataclass(frozen=True)
class Options:
    directory: Path
    rounds: int
    seed: int
    power_cut: bool = False

    @property
    def crashes(self) -> str:
        return f"{self.rounds} {'power cuts' if self.power_cut else 'kills'}"


@dataclass
class Tally:
    """How much was put to the test."""

    hits: crash_phases.Hits = field(default_factory=Counter)
    commits: int = 0
    checkpoints: int = 0  # that were completed while the server was open
    interrupted: int = 0  # checkpoints
    with_workers: int = 0  # recoveries
    killed_workers: int = 0
    torn: int = 0  # pages

    def count_crash(self, build: str, log: str) -> None:
        self.hits[build, crash_phases.phase_of(log)] += 1
        self.checkpoints += log.partition(cluster.READY)[2].count("checkpoint complete")
        self.interrupted += log.count("checkpoint starting") - log.count("checkpoint complete")
        self.with_workers += "WAL replay is using" in log
        self.killed_workers += log.count("was terminated by signal 9")


def choose_workers(rng: random.Random) -> dict[str, object]:
    """These recoveries are too short for replay workers unless they are forced."""
    return {
        "pgseries.replay_workers": rng.choice([0, 1, 2, 3, 8]),
        "pgseries.debug_replay_workers": rng.choice(["on", "delay"]),
    }


def choose_settings(rng: random.Random, number: int) -> dict[str, object]:
    return {
        **choose_workers(rng),
        "allow_in_place_tablespaces": "on",
        "max_wal_size": "32MB",  # for spread checkpoints between the immediate ones
        "min_wal_size": "32MB",
        "wal_recycle": rng.choice(["on", "off"]),  # without, new files are made all the time
        "shared_buffers": rng.choice(["4MB", "64MB", "128MB"]),
        "max_connections": 20,
        "io_max_combine_limit": 128,
        "io_combine_limit": rng.choice([1, 16, 16, 128]),
        # Early writeback would hide a missing fsync.
        "checkpoint_flush_after": 32 if number % 2 else 0,
    }


def work_and_crash(
    server: cluster.Server, number: int, aim: Phase, rng: random.Random, scripts: Path
) -> Commits:
    """pgbench logs a transaction once the server has acknowledged its commit."""
    logs = server.private_dir
    pgbench = [str(server.bin_dir / "pgbench"), "--no-vacuum", "--time=600"]
    pgbench.append(f"--random-seed={rng.getrandbits(32)}")
    clients = ["-f", "transaction.sql", f"--client={CLIENTS}", "-D", f"round={number}", "-D", "n=0"]
    jobs = [[*clients, "--log", f"--log-prefix={logs}/acks"]]
    if aim == Phase.WORK:  # a CHECKPOINT command would hurry the first checkpoint to its end
        jobs.append(["-f", "checkpoint.sql"])
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                shell.spawn(
                    [*pgbench, *args],
                    unprivileged=True,
                    env=server.env,
                    cwd=scripts,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
            )
            for args in jobs
        ]
        time.sleep(rng.uniform(0.2, 1.5) if aim == Phase.WORK else rng.uniform(0.02, 0.25))
        for process in processes:
            if process.poll() is not None:
                printed, _ = deadline.finish(process, "pgbench", DEADLINE)
                raise shell.failure("pgbench", printed, server.log)
        server.crash()
        for process in processes:
            deadline.finish(process, "pgbench", DEADLINE)
    lines = [line.split() for path in logs.glob("acks.*") for line in path.read_text().splitlines()]
    return Counter((number, int(client)) for client, _, micros, *_ in lines if micros.isdigit())


def check_commits(acknowledged: Commits, stored: str) -> None:
    """A client numbers its transactions, and at most one was in flight at the crash.

    Once that one has been seen, it counts as acknowledged too.
    """
    rows = [[int(value) for value in line.split("|")] for line in stored.splitlines()]
    found = {(number, client): (count, last) for number, client, count, last in rows}
    for key in sorted(found.keys() | acknowledged.keys()):
        count, last = found.get(key, (0, 0))
        if count != last or count - acknowledged[key] not in (0, 1):
            raise Failure(
                f"Client {key[1]} of round {key[0]} had {acknowledged[key]} commits "
                f"acknowledged, but {count} are stored, numbered up to {last}."
            )
        acknowledged[key] = count


def check_accounts(server: cluster.Server, scripts: Path) -> None:
    if wrong := server.run(*cluster.PSQL, "-f", scripts / "balances.sql"):
        raise Failure(f"Balances disagree with the history:\n{wrong}")
    server.run("pg_amcheck", "--heapallindexed", "--checkunique", "--schema=public")


def check(server: cluster.Server, acknowledged: Commits, scripts: Path) -> None:
    stored = server.sql("SELECT round, client, count(*), max(n) FROM history GROUP BY 1, 2")
    check_commits(acknowledged, stored)
    check_accounts(server, scripts)


def is_stopped(pid: int) -> bool:
    return "(stopped)" in Path(f"/proc/{pid}/status").read_text()


def kill_replay_worker(server: cluster.Server) -> bool:
    """Kill one if there is one. The postmaster then ends the other processes, and exits."""
    for child in cluster.children_of(server.process.pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            if b"WAL replay worker" not in Path(f"/proc/{child}/cmdline").read_bytes():
                continue
            os.kill(child, signal.SIGSTOP)  # it could be about to exit by itself
            deadline.until(partial(is_stopped, child), "a worker to stop", shell.QUICK)
            os.kill(child, signal.SIGKILL)
            return True
    return False


def crash_in_recovery(server: cluster.Server, aim: Phase, rng: random.Random) -> None:
    """A phase can be over in a millisecond, so the delays are of many sizes."""
    line = rf"\[(\d+)\] LOG:  ({crash_phases.RECOVERY[aim]}|{cluster.READY})"
    startup = int(server.wait_for(line, every=0.001)[1])
    time.sleep(10 ** rng.uniform(-4, -1.3 if aim == Phase.REDO else -2))
    with suppress(ProcessLookupError):  # hold it there while crash() finds the other processes
        os.kill(startup, signal.SIGSTOP)
    if rng.random() < 0.5 and kill_replay_worker(server):
        with suppress(ProcessLookupError):
            os.kill(startup, signal.SIGCONT)
        deadline.finish(server.process, "the server to stop", DEADLINE)
    else:
        server.crash()


def run(
    builds: Mapping[str, Path], options: Options, cut_power: Callable[[], None] | None = None
) -> Tally:
    """The builds, given by their bin folders, take turns. Any loss is a Failure."""
    rounds, seed = options.rounds, options.seed
    rng = random.Random(seed)
    log = paths.build_dir("logs") / f"crash-{seed}-{os.getpid()}.log"
    acknowledged: Commits = Counter()
    tally = Tally()
    turns, aims = itertools.cycle(builds), crash_phases.aims(rng)
    console.print(f"Seed {seed}")

    with (
        cluster.scratch_dir(options.directory) as folder,
        step("Crashing and recovering") as update,
    ):
        data, scripts = folder / "data", cluster.copy_scripts(churn.SCRIPTS, folder)
        first = next(iter(builds.values()))
        cluster.initdb(first, data)
        start = partial(cluster.start, data=data, log=log, patience=DEADLINE)
        with start(first, settings=choose_settings(rng, 0)) as server:
            server.wait_for()
            server.run(*cluster.PSQL, "-f", scripts / "setup.sql")
            server.shut_down()
        cluster.sync(data)

        for number in range(1, rounds + 2):
            update(f"round {min(number, rounds)} of {rounds}, {acknowledged.total()} commits")
            build, aim = next(turns), next(aims) if number <= rounds else None
            try:
                with start(builds[build], settings=choose_settings(rng, number)) as server:
                    if aim in crash_phases.RECOVERY:
                        crash_in_recovery(server, aim, rng)
                    else:
                        server.wait_for()
                        # The check would use up the opening. A later one covers these commits.
                        if aim != Phase.OPENING:
                            check(server, acknowledged, scripts)
                        if aim is None:
                            server.shut_down()
                            break
                        acknowledged += work_and_crash(server, number, aim, rng, scripts)
            except Failure as error:
                raise Failure(
                    f"On {build}, after crash {number - 1} with seed {seed}: {error}\n"
                    f"Server logs: {log.with_suffix('')}.*"
                ) from error
            tally.count_crash(build, log.read_text(errors="replace"))
            if cut_power:
                tally.torn += torn_pages.cut_and_tear(data, cut_power, random.Random(rng.random()))

    tally.commits = acknowledged.total()
    if not (tally.commits and tally.checkpoints):
        raise Failure("No commit or no checkpoint completed, which proves nothing. Add --rounds.")
    return tally


@contextmanager
def prepared(
    options: Options, flavor: str, alternate: bool
) -> Iterator[tuple[dict[str, Path], volume.Volume | None]]:
    """The builds that take turns, and the volume if its power is to be cut."""
    cut = options.power_cut
    if alternate and flavor == "stock":
        raise Failure("--alternate takes turns with stock, so choose another --flavor.")
    if cut:
        volume.require("--power-cut", options.directory, throttled=False)
    names = [flavor, "stock"] if alternate else [flavor]
    builds = {name: flavors.build(name).bin for name in names}
    with volume.scratch(options.directory, throttled=False) if cut else nullcontext() as disk:
        yield builds, disk


def command(options: Options, flavor: str, alternate: bool) -> None:
    with prepared(options, flavor, alternate) as (builds, disk):
        if disk:
            tally = run(builds, replace(options, directory=disk.path), disk.cut_power)
        else:
            tally = run(builds, options)
    console.print(
        f"{options.crashes}, {tally.interrupted} of them in "
        f"mid-checkpoint, around {tally.checkpoints} complete checkpoints: "
        f"all {tally.commits} commits were kept.\n{crash_phases.describe(tally.hits, Phase)}\n"
        f"{tally.with_workers} recoveries had replay workers, "
        f"and {tally.killed_workers} crashes were of one worker."
        + (f" {tally.torn} pages were torn." if disk else "")
    )
