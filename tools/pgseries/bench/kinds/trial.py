"""What all kinds of workload share: making the cluster, and checking a run's result."""

import os
import shutil
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pgseries.bench.instruments import pgbench, slow_fsync
from pgseries.bench.instruments.probes import drop_from_cache
from pgseries.bench.sides import settings_of
from pgseries.bench.workloads.scripts import Copies
from pgseries.bench.workloads.workload import Value, Workload
from pgseries.server import cluster
from pgseries.system import deadline, paths, shell
from pgseries.system.ui import Failure, console
from pgseries.system.volume import Volume

Sample = dict[str, Any]


class Mismatch(Failure):
    """A side's check gave another output after its run than before."""

    def __init__(self, side: str, found: str, expected: str, log: Path) -> None:
        super().__init__(f"  {side} gave {found[:200]}, not {expected[:200]}. Log: {log}")
        self.side = side


@dataclass
class Background:
    """A client that runs beside the measurement."""

    process: "subprocess.Popen[str]"
    output: str = ""  # once it has ended

    def alive(self) -> bool:
        return self.process.poll() is None


@dataclass
class Trial(ABC):
    """One workload in one scratch folder. Each kind of workload is a subclass.

    Runs that differ only in a setting or a query get copies of one prepared trial.
    """

    workload: Workload
    scale: float
    folder: Path
    patience: float  # the seconds that any one step may take
    volume: Volume | None = None  # the tool's own, if the folder is on one
    expected: str = ""
    failed: int = 0  # pgbench's transactions, in the preparation or in the present run

    COLUMNS: ClassVar[dict[str, str]]  # for the report: a sample's keys, and their titles
    LEGEND: ClassVar[str]
    SHORTEST: ClassVar[float] = 0.001  # the least cost that a ratio is taken of
    DURABLE: ClassVar = False  # its legend says that fsync is on

    @staticmethod
    def cost(sample: Sample) -> float:
        """The figure that sides are compared by; less is better."""
        return float(sample["seconds"])

    @abstractmethod
    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        """Take one sample from a server that has just been started."""

    def finish_master(self, server: cluster.Server) -> None:
        self.expected = server.sql(self.workload.check)
        server.shut_down()

    @property
    def master(self) -> Path:
        return self.folder / "master"

    @property
    def scripts(self) -> Copies:
        return Copies(self.workload.path.parent, self.folder / "scripts")

    def start(
        self,
        bin_dir: Path,
        data: Path,
        settings: Mapping[str, object],
        log_suffix: str = "",
        env: Mapping[str, str] | None = None,
        restarts: bool = False,
    ) -> AbstractContextManager[cluster.Server]:
        log = paths.build_dir("logs") / f"server-{os.getpid()}{log_suffix}.log"
        login = self.workload.staged.login if self.workload.staged else None
        return cluster.start(
            bin_dir, data, settings, log, self.patience, env, restarts=restarts, login=login
        )

    def execute(self, server: cluster.Server, lines: list[str], *more: str) -> None:
        for line, command in zip(lines, self.workload.commands(lines, self.scale), strict=True):
            try:
                output = server.run(*self.scripts.stage(command), *more, cwd=self.scripts.cwd)
            except Failure as error:
                cause = self.scripts.name_originals(str(error))
                raise Failure(f"{self.workload.path} stopped at: {line}\n{cause}") from error
            self.failed += pgbench.failures(output)

    @contextmanager
    def running(self, server: cluster.Server, key: str, *more: str) -> Iterator[Background]:
        """Run the workload's pgbench line of that key for as long as the block lasts."""
        (command,) = self.workload.commands([getattr(self.workload, key)], self.scale)
        command = [*self.scripts.stage(command), *more, "--time=86400"]
        with server.spawn(*command, cwd=self.scripts.cwd) as process:
            yield (background := Background(process))
            process.send_signal(signal.SIGALRM)  # which tells it that its time is up
            background.output = deadline.finish(process, f"the {key} to end", self.patience)[0]
        if process.returncode or "tps = " not in background.output:
            output = self.scripts.name_originals(background.output)
            raise shell.failure(f"The {key} of {self.workload.path}", output)
        self.failed += pgbench.failures(background.output)

    def nothing_to_replay(self) -> Failure:
        return Failure(f"The work of {self.workload.path} writes no WAL to replay.")

    def work_for_a_cycle(self, server: cluster.Server, start: str) -> None:
        """Until the user's settings, or else PostgreSQL's, would begin the next checkpoint."""
        names = ("checkpoint_timeout", "max_wal_size", "checkpoint_completion_target")
        given = [f"--{n}={v}" for n, v in self.workload.settings.items() if n in names]
        seconds, megabytes, target = (
            float(server.run("postgres", "-C", name, "-D", self.master, *given)) for name in names
        )
        distance, end = megabytes * 2**20 / (1 + target), time.monotonic() + seconds
        console.print(
            f"A checkpoint cycle is {seconds:.0f} s, or {distance / 2**20:.0f} MB of WAL."
        )
        written = f"SELECT pg_current_wal_insert_lsn() - '{start}'"
        with self.running(server, "clients") as clients:
            while (
                clients.alive() and time.monotonic() < end and int(server.sql(written)) < distance
            ):
                time.sleep(0.25)

    def write_wal(self, server: cluster.Server) -> None:
        """Do the work, which is to be replayed."""
        before = server.sql(position := "SELECT pg_current_wal_insert_lsn()")
        if self.workload.whole_cycle:
            self.work_for_a_cycle(server, before)
        else:
            self.execute(server, self.workload.work)
        if server.sql(position) == before:
            raise self.nothing_to_replay()

    def make_cluster(self, bin_dir: Path) -> None:
        if self.workload.staged:
            cluster.copy(self.workload.staged.master, self.master)
        else:
            cluster.initdb(bin_dir, self.master)

    def prepare(self, bin_dir: Path) -> None:
        """Make the one data directory that every run starts from."""
        self.make_cluster(bin_dir)
        settings = self.workload.load_settings
        if not self.workload.durable_work:
            settings |= {"synchronous_commit": "off", "fsync": "off"}
        with self.start(bin_dir, self.master, settings) as server:
            server.wait_for()
            self.execute(server, self.workload.setup)
            if not self.workload.staged:
                server.sql("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
            server.sql("CHECKPOINT")
            self.finish_master(server)
        if self.workload.check and not self.expected:
            raise Failure(f"The check of {self.workload.path} returns nothing to compare.")

    def data_for_run(self, name: str) -> Path:
        cluster.copy(self.master, self.folder / name)
        return self.folder / name

    def make_cold(self, data: Path) -> None:
        drop_from_cache(data)
        if self.volume:  # which also evicts its directories and inodes, and nobody else's
            self.volume.unmount()
            self.volume.mount()

    def settings(self, flavor: str) -> dict[str, Value]:
        durable = {"fsync": "on"} if self.DURABLE else {}
        return {**self.workload.all_settings, **durable, **settings_of(flavor)}

    def environment(self) -> dict[str, str]:
        """Of the server that is timed."""
        return slow_fsync.environment(self.workload.fsync_delay)

    def run(self, flavor: str, bin_dir: Path, profile: Path | None = None) -> Sample:
        self.failed = 0
        return self.run_on(flavor, bin_dir, self.data_for_run("copy"), profile)

    def run_on(self, flavor: str, bin_dir: Path, data: Path, profile: Path | None) -> Sample:
        with self.start(bin_dir, data, self.settings(flavor), env=self.environment()) as server:
            sample = self.measure(server, profile)
            slow_fsync.require_loaded(self.workload.fsync_delay, server)
            self.verify(flavor, server)
        return sample | {"failed": self.failed} if self.failed else sample

    def run_round(self, sides: dict[str, Path]) -> Iterator[tuple[str, Sample]]:
        for flavor, bin_dir in sides.items():
            yield flavor, self.run(flavor, bin_dir)

    def verify(self, flavor: str, server: cluster.Server) -> None:
        if (found := self.result(server)) != self.expected:
            kept = server.log.with_suffix(f".check-{flavor.replace('/', '-')}.log")
            raise Mismatch(flavor, found, self.expected, shutil.copyfile(server.log, kept))

    def result(self, server: cluster.Server) -> str:
        return server.sql(self.workload.check)
