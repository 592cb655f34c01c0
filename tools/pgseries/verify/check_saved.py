"""The results of the parts that have passed, each saved under a hash of all that it depends on."""

import hashlib
import os
import platform
import shutil
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec

from pgseries.series import git
from pgseries.system import account, paths

# An upgrade of a library changes one of these, even if it touches no program.
INVENTORIES = [Path("/var/lib/dpkg/status"), Path("/etc/ld.so.cache")]


class Result(msgspec.Struct):
    details: str
    seconds: float
    finished: datetime


def contents(*places: Path) -> str:
    """A hash of these files, and of all in these folders."""
    files = sorted(file for place in places for file in (place, *place.rglob("*")))
    files = [file for file in files if file.is_file() and "__pycache__" not in file.parts]
    return digest([(file, file.read_bytes()) for file in files])


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def stamps(files: Iterable[Path]) -> list[tuple[Path, int, int]]:
    """Cheaper than their contents, for files that only an installation changes."""
    found = {file: file.stat() for file in sorted(files) if os.path.exists(file)}
    return [(file, status.st_size, status.st_ctime_ns) for file, status in found.items()]


@cache
def tool() -> str:
    """As it was loaded: an edit during the run does not change what runs. No part uses bench."""
    code = [each for each in Path(__file__).parents[1].iterdir() if each.name != "bench"]
    return contents(*code, paths.ROOT / "tools" / "requirements.txt")


def machine() -> object:
    """The kernel, the processors, the user, the builds' environment and what is installed."""
    env = account.environment()
    programs = [file for folder in os.get_exec_path(env) for file in Path(folder).glob("*")]
    programs += [Path(word) for word in env.get("CC", "").split() if word.startswith("/")]
    cpus = len(os.sched_getaffinity(0))
    return platform.uname(), cpus, os.geteuid(), env, stamps([*programs, *INVENTORIES])


def folder(name: str) -> Path:
    return paths.build_root() / "checked" / name.replace("/", "-")


def place(name: str, inputs: object) -> Path:
    """The file for a part's result, given what it reads beside the release."""
    return folder(name) / f"{digest((inputs, git.resolve(git.UPSTREAM), tool(), machine()))}.json"


def load(file: Path) -> Result | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Result)
    except (FileNotFoundError, msgspec.DecodeError):  # a full disk may have cut it short
        return None


def save(file: Path, result: Result) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(msgspec.json.encode(result))


def forget(name: str) -> None:
    if folder(name).exists():
        shutil.rmtree(folder(name))
