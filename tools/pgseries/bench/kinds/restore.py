"""Timing the restore of a base backup from a WAL archive, until the first commit."""

import os
import shlex
import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from pgseries.bench.instruments.probes import drop_from_cache
from pgseries.bench.kinds.outage import Outage
from pgseries.bench.kinds.trial import Sample
from pgseries.bench.workloads.workload import Value
from pgseries.server import cluster
from pgseries.system import account, shell

SEGMENT = 2**24  # bytes, in the clusters that we make


def segment_name(number: int) -> str:
    return "{:08X}{:08X}{:08X}".format(1, *divmod(number, 2**32 // SEGMENT))


@dataclass
class Restore(Outage):
    """Once prepared, the master is a base backup from before the work, without any WAL."""

    segments: range = field(default=range(0))  # the archive's
    local: bool = False  # the segments lie in pg_wal, and nothing is fetched

    COLUMNS: ClassVar = {
        "seconds": "Restore (s)",
        "before_seconds": "Before redo (s)",
        "redo_seconds": "Redo (s)",
        "after_seconds": "After redo (s)",
        "segments": "Segments",
        "commands": "Commands run",
    }
    LEGEND = (
        "The restore lasts from the start command to the first synchronous commit, with fsync on "
        "and a cold cache. Each phase is a median of its own, so they need not add up. Commands "
        "run counts every restore_command, also those for files that the archive lacks."
    )

    @property
    def archive(self) -> Path:
        return self.folder / "archive"

    @property
    def requests(self) -> Path:
        return self.folder / "requests"

    def count(self, files: int) -> int:
        return max(1, round(files * self.scale)) if files else 0

    def make_cluster(self, bin_dir: Path) -> None:
        super().make_cluster(bin_dir)
        if old := self.count(self.workload.old_wal):  # make room for them before the backup
            command = [bin_dir / "pg_resetwal", "-l", segment_name(old + 2), self.master]
            shell.output([*map(str, command)], unprivileged=True)

    def finish_master(self, server: cluster.Server) -> None:
        number = "SELECT segment_number FROM pg_split_walfile_name({})"
        backup = self.folder / "backup"
        server.sql("SELECT pg_create_physical_replication_slot('keeps_the_wal', true)")
        server.run("pg_basebackup", "--checkpoint=fast", "--no-sync", "-Xnone", "-D", backup)
        first = server.sql(number.format("(pg_control_checkpoint()).redo_wal_file"))
        self.write_wal(server)
        last = server.sql(number.format("pg_walfile_name(pg_switch_wal() - 1)"))
        self.segments = range(int(first), int(last) + 1)
        server.sql("CHECKPOINT")  # removes the files of dropped relations, as replay does
        self.expected = server.sql(self.workload.check)
        server.shut_down()

        account.give(self.archive)
        for name in map(segment_name, self.segments):
            (self.master / "pg_wal" / name).rename(self.archive / name)
        shutil.rmtree(self.master)
        backup.rename(self.master)
        (self.master / "recovery.signal").touch()

    def fill_copy(self, data: Path) -> None:
        super().fill_copy(data)
        if self.local:
            shell.output(["cp", "-aT", self.archive, data / "pg_wal"], unprivileged=True)
        first, end = self.segments.start, self.segments.stop
        old = range(first - self.count(self.workload.old_wal), first)
        recycled = range(end, end + self.count(self.workload.recycled_wal))
        owner = data.stat()
        for number in (*old, *recycled):
            with (data / "pg_wal" / segment_name(number)).open("xb") as file:
                os.posix_fallocate(file.fileno(), 0, SEGMENT)
                os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
        self.reset_archive()

    def reset_archive(self) -> None:
        self.requests.unlink(missing_ok=True)
        drop_from_cache(self.archive)

    def command(self, name: str, target: str, percent: str = "%") -> str:
        """The shell command that notes a request, and fetches the file."""
        log, archive = (
            shlex.quote(str(path)).replace("%", percent) for path in (self.requests, self.archive)
        )
        wait = f"sleep {self.workload.fetch_delay}; " if self.workload.fetch_delay else ""
        return f"echo {name} >>{log}; {wait}cp {archive}/{name} {target}"

    def settings(self, flavor: str) -> dict[str, Value]:
        command = "false" if self.local else self.command("%f", "%p", percent="%%")
        return {"restore_command": command, **super().settings(flavor)}

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        sample = super().measure(server, profile)
        commands = len(self.requests.read_text().split()) if self.requests.exists() else 0
        return sample | {"segments": len(self.segments), "commands": commands}

    def fetch_alone(self) -> float:
        """The seconds that the command takes for each segment once, one after the other."""
        self.reset_archive()
        with cluster.scratch_dir(self.folder) as target:
            started = time.monotonic()
            for name in map(segment_name, self.segments):
                command = ["sh", "-c", self.command(name, name)]
                shell.output(command, timeout=self.patience, unprivileged=True, cwd=target)
            return round(time.monotonic() - started, 3)

    def run(self, flavor: str, bin_dir: Path, profile: Path | None = None) -> Sample:
        sample = super().run(flavor, bin_dir, profile)
        if self.workload.overlap_limit and not self.local:
            sample["fetch_seconds"] = self.fetch_alone()
            sample["replay_seconds"] = replace(self, local=True).run(flavor, bin_dir)["seconds"]
        return sample
