"""Crashing a standby again and again, and checking that it opens only when it is consistent."""

import fcntl
import itertools
import os
import random
import re
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import account, deadline, paths, shell, volume
from pgseries.system.ui import Failure, console, step
from pgseries.verify import churn, crash, crash_opening, crash_phases

SLOT = "standby"
# The primary never crashes.
PRIMARY = churn.SETTINGS | {"fsync": "off", "max_wal_size": "64MB"}


class Phase(Enum):
    CLOSED = "before it opened"
    UNLINK = "at the unlink of a dropped file"
    OPEN = "elsewhere while open"


@dataclass
class Tally:
    """How much was put to the test."""

    hits: Counter[tuple[str, Phase]] = field(default_factory=Counter)
    streams: int = 0
    restored: int = 0  # segments
    restartpoints: int = 0

    def count_crash(self, build: str, log: str, at_unlink: bool) -> None:
        elsewhere = Phase.OPEN if crash_opening.CONSISTENT in log else Phase.CLOSED
        self.hits[build, Phase.UNLINK if at_unlink else elsewhere] += 1
        self.streams += log.count("started streaming WAL")
        self.restored += log.count("restored log file")
        self.restartpoints += log.count("restartpoint complete")


def aims(rng: random.Random) -> Iterator[Phase]:
    """A crash before the opening follows one after it, which leaves something to redo."""
    deck = [[Phase.UNLINK], [Phase.UNLINK], [Phase.OPEN], [Phase.OPEN, Phase.CLOSED]]
    while True:
        for hand in rng.sample(deck, len(deck)):
            yield from hand


def sources(primary: cluster.Server, archive: Path, rng: random.Random) -> Iterator[dict[str, str]]:
    """Streaming, the archive, and both, in shuffled turns."""
    stream = {
        "primary_conninfo": f"host={primary.private_dir} user=postgres",
        "primary_slot_name": SLOT,
    }
    restore = {
        "restore_command": f"cp {archive}/%f %p",
        "archive_cleanup_command": f"{primary.bin_dir}/pg_archivecleanup {archive} %r",
    }
    while True:
        yield from rng.sample([stream, restore, stream | restore], 3)


def choose_settings(rng: random.Random) -> dict[str, object]:
    """Each page that is written advances minRecoveryPoint, so some rounds write next to none."""
    restartpoints = {"max_wal_size": "2MB", "min_wal_size": "2MB", "checkpoint_flush_after": 0}
    writes: list[Mapping[str, object]] = [
        {"bgwriter_lru_maxpages": 0},
        restartpoints,
        restartpoints | {"shared_buffers": "2MB"},
    ]
    return {
        **churn.SETTINGS,
        **rng.choice(writes),
        **crash.choose_workers(rng),
        "checkpoint_completion_target": 0,
        "wal_retrieve_retry_interval": "50ms",
        "pgseries.restore_workers": rng.choice([0, 1, 4]),
    }


def stop_at_unlink(server: cluster.Server, folder: Path, client: "subprocess.Popen[str]") -> bool:
    """Have the kernel stop a server when a file leaves the folder, if one does during the load.

    Every process is stopped, since the next page that one of them wrote would advance
    minRecoveryPoint past the drop.
    """
    processes = list(cluster.children_of(server.process.pid))

    def is_stopped(pid: int) -> bool:
        with suppress(OSError):  # it may have ended
            return "\nState:\tT" in Path(f"/proc/{pid}/status").read_text()
        return False

    def is_over() -> bool:
        return any(map(is_stopped, processes)) or client.poll() is not None

    with ExitStack() as stack:
        for pid in processes:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            with suppress(ProcessLookupError):
                fcntl.fcntl(descriptor, fcntl.F_SETOWN, pid)
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGSTOP)
                fcntl.fcntl(descriptor, fcntl.F_NOTIFY, fcntl.DN_DELETE)
        deadline.until(is_over, "pgbench", crash.DEADLINE)
    return any(map(is_stopped, processes))


def put_back_replaced(wal: Path, archive: Path, segments: set[str]) -> None:
    """Of the segments that the standby has had, fetch those that a crash took in mid-replacement.

    Stock's KeepFileRestoredFromArchive() unlinks a segment before it syncs and renames the new
    copy. In between, only the archive has it.
    """
    if any(wal.glob("RECOVERYXLOG")) or any(wal.glob("xlogtemp.restore.*")):
        for name in (segments & set(os.listdir(archive))) - set(os.listdir(wal)):
            shell.output(["cp", archive / name, wal], unprivileged=True)


@dataclass(frozen=True)
class Pair:
    """A running primary, and its standby's data directory."""

    primary: cluster.Server
    data: Path
    scripts: Path

    def follow_and_crash(
        self, standby: cluster.Server, number: int, aim: Phase, rng: random.Random
    ) -> bool:
        """Return whether the crash came at an unlink."""
        if aim == Phase.CLOSED:
            crash.crash_in_recovery(standby, crash_phases.Phase.REDO, rng)
            return False
        standby.wait_for(crash_opening.OPEN)
        ledger = self.primary.sql("SELECT pg_relation_filepath('ledger')")
        with churn.load(self.primary, self.scripts, number, rng.getrandbits(32)) as client:
            time.sleep(rng.uniform(0, 1 if aim == Phase.UNLINK else 2))
            at_unlink = False
            if aim == Phase.UNLINK:
                # Redo would make the file again if it began before the table's last change.
                standby.sql("CHECKPOINT")
                at_unlink = stop_at_unlink(standby, (self.data / ledger).parent, client)
            standby.crash()
        return at_unlink

    def check_end(self, standby: cluster.Server) -> None:
        position, _ = churn.end_segment(self.primary)
        standby.wait_for(crash_opening.OPEN)
        churn.catch_up(standby, position)
        churn.compare(standby, churn.contents(self.primary))
        known = churn.files(standby)
        standby.shut_down()
        churn.require_no_orphans(self.data, known)


@contextmanager
def make_pair(bin_dir: Path, folder: Path, data: Path, log: Path) -> Iterator[Pair]:
    scripts = cluster.copy_scripts(churn.SCRIPTS, folder)
    settings = PRIMARY | churn.archiving(account.give(folder / "archive"))
    churn.initdb(bin_dir, folder / "primary", segment_mb=1)
    with cluster.start(bin_dir, folder / "primary", settings, log, crash.DEADLINE) as primary:
        primary.wait_for()
        churn.set_up(primary, scripts)
        slot = ["--create-slot", f"--slot={SLOT}"]
        primary.run("pg_basebackup", "-D", data, "--checkpoint=fast", "--no-sync", *slot)
        (data / "standby.signal").touch()
        cluster.sync(data)
        yield Pair(primary, data, scripts)


def run(
    builds: Mapping[str, Path], options: crash.Options, disk: volume.Volume | None = None
) -> Tally:
    """The builds take turns as the standby, which is on `disk` if its power is to be cut."""
    rounds, seed = options.rounds, options.seed
    rng, tally = random.Random(seed), Tally()
    logs = paths.build_dir("logs") / f"crash-{seed}-{os.getpid()}"
    log, opening_log, primary_log = (
        Path(f"{logs}-{n}.log") for n in ("standby", "opening", "primary")
    )
    console.print(f"Seed {seed}")
    with (
        cluster.scratch_dir(options.directory) as folder,
        cluster.scratch_dir(disk.path if disk else folder) as home,
        step("Crashing and recovering a standby") as update,
        make_pair(next(iter(builds.values())), folder, home / "standby", primary_log) as pair,
    ):
        turns, aim = itertools.cycle(builds), aims(rng)
        wal, archive = pair.data / "pg_wal", folder / "archive"
        source = sources(pair.primary, archive, rng)
        for number in range(1, rounds + 2):
            update(f"round {min(number, rounds)} of {rounds}")
            build, settings = next(turns), choose_settings(rng) | next(source)
            bin_dir, segments = builds[build], set(os.listdir(wal))
            try:
                if number > 1:
                    crash_opening.check(
                        bin_dir, pair.data, folder / "copy", pair.scripts, opening_log
                    )
                with cluster.start(bin_dir, pair.data, settings, log, crash.DEADLINE) as standby:
                    if number > rounds:
                        pair.check_end(standby)
                        break
                    at_unlink = pair.follow_and_crash(standby, number, next(aim), rng)
            except Failure as error:
                raise Failure(
                    f"On {build}, after crash {number - 1} of the standby with seed {seed}: "
                    f"{error}\nServer logs: {logs}-*"
                ) from error
            tally.count_crash(build, logged := log.read_text(errors="replace"), at_unlink)
            journal = rng.random() < 0.5 or at_unlink  # an unlink that is lost proves nothing
            if disk:
                disk.cut_power(journal)
            segments |= set(re.findall(r'restored log file "(\w+)"', logged))
            put_back_replaced(wal, archive, segments)
    return tally


def command(options: crash.Options, flavor: str, alternate: bool) -> None:
    with crash.prepared(options, flavor, alternate) as (builds, disk):
        tally = run(builds, options, disk)
    console.print(
        f"{options.crashes} of a standby, around {tally.streams} streams, {tally.restored} "
        f"restored segments and {tally.restartpoints} restartpoints: it was consistent whenever it "
        f"opened, and ended equal to its primary.\n{crash_phases.describe(tally.hits, Phase)}"
    )
