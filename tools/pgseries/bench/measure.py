"""One workload: making its cluster, and timing one flavor on a copy of it."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from pgseries import cluster, layout, shell
from pgseries.bench.workload import Workload
from pgseries.ui import Failure

Sample = dict[str, float]


def private_kb(pid: int) -> int:
    """A process's resident memory, apart from what it shares; 0 once it is gone."""
    with suppress(OSError):
        if match := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1])
    return 0


@contextmanager
def perf_record(pid: int, path: Path) -> Iterator[None]:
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


@dataclass
class Trial:
    workload: Workload
    scale: float
    folder: Path
    expected: str = ""

    @property
    def log(self) -> Path:
        return layout.build_dir("logs") / "server.log"

    def prepare(self, bin_dir: Path) -> None:
        """Make the one data directory that every run starts from."""
        workload, data, scripts = self.workload, self.folder / "master", self.folder / "scripts"
        # The server's account may be unable to read the checkout.
        shutil.copytree(workload.path.parent, scripts, copy_function=shutil.copyfile)
        scripts.chmod(0o755)
        cluster.initdb(bin_dir, data)
        settings = workload.all_settings | {"synchronous_commit": "off", "fsync": "off"}
        with cluster.start(bin_dir, data, settings, self.log) as server:
            server.wait_for()
            for command in workload.commands(workload.setup, self.scale):
                server.run(*command, cwd=scripts)
            server.sql("CHECKPOINT")
            for command in workload.commands(workload.work, self.scale):
                server.run(*command, cwd=scripts)
            self.expected = server.sql(workload.check)
            if workload.kind == "recovery":
                server.sql("SELECT pg_switch_wal()")  # flushes the WAL
            else:
                server.shut_down()
        if not self.expected:
            raise Failure(f"The check of {workload.path} returns nothing, so it proves nothing.")

    def run(self, flavor: str, bin_dir: Path, profile: Path | None = None) -> Sample:
        data = self.folder / "copy"
        cluster.copy(self.folder / "master", data)
        measure = {"recovery": self.time_recovery, "statement": self.time_statement}
        started = time.time()
        with cluster.start(bin_dir, data, self.workload.all_settings, self.log) as server:
            sample = measure[self.workload.kind](server, profile)
            ready = float(server.wait_for(rf"(\S+) .*{cluster.READY}")[1])
            sample["ready_seconds"] = round(ready - started, 3)
            found = server.sql(self.workload.check)
        if found != self.expected:
            raise Failure(
                f"Wrong result: {flavor} on {self.workload.name} gave {found[:200]}, not "
                f"{self.expected[:200]}. Do not trust this build with data. Log: {self.log}"
            )
        return sample

    def time_recovery(self, server: cluster.Server, profile: Path | None) -> Sample:
        pid = int(server.wait_for(r"\[(\d+)\] LOG:  redo starts at")[1])
        memory = private_kb(pid)
        # The cores of a virtual machine can differ in speed, so all runs get the same one.
        with suppress(ProcessLookupError):
            os.sched_setaffinity(pid, {max(os.sched_getaffinity(0))})
        with perf_record(pid, profile) if profile else nullcontext():
            pattern = r"redo done .* user: (\S+) s, system: (\S+) s, elapsed: (\S+) s"
            while not (done := server.find_in_log(pattern)):
                memory = max(memory, private_kb(pid))
                time.sleep(0.05)
        user, system, elapsed = map(float, done.groups())
        # The log has hundredths of a second, and a ratio cannot be taken of none.
        return {"seconds": max(elapsed, 0.01), "user": user, "system": system, "memory_kb": memory}

    def time_statement(self, server: cluster.Server, profile: Path | None) -> Sample:
        server.wait_for()
        server.sql(
            "CREATE EXTENSION IF NOT EXISTS pg_prewarm",
            "SELECT pg_prewarm(oid) FROM pg_class WHERE relkind IN ('r', 'i')"
            " AND relnamespace = 'public'::regnamespace",
        )
        with perf_record(server.process.pid, profile) if profile else nullcontext():
            time.sleep(1 if profile else 0)  # perf follows only backends forked once it runs
            output = server.sql(
                r"\timing on",
                self.workload.statement,
                r"\timing off",
                r"SELECT substring(pg_read_file('/proc/self/status'), 'RssAnon:\s+(\d+)')",
            )
        milliseconds = float(re.findall(r"^Time: (\S+) ms", output, re.MULTILINE)[-1])
        return {"seconds": milliseconds / 1000, "memory_kb": int(output.split()[-1])}
