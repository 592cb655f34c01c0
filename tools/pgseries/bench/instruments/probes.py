"""What several kinds of trial do to a server: steady it, time it and watch it."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import deadline, shell
from pgseries.system.ui import Failure


def private_mb(pid: int) -> float:
    """A process's resident memory, apart from what it shares; 0 once it is gone."""
    with suppress(OSError):
        if match := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) / 1024
    return 0


def drop_from_cache(data: Path) -> None:
    """Make the server read its files from storage, as after a reboot.

    How a file came into the kernel's cache decides the size of its folios, and so how it is
    written back.
    """
    cluster.sync(data)
    for path in filter(Path.is_file, data.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def device_writes(folder: Path) -> tuple[int, int] | None:
    """The write requests that the folder's device has served, and their bytes.

    tmpfs, overlayfs, btrfs, ZFS and NFS show no block device, and a device whose statistics are
    off stays at 0.
    """
    device = folder.stat().st_dev
    with suppress(OSError):
        stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        requests, _, sectors = map(int, stat.read_text().split()[4:7])
        return (requests, sectors * 512) if requests else None
    return None


def pin(pid: int) -> None:
    """The cores of a virtual machine can differ in speed, so all runs get the same one."""
    with suppress(ProcessLookupError):
        os.sched_setaffinity(pid, {max(os.sched_getaffinity(0))})


@contextmanager
def perf_record(pid: int, path: Path | None) -> Iterator[None]:
    """Profile a process and its new children, if there is a path to save to."""
    if path is None:
        yield
        return
    command = ["perf", "record", "-o", str(path), "-p", str(pid)]
    with shell.spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as perf:
        yield
        perf.send_signal(signal.SIGINT)
        complaint = deadline.finish(perf, "perf record", shell.QUICK)[1]
    if "Captured and wrote" not in complaint:
        raise Failure(
            f"{shell.failure('perf record', complaint)}\n"
            "It needs root or a low kernel.perf_event_paranoid, and a run of a second or more."
        )


@contextmanager
def perf_backends(server: cluster.Server, path: Path | None) -> Iterator[None]:
    """Profile the backends that start within the block."""
    with perf_record(server.process.pid, path):
        time.sleep(1 if path else 0)  # perf follows only those forked once it runs
        yield


def timed(server: cluster.Server, statement: str, *after: str) -> tuple[float, str]:
    """A statement's seconds, and the last line that the statements after it print."""
    output = server.sql(r"\timing on", statement, r"\timing off", *after)
    milliseconds = float(re.findall(r"^Time: (\S+) ms", output, re.MULTILINE)[-1])
    return round(milliseconds / 1000, 4), output.splitlines()[-1]


def prewarm(server: cluster.Server) -> None:
    server.sql(
        "SELECT sum(pg_prewarm(oid)) FROM pg_class WHERE relkind IN ('r', 'i')"
        " AND relnamespace = 'public'::regnamespace",
    )


def checkpointer_pid(server: cluster.Server) -> int:
    return int(server.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"))
