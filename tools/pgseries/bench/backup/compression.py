"""Reading a file that may be compressed, whatever its name."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

from pgseries.server import deadline
from pgseries.system import packages, shell

# By a file's first bytes: the program that reads it, and Debian's package of that.
PROGRAMS = {
    b"\x1f\x8b": ("gzip", "gzip"),
    b"\x04\x22\x4d\x18": ("lz4", "lz4"),
    b"\x28\xb5\x2f\xfd": ("zstd", "zstd"),
    b"\xfd7zXZ": ("xz", "xz-utils"),
    b"BZh": ("bzip2", "bzip2"),
}


@cache
def require(program: str, package: str) -> None:
    packages.require({package: f"{program} --help"})


@contextmanager
def reading(path: Path, unfinished: bool = False) -> Iterator[IO[bytes]]:
    """A file that is `unfinished` may break off anywhere."""
    with path.open("rb") as file:
        head = file.peek(8)
        if not (found := [tool for magic, tool in PROGRAMS.items() if head.startswith(magic)]):
            yield file
            return
    require(*found[0])
    command = [found[0][0], "-dc", str(path.resolve())]
    with shell.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout
        with open(process.stdout.fileno(), "rb", closefd=False) as stream:
            yield stream
        complaint = deadline.finish(process, command[0], shell.LONG)[1]
    if process.returncode and not unfinished:
        raise shell.failure(f"Decompressing {path}", complaint)
