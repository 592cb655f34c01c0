"""What the user gave: a data directory, or the tar files of pg_basebackup. It is only read."""

import os
import re
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from io import FileIO
from pathlib import Path, PurePosixPath
from typing import IO, Self, cast

from pgseries.bench.backup import compression
from pgseries.system.ui import Failure

# Only these are copied. That leaves out the configuration, signal and pid files, keys and logs.
FILES = ("PG_VERSION", "backup_label")
FOLDERS = """
    base global pg_commit_ts pg_dynshmem pg_logical/mappings pg_logical/snapshots
    pg_multixact/members pg_multixact/offsets pg_notify pg_replslot pg_serial pg_snapshots pg_stat
    pg_stat_tmp pg_subtrans pg_tblspc pg_twophase pg_wal/archive_status pg_wal/summaries pg_xact
"""
COPIED = {*FILES, *(folder.partition("/")[0] for folder in FOLDERS.split())}
MAP = "tablespace_map"
TAR = re.compile(rf"(base|pg_wal|\d+)\.tar({compression.ENDING})?")
BLOCK = 4096  # that a file or a folder takes beyond its size, at most


@dataclass(frozen=True)
class Entry:
    """A file, or without `open` a folder, by its place in the data directory."""

    name: PurePosixPath
    size: int = 0
    modified: float = 0
    open: Callable[[], IO[bytes]] | None = field(default=None, compare=False)


def in_folder(path: Path, name: PurePosixPath, wanted: Callable[[str], bool]) -> Iterator[Entry]:
    """Links are followed, so that the copy has none that leads back."""
    for child in sorted(path.iterdir()):
        if not wanted(str(inner := name / child.name)):
            continue
        if child.is_symlink() and not child.exists():
            raise Failure(f"{child} is a link to {child.readlink()}, which is missing.")
        if stat.S_ISDIR((status := child.stat()).st_mode):
            yield Entry(inner)
            yield from in_folder(child, inner, wanted)
        elif stat.S_ISREG(status.st_mode):
            yield Entry(inner, status.st_size, status.st_mtime, partial(FileIO, child))


class Member(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the end. Only a block of zeroes is that."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"{error} after {tar.offset} bytes") from error


def in_tar(path: Path, name: PurePosixPath, wanted: Callable[[str], bool]) -> Iterator[Entry]:
    """A link counts as an empty folder. Each file can be opened until the next is yielded."""
    try:
        with (
            compression.reading(path) as stream,
            tarfile.open(
                fileobj=stream, mode="r:" if stream.seekable() else "r|", tarinfo=Member
            ) as tar,
        ):
            for member in tar:
                inner = name / member.name
                if inner.is_absolute() or ".." in inner.parts:
                    raise Failure(f"{path} has {member.name}, which lies outside the backup.")
                if not inner.parts or not wanted(str(inner)):
                    continue
                if member.isfile():
                    content = cast("Callable[[], IO[bytes]]", partial(tar.extractfile, member))
                    yield Entry(inner, member.size, open=content)
                elif member.isdir() or re.fullmatch(r"pg_wal|pg_tblspc/\d+", str(inner)):
                    yield Entry(inner)
                elif inner.parts[0] in COPIED:
                    raise Failure(f"{path} has {member.name} as a link. Unpack it yourself.")
    except tarfile.TarError as error:
        raise Failure(f"{path} is damaged, cut short or no tar file: {error}.") from error


def require_stopped(data: Path) -> None:
    """A copy's postmaster.pid is its original's, and names that directory."""
    with suppress(OSError, ValueError):
        pid, directory, *_ = os.fsdecode((data / "postmaster.pid").read_bytes()).split("\n")
        program = Path(f"/proc/{abs(int(pid))}/comm").read_text().strip()
        if program in ("postgres", "postmaster") and data.samefile(directory):
            raise Failure(
                f"A server is running in {data}, as process {pid}. Take a backup of it with "
                "pg_basebackup, and name that."
            )


def find_parts(path: Path) -> dict[str, Path]:
    """The folder or tar file that stands for each place; "" is the data directory itself."""
    if (path / "PG_VERSION").exists():
        require_stopped(path)
        links = (path / "pg_tblspc").glob("[0-9]*")
        return {"": path} | {f"pg_tblspc/{link.name}": link for link in links}
    parts = {"": path} if path.is_file() else {}
    if path.is_dir() or TAR.fullmatch(path.name):
        for file in sorted((path if path.is_dir() else path.parent).iterdir()):
            if tar := TAR.fullmatch(file.name):
                place = {"base": "", "pg_wal": "pg_wal"}.get(tar[1], f"pg_tblspc/{tar[1]}")
                parts.setdefault(place, file)
    if "" not in parts:
        raise Failure(f"{path} has neither a data directory's PG_VERSION nor a base.tar.")
    return parts


class Source:
    """Making one looks at every file, and fails if something is missing."""

    def __init__(self, path: Path, tablespaces: dict[str, Path]) -> None:
        self.path, self.major = path, ""
        self.parts = find_parts(path)
        self.listing: set[Entry] = set()
        texts = {}
        for entry in self.entries(""):
            self.listing.add(Entry(entry.name, entry.size, entry.modified))
            if entry.open and str(entry.name) in (*FILES, MAP):
                with entry.open() as file:
                    texts[str(entry.name)] = os.fsdecode(file.read())
        for needed in ("PG_VERSION", "global/pg_control"):
            if not any(str(entry.name) == needed for entry in self.listing):
                raise Failure(f"{self.parts['']} has no {needed}, so it is no whole backup.")
        if "INCREMENTAL FROM LSN" in texts.get("backup_label", ""):
            raise Failure(f"{path} is incremental. Make a full backup with pg_combinebackup.")
        self.major = texts["PG_VERSION"].strip()
        self.add_tablespaces(texts.get(MAP, ""), tablespaces)
        self.size = sum(entry.size + BLOCK for entry in self.listing)

    def add_tablespaces(self, mapping: str, named: dict[str, Path]) -> None:
        """The user's word counts first, then what lies in the backup, then tablespace_map."""
        expected = {str(e.name) for e in self.listing if str(e.name.parent) == "pg_tblspc"}
        for oid, location in re.findall(r"(?s)(\d+) ((?:\\.|[^\\\r\n])+)", mapping):
            expected.add(place := f"pg_tblspc/{oid}")
            if self.parts[""].is_dir():
                self.parts.setdefault(place, Path(re.sub(r"(?s)\\(.)", r"\1", location)))
        expected |= self.parts.keys() - {"", "pg_wal"}
        for oid, folder in named.items():
            if (place := f"pg_tblspc/{oid}") not in expected:
                raise Failure(f"--tablespace names {oid}, and {self.path} has no such tablespace.")
            self.parts[place] = folder
        for place, part in self.parts.items():
            if place and part.exists():
                self.listing |= {Entry(e.name, e.size, e.modified) for e in self.entries(place)}
        for place in sorted(expected - {str(entry.name.parent) for entry in self.listing}):
            oid = place.partition("/")[2]
            where = self.parts[place].resolve() if place in self.parts else f"{oid}.tar"
            raise Failure(
                f"{self.path} lacks the tablespace {oid}: {where} is missing or does not hold it. "
                f"Say where its copy is, with --tablespace {oid}=FOLDER."
            )

    def entries(self, place: str) -> Iterator[Entry]:
        part = self.parts[place]

        def wanted(name: str) -> bool:
            top, *below = name.split("/")
            if top != "pg_tblspc":
                return top in COPIED or name == MAP or (name.endswith(".conf") and part.is_file())
            if not place:
                return not below or (below[0].isdigit() and part.is_file())
            # A tablespace's folder may also serve clusters of other versions.
            return len(below) < 2 or below[1].startswith(f"PG_{self.major}_")

        return (in_folder if part.is_dir() else in_tar)(part, PurePosixPath(place), wanted)

    @property
    def places(self) -> list[Path]:
        """Everywhere that it is read from."""
        wal = [self.path / "pg_wal"] if self.parts[""].is_dir() else []
        return [path.resolve() for path in (self.path, *self.parts.values(), *wal)]

    def copy(self, target: Path, config: Path) -> None:
        """Make `target`/data, and its tablespaces beside it. A tar's settings go to `config`."""
        data = target / "data"
        data.mkdir(mode=0o700, parents=True)
        for folder in FOLDERS.split():  # object storage keeps no empty ones
            (data / folder).mkdir(parents=True)
        for place in self.parts:
            for entry in self.entries(place):
                path = (data if entry.name.parts[0] in COPIED else config) / entry.name
                (path.parent if entry.open else path).mkdir(parents=True, exist_ok=True)
                if entry.open:
                    with entry.open() as file, path.open("wb") as copy:
                        shutil.copyfileobj(file, copy, 2**20)
        for place in (place for place, part in self.parts.items() if part.is_dir()):
            if changed := next((e for e in self.entries(place) if e not in self.listing), None):
                raise Failure(
                    f"{changed.name} of {self.path} changed while it was copied. Is a server "
                    "running there, or does a link in it lead to the files of one?"
                )
        for link in list((data / "pg_tblspc").iterdir()):
            link.rename(target / link.name)
            link.symlink_to(f"../../{link.name}")  # relative, so that each copy has its own
