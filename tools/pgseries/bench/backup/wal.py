"""Collecting the WAL that a restore will replay, so that every run gets the same."""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from pgseries.bench.backup.archive import Command, Folder
from pgseries.system import shell
from pgseries.system.ui import Failure

SEGMENT_NAME = re.compile(r"[0-9A-F]{24}")
SYSTEM_ID = struct.Struct("=24xQ")  # in a segment's first page
UNPACK = (
    "If it is compressed and has no ending such as .gz, give a --restore-command that unpacks it, "
    "such as 'gzip -dc <FOLDER/%f >%p'."
)


def position(lsn: str) -> int:
    high, low = lsn.split("/")
    return int(high, 16) << 32 | int(low, 16)


def switches(history: Path) -> dict[int, int]:
    """Where each of a timeline's ancestors ends."""
    lines = re.findall(r"(?m)^\s*(\d+)\s+([0-9A-F]+/[0-9A-F]+)", history.read_text("latin-1"))
    return {int(parent): position(end) for parent, end in lines}


def read_control(bin_dir: Path, data: Path) -> dict[str, str]:
    """pg_controldata only warns of a wrong checksum, and on its standard error."""
    command: shell.Command = [
        "sh",
        "-c",
        '"$@" 2>&1 || true',
        "sh",
        bin_dir / "pg_controldata",
        data,
    ]
    text = shell.output(command, timeout=shell.QUICK, unprivileged=True, env={"LC_ALL": "C"})
    if complaint := re.search(r"(?im)^(pg_controldata: )?(warning|error): (.*)", text):
        cause = complaint[3].replace(f"{data}/", "")
        raise Failure(
            f"The backup's global/pg_control is damaged, or from another kind of machine: {cause}"
        )
    values = dict(re.findall(r"(?m)^([^:\n]+): +(.*)", text))
    return values


@dataclass
class Wal:
    data: Path  # the private copy
    control: dict[str, str]
    archive: Folder | Command | None
    fetched: Path  # the folder for the archive's files
    timelines: dict[int, int] = field(default_factory=dict)  # the segment that each begins in
    segments: dict[int, Path] = field(default_factory=dict)  # by number, from the start on

    @property
    def segment_size(self) -> int:
        return int(self.control["Bytes per WAL segment"])

    @property
    def start(self) -> str:
        if not (label := self.data / "backup_label").exists():
            return self.control["Latest checkpoint's REDO location"]
        if not (found := re.match(rb"START WAL LOCATION: (\w+/\w+) ", label.read_bytes())):
            raise Failure("The backup's backup_label does not begin with a START WAL LOCATION.")
        return found[1].decode()

    def name(self, number: int, timeline: int = 0) -> str:
        """By default, on the timeline that replay reads this segment from."""
        timeline = timeline or max(t for t, first in self.timelines.items() if first <= number)
        return "{:08X}{:08X}{:08X}".format(timeline, *divmod(number, 2**32 // self.segment_size))

    def number(self, name: str) -> int:
        return int(name[8:16], 16) * (2**32 // self.segment_size) + int(name[16:], 16)

    def find(self, name: str) -> Path | None:
        """As the server does: first in the archive, and then in pg_wal."""
        path, local = self.fetched / name, self.data / "pg_wal" / name
        if path.exists() or (self.archive and self.archive.fetch(name, path, self.segment_size)):
            return path
        return local if local.exists() else None

    def choose_timelines(self, target: str) -> None:
        """`target` is a value of recovery_target_timeline."""
        keys = ("Latest checkpoint's TimeLineID", "Min recovery ending loc's timeline")
        own = max(int(self.control[key]) for key in keys)
        timeline = int(target) if target.isdigit() else own
        while target == "latest" and (path := self.find(f"{timeline + 1:08X}.history")):
            if not switches(path):  # or a command that never fails would keep us here for ever
                raise Failure(
                    f"{path.name} is no timeline history. A restore command must fail for a file "
                    f"that the archive lacks. {UNPACK}"
                )
            timeline += 1
        history = self.find(f"{timeline:08X}.history") if timeline > 1 else None
        ends, first = switches(history) if history else {}, 0
        if history and timeline > own and ends.get(own, 0) <= position(self.start):
            raise Failure(
                f"Timeline {timeline} does not descend from the backup, which is on timeline "
                f"{own}. Put recovery_target_timeline = 'current' in a file for --settings."
            )
        for parent, end in ends.items():
            self.timelines[parent], first = first, end // self.segment_size
        self.timelines[timeline] = first

    def require_sound(self, path: Path) -> None:
        if (size := path.stat().st_size) != self.segment_size:
            raise Failure(
                f"The archive's {path.name} has {size} bytes, not {self.segment_size}. {UNPACK}"
            )
        with path.open("rb") as file:
            (system,) = SYSTEM_ID.unpack(file.read(SYSTEM_ID.size))
        if system not in (0, int(self.control["Database system identifier"])):
            raise Failure(f"The archive's {path.name} is from another cluster than the backup.")

    def lack(self, number: int, why: str) -> Failure:
        where = f"neither {self.archive.title} nor its pg_wal has" if self.archive else "it has no"
        return self.failure(f"The backup lacks WAL: {where} {self.name(number)}, {why}.")

    def failure(self, message: str) -> Failure:
        if isinstance(self.archive, Command):
            message += f"\n{self.archive.complaint}"
        elif not self.archive:
            message += "\nIf it has an archive, name that with --archive or --restore-command."
        return Failure(message)

    def collect(self, before_each: Callable[[str], None]) -> None:
        """Fetch segments until one is missing, and remove any other that replay could read."""
        first = position(self.start) // self.segment_size
        for number in count(first):
            before_each(self.name(number))
            if not (path := self.find(self.name(number))):
                break
            if path.parent == self.fetched:
                self.require_sound(path)
            self.segments[number] = path
        if not self.segments:
            raise self.lack(first, "in which replay starts")
        if self.archive and not self.archived:
            raise self.failure(
                f"No WAL from {self.name(first)} on came from {self.archive.title}. To replay only "
                "what the backup's pg_wal has, name no archive."
            )
        for path in (self.data / "pg_wal").iterdir():
            number = self.number(path.name) if SEGMENT_NAME.fullmatch(path.name) else -1
            if number >= first and self.segments.get(number) != path:
                path.unlink()

    @property
    def archived(self) -> list[int]:
        return [n for n, path in self.segments.items() if path.parent == self.fetched]

    def require_no_gap(self) -> None:
        """The server would take a gap for the end, and open without the later commits."""
        missing, later = max(self.segments) + 1, []
        if isinstance(self.archive, Folder):
            names = filter(SEGMENT_NAME.fullmatch, self.archive.files)
            later = [
                n for n in names if self.number(n) > missing and n == self.name(self.number(n))
            ]
        elif self.archive:
            complaint = self.archive.complaint
            later = [name for name in [self.name(missing + 1)] if self.find(name)]
            self.archive.complaint = complaint
        if later:
            raise self.lack(missing, f"though the archive goes on with {min(later)}")
