"""Timing queries, and measuring the memory and the temporary files that they need."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from statistics import median
from typing import ClassVar

from pgseries.bench.instruments.probes import perf_backends, pin, prewarm, private_mb
from pgseries.bench.kinds.trial import Sample, Trial
from pgseries.server import cluster
from pgseries.system.ui import Failure

# A quick query is repeated in its session, so that a new backend's cold caches do not count.
REPEAT_MS, MOST_REPEATS = 150, 9
# One process does the work, and each scan starts at the first row.
SETTINGS = {"max_parallel_workers_per_gather": 0, "synchronize_seqscans": "off", "fsync": "off"}
WATCHED = (
    "LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET log_temp_files = 0;"
    "SET auto_explain.log_analyze = on; SET auto_explain.log_timing = off;"
    "SET auto_explain.log_level = log; SET auto_explain.log_format = text"
)


def temp_bytes(data: Path) -> int:
    total = 0
    with suppress(FileNotFoundError):  # files come and go as we look
        for path in (data / "base" / "pgsql_tmp").iterdir():
            total += path.stat().st_size
    return total


def largest(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)


@dataclass
class Query(Trial):
    """The runs take turns on one data directory, which queries must not change."""

    answers: dict[str, str] = field(default_factory=dict)  # the first one, by query
    probes: dict[str, Sample] = field(default_factory=dict, init=False)  # by side
    repeats: int = 1
    side: str = ""  # that is being run

    COLUMNS: ClassVar = {
        "ms": "Time (ms)",
        "temp_mb": "Temp (MB)",
        "storage_kb": "Storage (kB)",
        "memory_mb": "Memory (MB)",
    }
    LEGEND = (
        "Temp is the peak size of the temporary files, Storage the largest Maximum Storage in "
        "EXPLAIN ANALYZE (0 if it shows none), and Memory the backend's peak private memory; "
        "they are from one more run. A time with > is of a run that was cancelled, and not "
        "repeated."
    )
    SHORTEST = 1  # ms, below which psql's round trip is much of the time

    @staticmethod
    def cost(sample: Sample) -> float:
        return float(sample["ms"])

    def finish_master(self, server: cluster.Server) -> None:
        server.shut_down()

    def ask(self, server: cluster.Server, times: int, *before: str) -> float:
        """The median milliseconds of the query, whose answers must equal every earlier one."""
        query = self.workload.query(self.scale)
        output = server.sql(*before, r"\timing on", *[query] * times)
        *parts, _ = re.split(r"(?m)^Time: (\S+) ms.*\n?", output)
        (name,) = self.workload.queries
        for answer in map(str.strip, parts[::2]):
            if not answer:
                raise Failure(f"The query {name} of {self.workload.path} returns nothing.")
            if answer != (first := self.answers.setdefault(name, answer)):
                raise Failure(
                    f"Different results: {self.side} on {self.workload.name}.{name} gave "
                    f"{answer[:200]}, but the first run gave {first[:200]}. A query must give the "
                    "same answer every time, which it does not if it reads a sequence or the "
                    "clock, changes data, or returns rows in no fixed order. If it does none of "
                    f"that, one of the builds is wrong. Log: {server.log}"
                )
        return round(median(map(float, parts[1::2])), 3)

    def probe(self, server: cluster.Server) -> Sample:
        """Watch a run closely, which would disturb a timed one. Only this run has a timeout."""
        temp, memory = 0, 0.0
        timeout = f"SET statement_timeout = {round(self.workload.timeout * 1000)}"
        pid_file, pid = server.private_dir / "backend.pid", ""
        tell = f"COPY (SELECT pg_backend_pid()) TO '{pid_file}'"
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(self.ask, server, 1, tell, WATCHED, timeout)
            try:
                while not wait([run], 0.001).done:  # psql has a deadline
                    temp = max(temp, temp_bytes(self.master))
                    if pid := pid or (pid_file.read_text() if pid_file.exists() else ""):
                        memory = max(memory, private_mb(int(pid)))
            except BaseException:
                server.crash()  # or we would wait for the query
                raise
        log = server.log.read_text(errors="replace")
        capped = "canceling statement due to statement timeout" in log
        temp = max(temp, largest(r"temporary file: .* size (\d+)", log))
        return {
            "ms": self.workload.timeout * 1000.0 if capped else run.result(),
            "capped": capped,
            "temp_mb": round(temp / 2**20, 2),
            "storage_kb": largest(r"Maximum Storage: (\d+)kB", log),
            "memory_mb": round(memory, 2),
        }

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        with perf_backends(server, profile):
            return {"ms": self.ask(server, self.repeats)}

    def run(self, flavor: str, bin_dir: Path, profile: Path | None = None) -> Sample:
        self.side = flavor
        with self.start(bin_dir, self.master, SETTINGS | self.settings(flavor)) as server:
            server.wait_for()
            pin(server.process.pid)
            prewarm(server)
            sample = self.probes[flavor] = self.probes.get(flavor) or self.probe(server)
            if profile or not sample["capped"]:
                self.repeats = min(ceil(REPEAT_MS / sample["ms"]), MOST_REPEATS)
                sample = sample | self.measure(server, profile)
            server.shut_down()
        return sample

    def run_round(self, sides: dict[str, Path]) -> Iterator[tuple[str, Sample]]:
        cancelled = {flavor for flavor, probe in self.probes.items() if probe["capped"]}
        return super().run_round({f: path for f, path in sides.items() if f not in cancelled})
