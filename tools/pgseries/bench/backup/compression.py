"""Reading a file that is compressed if its name says so."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

from pgseries.system import deadline, packages, shell

# By a file's ending: the program that reads it, and Debian's package of that.
PROGRAMS = {
    ".gz": ("gzip", "gzip"),
    ".lz4": ("lz4", "lz4"),
    ".zst": ("zstd", "zstd"),
    ".zstd": ("zstd", "zstd"),
    ".xz": ("xz", "xz-utils"),
    ".bz2": ("bzip2", "bzip2"),
}
ENDING = "|".join(map(re.escape, PROGRAMS))  # as a regular expression


@cache
def require(program: str, package: str) -> None:
    packages.require({package: f"{program} --help"})


@contextmanager
def reading(path: Path, unfinished: bool = False) -> Iterator[IO[bytes]]:
    """A file that is `unfinished` may break off anywhere."""
    if (ending := Path(path.name.removesuffix(".partial")).suffix) not in PROGRAMS:
        with path.open("rb") as file:
            yield file
        return
    program, package = PROGRAMS[ending]
    require(program, package)
    command = [program, "-dc", str(path.resolve())]
    path.open("rb").close()  # a file that we may not read must not pass for an unfinished one
    with shell.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout
        with open(process.stdout.fileno(), "rb", closefd=False) as stream:
            yield stream
        complaint = deadline.finish(process, program, shell.LONG)[1]
    if process.returncode and not unfinished:
        raise shell.failure(f"Decompressing {path}", complaint)
