"""The records of the collected WAL that matter before a server may replay it."""

import re
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pgseries.bench.backup.wal import Wal, position
from pgseries.system import shell

TABLESPACE = re.compile(r'rmgr: Tablespace .*?/ *(\d+), .*? lsn: (\w+/\w+), .*? CREATE (\d+) "/')
PARAMETERS = re.compile(r"rmgr: XLOG .*? desc: PARAMETER_CHANGE (.*)")
END = re.compile(r"error in WAL record at (\w+/\w+)")
HEADER, CRC_AT = 24, 20  # of a record
PAGE_HEADER, FIRST_PAGE_HEADER = 24, 40


@dataclass
class Findings:
    tablespaces: list[tuple[int, int, int]] = field(default_factory=list)  # place, length, OID
    parameters: list[dict[str, str]] = field(default_factory=list)  # as the primary changed them
    last: str = ""  # the last sound record, if something else follows it


def scan(wal: Wal, bin_dir: Path, folder: Path, patience: float) -> Findings:
    """pg_waldump reads one timeline, so it gets links, in a new `folder`, that pretend to be."""
    folder.mkdir()
    for number, path in wal.segments.items():
        (folder / wal.name(number, 1)).symlink_to(path)
    ends = [wal.name(pick(wal.segments), 1) for pick in (min, max)]
    options = ["--rmgr=Tablespace", "--rmgr=XLOG", f"--path={folder}", f"--start={wal.start}"]
    command = [str(bin_dir / "pg_waldump"), *options, *ends]
    found = Findings()
    pipe = subprocess.PIPE
    with shell.spawn(command, unprivileged=True, stdout=pipe, stderr=pipe) as process:
        for line in shell.lines_of(process, patience):
            if made := TABLESPACE.match(line):
                found.tablespaces.append((position(made[2]), int(made[1]), int(made[3])))
            elif changed := PARAMETERS.match(line):
                found.parameters.append(dict(re.findall(r"(\w+)=(\w+)", changed[1])))
        assert process.stderr
        complaint = process.stderr.read()
    if end := END.search(complaint):
        found.last = end[1]
    elif process.returncode:
        raise shell.failure(
            f"The backup lacks WAL or it is damaged: reading {wal.start}", complaint
        )
    return found


def checksum(record: bytearray) -> bytes:
    """CRC-32C, which Python's library lacks."""
    crc = 0xFFFFFFFF
    for byte in record[HEADER:] + record[:CRC_AT]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return struct.pack("=I", crc ^ 0xFFFFFFFF)


def stretches(wal: Wal, at: int, length: int) -> Iterator[tuple[Path, int, int]]:
    """The file, offset and size of each part of a record, between the headers of pages."""
    page = int(wal.control["WAL block size"])
    while length:
        if at % page == 0:
            at += PAGE_HEADER if at % wal.segment_size else FIRST_PAGE_HEADER
        size = min(length, page - at % page)
        yield wal.segments[at // wal.segment_size], at % wal.segment_size, size
        at, length = at + size, length - size


def keep_tablespace_inside(wal: Wal, at: int, length: int, oid: int) -> set[Path]:
    """Edit a CREATE TABLESPACE record in our copy of the WAL, and return the files changed.

    Replay would use the folder that the record names, which may be a live server's. With an
    empty name, it makes one in pg_tblspc.
    """
    parts, record = list(stretches(wal, at, length)), bytearray()
    for path, offset, size in parts:
        with path.open("rb") as file:
            file.seek(offset)
            record += file.read(size)
    assert record[CRC_AT:HEADER] == checksum(record)
    record[record.rindex(struct.pack("=I", oid) + b"/") + 4] = 0
    record[CRC_AT:HEADER] = checksum(record)
    for path, offset, size in parts:
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(record[:size])
        del record[:size]
    return {path for path, _, _ in parts}
