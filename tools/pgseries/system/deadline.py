"""Waiting for a condition or a process, but never for ever."""

import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

from pgseries.system import shell

T = TypeVar("T")
FIRST_PAUSE = 0.002  # seconds


def until(test: Callable[[], T | None], what: str, seconds: float, every: float = 0.02) -> T:
    """Poll until the test returns something true, and return that.

    Most waits are short, so the pauses start small and grow to `every`.
    """
    end, pause = time.monotonic() + seconds, min(FIRST_PAUSE, every)
    while not (result := test()):
        if time.monotonic() > end:
            raise shell.overdue(what, seconds)
        time.sleep(pause)
        pause = min(pause * 1.3, every)
    return result


def finish(process: "subprocess.Popen[str]", what: str, seconds: float) -> tuple[str, str]:
    """Wait for a process to end, and return what it wrote to its pipes."""
    try:
        return process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        raise shell.overdue(what, seconds) from None
