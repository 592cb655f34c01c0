"""Running tasks side by side, each in a process that stops its servers when it is told to end."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Generator, Mapping
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from pgseries.system import shell
from pgseries.system.ui import Failure

K = TypeVar("K")
T = TypeVar("T")


def work(task: Callable[[], object], pipe: "Connection[Any, Any]") -> None:
    def leave(*_: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)
        sys.exit(1)

    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):  # which are for the parent
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTERM, leave)
    try:
        pipe.send(task())
    except (Failure, OSError) as error:
        pipe.send(Failure(str(error)))


def results(tasks: Mapping[K, Callable[[], T]], jobs: int) -> Generator[tuple[K, T], None, None]:
    """Begin the tasks in order, and yield each as it ends. Closing this ends the rest."""
    context, waiting = multiprocessing.get_context("fork"), list(tasks)
    running: dict[Any, tuple[K, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                key, (reader, writer) = waiting.pop(0), context.Pipe(duplex=False)
                child = context.Process(target=work, args=(tasks[key], writer))
                child.start()
                running[reader] = key, child
                writer.close()
            pipe: Any = wait(list(running))[0]  # every step of a drill has its deadline
            try:
                result = pipe.recv()
            except EOFError:
                raise Failure("A drill's process has died.") from None
            key, process = running.pop(pipe)
            process.join()
            pipe.close()
            if isinstance(result, Failure):
                raise result
            yield key, result
    finally:
        for _, process in running.values():
            process.terminate()
        for _, process in running.values():
            process.join(shell.GRACE)
            process.kill()
