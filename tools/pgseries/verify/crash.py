"""Killing a busy server at random moments, and checking that no commit is lost."""

import os
import random
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pgseries.build import flavors
from pgseries.server import cluster, deadline
from pgseries.system import paths, shell, volume
from pgseries.system.ui import Failure, console, step

SCRIPTS = paths.DATA / "bench" / "crash"
CLIENTS = 4
DEADLINE = 600  # seconds for a start, a client or a shutdown, which usually take a few

Commits = Counter[tuple[int, int]]  # how many were acknowledged, by round and client


@dataclass(frozen=True)
class Options:
    directory: Path
    rounds: int
    seed: int
    power_cut: bool = False


def choose_settings(rng: random.Random, number: int) -> dict[str, object]:
    return {
        "allow_in_place_tablespaces": "on",
        "max_wal_size": "32MB",  # for spread checkpoints between the immediate ones
        "min_wal_size": "32MB",
        "shared_buffers": rng.choice(["4MB", "64MB", "128MB"]),
        "max_connections": 20,
        "io_max_combine_limit": 128,
        "io_combine_limit": rng.choice([1, 16, 16, 128]),
        # Early writeback would hide a missing fsync.
        "checkpoint_flush_after": 32 if number % 2 else 0,
    }


def work_and_crash(
    server: cluster.Server, number: int, rng: random.Random, scripts: Path
) -> Commits:
    """pgbench logs a transaction once the server has acknowledged its commit."""
    logs = server.private_dir
    pgbench = [str(server.bin_dir / "pgbench"), "--no-vacuum", "--time=600"]
    pgbench.append(f"--random-seed={rng.getrandbits(32)}")
    clients = ["-f", "transaction.sql", f"--client={CLIENTS}", "-D", f"round={number}", "-D", "n=0"]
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
            for args in ([*clients, "--log", f"--log-prefix={logs}/acks"], ["-f", "checkpoint.sql"])
        ]
        time.sleep(rng.uniform(0.2, 1.5))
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
    rows = [[int(field) for field in line.split("|")] for line in stored.splitlines()]
    found = {(number, client): (count, last) for number, client, count, last in rows}
    for key in sorted(found.keys() | acknowledged.keys()):
        count, last = found.get(key, (0, 0))
        if count != last or count - acknowledged[key] not in (0, 1):
            raise Failure(
                f"Client {key[1]} of round {key[0]} had {acknowledged[key]} commits "
                f"acknowledged, but {count} are stored, numbered up to {last}."
            )
        acknowledged[key] = count


def check(server: cluster.Server, acknowledged: Commits, scripts: Path) -> None:
    stored = server.sql("SELECT round, client, count(*), max(n) FROM history GROUP BY 1, 2")
    check_commits(acknowledged, stored)
    if wrong := server.run(*cluster.PSQL, "-f", scripts / "balances.sql"):
        raise Failure(f"Balances disagree with the history:\n{wrong}")
    server.run("pg_amcheck", "--heapallindexed", "--checkunique", "--schema=public")


def run(
    bin_dir: Path, options: Options, cut_power: Callable[[], None] | None = None
) -> Counter[str]:
    """Return how much was put to the test; any loss is a Failure."""
    rounds, seed = options.rounds, options.seed
    rng = random.Random(seed)
    log = paths.build_dir("logs") / f"crash-{seed}-{os.getpid()}.log"
    acknowledged: Commits = Counter()
    tally: Counter[str] = Counter()
    after_crash = cut_power or (lambda: None)
    console.print(f"Seed {seed}")

    with (
        cluster.scratch_dir(options.directory) as folder,
        step("Crashing and recovering") as update,
    ):
        data, scripts = folder / "data", cluster.copy_scripts(SCRIPTS, folder)
        cluster.initdb(bin_dir, data)
        start = partial(cluster.start, bin_dir, data, log=log, patience=DEADLINE)
        with start(choose_settings(rng, 0)) as server:
            server.wait_for()
            server.run(*cluster.PSQL, "-f", scripts / "setup.sql")
            server.shut_down()
        cluster.sync(data)

        for number in range(1, rounds + 2):
            update(f"round {min(number, rounds)} of {rounds}, {acknowledged.total()} commits")
            settings = choose_settings(rng, number)
            try:
                if rng.random() < 0.2:  # crash during recovery, too
                    with start(settings) as server:
                        server.wait_for("database system was")
                        time.sleep(rng.uniform(0, 0.2))
                        server.crash()
                    after_crash()
                with start(settings) as server:
                    server.wait_for()
                    check(server, acknowledged, scripts)
                    if number > rounds:
                        server.shut_down()
                        break
                    acknowledged += work_and_crash(server, number, rng, scripts)
                since_ready = log.read_text(errors="replace").partition(cluster.READY)[2]
                completed = since_ready.count("checkpoint complete")
                tally["checkpoints"] += completed
                tally["interrupted"] += since_ready.count("checkpoint starting") - completed
            except Failure as error:
                raise Failure(
                    f"After crash {number - 1} with seed {seed}: {error}\n"
                    f"Server logs: {log.with_suffix('')}.*"
                ) from error
            after_crash()

    tally["commits"] = acknowledged.total()
    if not (tally["commits"] and tally["checkpoints"]):
        raise Failure("No commit or no checkpoint completed, which proves nothing. Add --rounds.")
    return tally


def command(options: Options, flavor: str) -> None:
    cut = options.power_cut
    if cut:
        volume.require("--power-cut", options.directory, throttled=False)
    bin_dir = flavors.build(flavor).bin
    with volume.scratch(options.directory, throttled=False) if cut else nullcontext() as disk:
        if disk:
            tally = run(bin_dir, replace(options, directory=disk.path), disk.cut_power)
        else:
            tally = run(bin_dir, options)
    console.print(
        f"{options.rounds} {'power cuts' if cut else 'kills'}, {tally['interrupted']} of them in "
        f"mid-checkpoint, around {tally['checkpoints']} complete checkpoints: "
        f"all {tally['commits']} commits were kept."
    )
