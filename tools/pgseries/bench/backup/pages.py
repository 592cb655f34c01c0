"""Comparing the pages that two recoveries arrived at."""

import re
import struct
from array import array
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any
from zlib import crc32

HEADER = 24
# Free space maps are not among them: they are hints, and which changes to them reach the disk
# depends on when each page is evicted.
RELATION = re.compile(r"\d+(_vm|_init)?(\.\d+)?")
RELATION_FOLDERS = ("global", "base/*", "pg_tblspc/*/PG_*/*")
STATUS_FOLDERS = ("pg_xact", "pg_multixact/*", "pg_commit_ts", "pg_twophase")
EXAMPLES = 5
Digests = dict[str, "array[int]"]  # of each page, by file


def contents(page: bytes) -> bytes:
    """Without the bytes that nothing reads, and the checksum that covers them."""
    lower, upper, special = struct.unpack_from("HHH", page, 12)
    if not HEADER <= lower <= upper <= special <= len(page):
        return page
    head = page[:8] + page[10:lower]
    if special < len(page) or lower % 4:
        return head + page[upper:]
    # A table's tuples are followed by padding.
    places = ((x & 0x7FFF, x >> 17) for x in array("I", page[HEADER:lower]))
    return head + b"".join(page[offset : offset + length] for offset, length in places)


def digest(data: Path, block_size: int) -> Digests:
    """Of a data directory that was shut down."""
    parts: dict[Path, Callable[[bytes], bytes]] = {}
    for path in (path for folder in RELATION_FOLDERS for path in data.glob(f"{folder}/*")):
        if RELATION.fullmatch(path.name):
            parts[path] = (lambda page: page[HEADER:]) if "_vm" in path.name else contents
        elif path.name == "pg_filenode.map":
            parts[path] = bytes
    parts |= {path: bytes for folder in STATUS_FOLDERS for path in data.glob(f"{folder}/*")}
    digests = {}
    for path, part in parts.items():
        with path.open("rb", buffering=2**20) as file:
            pages = iter(partial(file.read, block_size), b"")
            sums = (crc32(part(page) if len(page) == block_size else page) for page in pages)
            digests[str(path.relative_to(data))] = array("I", sums)
    return digests


def compare(first: Digests, second: Digests) -> dict[str, Any]:
    """For results.json. A file that only one has is one difference."""
    different, examples = 0, []
    for name in sorted(first.keys() | second.keys()):
        if name not in first or name not in second:
            different += 1
            examples.append(f"{name}, which only one has")
        elif first[name] != second[name]:
            pairs = enumerate(zip_longest(first[name], second[name]))
            blocks = [block for block, (a, b) in pairs if a != b]
            different += len(blocks)
            examples.append(f"{name} block {blocks[0]}")
    pages = sum(map(len, second.values()))
    return {"pages": pages, "different": different, "examples": examples[:EXAMPLES]}
