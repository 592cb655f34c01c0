"""What all kinds of workload share: making the cluster, and checking a run's result."""

import os
import re
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pgseries.bench.workload import Workload
from pgseries.server import cluster
from pgseries.system import paths, shell
from pgseries.system.ui import Failure

Sample = dict[str, Any]

# Sides of a comparison that are stock with other settings, and need no build of their own.
VARIANTS = {
    "noflush": {"checkpoint_flush_after": "0"},
    "nocheckpoint": {"checkpoint_timeout": "1d", "max_wal_size": "1TB"},
}


def private_mb(pid: int) -> float:
    """A process's resident memory, apart from what it shares; 0 once it is gone."""
    with suppress(OSError):
        if match := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) / 1024
    return 0


def drop_from_cache(data: Path) -> None:
    """Make the server read its files from storage, as after a reboot.

    How a file came into the kernel's cache decides the size of its folios, and so how it is
    written back.
    """
    shell.output(["sync", "--file-system", data])
    for path in filter(Path.is_file, data.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def pin(pid: int) -> None:
    """The cores of a virtual machine can differ in speed, so all runs get the same one."""
    with suppress(ProcessLookupError):
        os.sched_setaffinity(pid, {max(os.sched_getaffinity(0))})


@contextmanager
def perf_record(pid: int, path: Path | None) -> Iterator[None]:
    """Profile a process and its new children, if there is a path to save to."""
    if path is None:
        yield
        return
    command = ["perf", "record", "-o", str(path), "-p", str(pid)]
    with shell.spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as perf:
        yield
        perf.send_signal(signal.SIGINT)
        complaint = perf.communicate()[1]
    if "Captured and wrote" not in complaint:
        raise Failure(
            f"{shell.failure('perf record', complaint)}\n"
            "It needs root or a low kernel.perf_event_paranoid, and a run of a second or more."
        )


@contextmanager
def perf_backends(server: cluster.Server, path: Path | None) -> Iterator[None]:
    """Profile the backends that start within the block."""
    with perf_record(server.process.pid, path):
        time.sleep(1 if path else 0)  # perf follows only those forked once it runs
        yield


def timed(server: cluster.Server, statement: str, *after: str) -> tuple[float, str]:
    """A statement's seconds, and the last line that the statements after it print."""
    output = server.sql(r"\timing on", statement, r"\timing off", *after)
    milliseconds = float(re.findall(r"^Time: (\S+) ms", output, re.MULTILINE)[-1])
    return round(milliseconds / 1000, 4), output.splitlines()[-1]


def prewarm(server: cluster.Server) -> None:
    server.sql(
        "SELECT sum(pg_prewarm(oid)) FROM pg_class WHERE relkind IN ('r', 'i')"
        " AND relnamespace = 'public'::regnamespace",
    )


@dataclass
class Trial(ABC):
    """One workload in one scratch folder. Each kind of workload is a subclass.

    Runs that differ only in a setting or a query get copies of one prepared trial.
    """

    workload: Workload
    scale: float
    folder: Path
    expected: str = ""

    COLUMNS: ClassVar[dict[str, str]]  # for the report: a sample's keys, and their titles
    LEGEND: ClassVar[str]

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
    def log(self) -> Path:
        return paths.build_dir("logs") / f"server-{os.getpid()}.log"

    def execute(self, server: cluster.Server, lines: list[str], *more: str) -> None:
        for line, command in zip(lines, self.workload.commands(lines, self.scale), strict=True):
            try:
                server.run(*command, *more, cwd=self.folder / "scripts")
            except Failure as error:
                raise Failure(f"{self.workload.name} stopped at: {line}\n{error}") from error

    def prepare(self, bin_dir: Path) -> None:
        """Make the one data directory that every run starts from."""
        cluster.copy_scripts(self.workload.path.parent, self.folder)
        cluster.initdb(bin_dir, self.master)
        settings = self.workload.all_settings | {"synchronous_commit": "off", "fsync": "off"}
        with cluster.start(bin_dir, self.master, settings, self.log) as server:
            server.wait_for()
            self.execute(server, self.workload.setup)
            server.sql("CREATE EXTENSION IF NOT EXISTS pg_prewarm", "CHECKPOINT")
            self.finish_master(server)
        if self.workload.check and not self.expected:
            raise Failure(f"The check of {self.workload.path} returns nothing to compare.")

    def data_for_run(self, name: str) -> Path:
        cluster.copy(self.master, self.folder / name)
        return self.folder / name

    def settings(self, flavor: str) -> dict[str, int | str]:
        return {**self.workload.all_settings, **VARIANTS.get(flavor, {})}

    def run(self, flavor: str, bin_dir: Path, profile: Path | None = None) -> Sample:
        data = self.data_for_run("copy")
        with cluster.start(bin_dir, data, self.settings(flavor), self.log) as server:
            sample = self.measure(server, profile)
            self.verify(flavor, server)
        return sample

    def run_round(self, sides: dict[str, Path]) -> Iterator[tuple[str, Sample]]:
        for flavor, bin_dir in sides.items():
            yield flavor, self.run(flavor, bin_dir)

    def verify(self, flavor: str, server: cluster.Server) -> None:
        if (found := self.result(server)) != self.expected:
            raise Failure(
                f"Wrong result: {flavor} on {self.workload.name} gave {found[:200]}, not "
                f"{self.expected[:200]}. Do not trust this build with data. Log: {server.log}"
            )

    def result(self, server: cluster.Server) -> str:
        return server.sql(self.workload.check)
