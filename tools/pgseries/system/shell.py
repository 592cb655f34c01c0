"""Running programs, so that none outlives us and each failure is explained."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgseries.system import account, paths
from pgseries.system.ui import DISK_FULL, Failure, step

Command = Sequence[str | Path]


def failure(what: str, output: str, log: Path | None = None) -> Failure:
    """Explain a failed program by the last lines that it printed."""
    full = "No space left on device" in output or (
        log is not None and shutil.disk_usage(log.parent).free < 2**20
    )
    lines = [DISK_FULL] if full else [f"  {x[:200]}" for x in output.strip().splitlines()[-12:]]
    return Failure("\n".join([f"{what} failed.", *lines, *([f"Log: {log}"] if log else [])]))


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
    with subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        process_group=0,
        encoding="utf-8",
        errors="surrogateescape",
        **options,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                try:
                    if stop:
                        os.killpg(process.pid, stop)
                    process.communicate(timeout=15 if stop else None)
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, signal.SIGKILL)


def output(command: Command, **options: Any) -> str:
    """Run a program and return what it printed."""
    with spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        out, err = process.communicate()
    if process.returncode != 0:
        raise failure(Path(command[0]).name, out + err)
    return out.strip()


def succeeds(command: Command, **options: Any) -> bool:
    try:
        output(command, **options)
    except (Failure, FileNotFoundError, PermissionError):
        return False
    return True


def logged(title: str, log_name: str, *commands: Command, **options: Any) -> str:
    """Run programs as one step, with progress and a log, and return what they printed."""
    path = paths.build_dir("logs") / f"{log_name}.log"
    lines = []
    with step(title) as update, path.open("w", buffering=1, errors="replace") as log:
        for command in commands:
            log.write(f"$ {' '.join(map(str, command))}\n")
            with spawn(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
            ) as process:
                for line in process.stdout or ():
                    lines.append(line)
                    log.write(line)
                    update(line.strip())
                if process.wait() != 0:
                    raise failure(title, "".join(lines), path)
    return "".join(lines)
