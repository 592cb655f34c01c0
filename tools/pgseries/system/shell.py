"""Running programs, so that none outlives us or its deadline, and each failure is explained."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pgseries.system import account, paths
from pgseries.system.ui import Failure, step

Command = Sequence[str | Path]

# Deadlines in seconds. They are there to end a hang, so each is far beyond the usual time.
QUICK = 300  # for what takes moments
LONG = 6 * 3600  # for a build or a test suite, and wherever the caller names none
GRACE = 15  # from a signal to the end of the process


class ExitStatus(Failure):
    """A program ran to its end and failed. A caller that expects some status looks at it."""

    def __init__(self, message: str, status: int, printed: str) -> None:
        super().__init__(message)
        self.status, self.printed = status, printed


def failure(what: str, output: str, log: Path | None = None) -> Failure:
    """Explain a failed program by the last lines that it printed."""
    lines = [f"  {line[:500]}" for line in output.strip().splitlines()[-12:]]
    return Failure("\n".join([f"{what} failed.", *lines, *([f"Log: {log}"] if log else [])]))


def overdue(what: str, seconds: float) -> Failure:
    return Failure(f"Gave up waiting for {what} after {round(seconds, 1):g} s.")


@contextmanager
def spawn(
    command: Command,
    *,
    unprivileged: bool = False,
    env: Mapping[str, str] | None = None,
    stop: signal.Signals | None = signal.SIGTERM,
    **options: Any,
) -> Iterator["subprocess.Popen[str]"]:
    """Start a process group. On the way out, end it with `stop`, or if that is None, wait."""
    if unprivileged:
        options = {"cwd": "/", **options, **account.switch()}
        env = {**account.environment(), **(env or {})}
    process = subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        process_group=0,
        encoding="utf-8",
        errors="surrogateescape",
        **options,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            try:
                if stop:
                    os.killpg(process.pid, stop)
                process.communicate(timeout=GRACE if stop else LONG)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                # Not even SIGKILL ends a process that is stuck on a device.
                with suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE)
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipe.close()


def output(command: Command, *, timeout: float = LONG, **options: Any) -> str:
    """Run a program and return what it printed."""
    name = Path(command[0]).name
    with spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise overdue(name, timeout) from None
    if process.returncode != 0:
        raise ExitStatus(str(failure(name, out + err)), process.returncode, out + err)
    return out.strip()


def succeeds(command: Command, **options: Any) -> bool:
    """For a program such as `test`, whose exit status is the answer."""
    try:
        output(command, timeout=QUICK, **options)
    except ExitStatus:
        return False
    return True


def lines_of(process: "subprocess.Popen[str]", timeout: float) -> Iterator[str]:
    """What a process prints, as it comes, until it has ended. Raises TimeoutExpired."""
    assert process.stdout
    deadline, pipe, rest = time.monotonic() + timeout, process.stdout.fileno(), b""
    while (left := deadline - time.monotonic()) > 0 and select.select([pipe], [], [], left)[0]:
        if not (chunk := os.read(pipe, 2**16)):
            yield rest.decode(errors="replace")
            process.wait(deadline - time.monotonic())
            return
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") + "\n" for line in lines)
    raise subprocess.TimeoutExpired(process.args, timeout)


def logged(
    title: str, log_name: str, *commands: Command, timeout: float = LONG, **options: Any
) -> str:
    """Run programs as one step, with progress and a log, and return what they printed."""
    path = paths.build_dir("logs") / f"{log_name}.log"
    lines = []
    with step(title) as update, path.open("w", buffering=1, errors="replace") as log:
        for command in commands:
            log.write(f"$ {' '.join(map(str, command))}\n")
            with spawn(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
            ) as process:
                try:
                    for line in lines_of(process, timeout):
                        lines.append(line)
                        log.write(line)
                        update(line.strip())
                except subprocess.TimeoutExpired:
                    lines.append(str(overdue(Path(command[0]).name, timeout)))
                if process.returncode != 0:
                    raise failure(title, "".join(lines), path)
    return "".join(lines)
