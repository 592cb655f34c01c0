"""Timing the replay of all sides at once, by their CPU time."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from pgseries.bench.kinds.recovery import REDO_DONE, Recovery, blocks_read, watch_redo
from pgseries.bench.kinds.trial import Sample
from pgseries.bench.workloads.workload import Value

CPU_TICK = 0.01  # of the CPU times in the log


# Without fsync they start together. The CPU time of workers would not be counted.
ALIKE: dict[str, Value] = {"fsync": "off", "pgseries.replay_workers": 0}


class Interleaved(Recovery):
    """All sides replay at once on one core, so a busy host slows them all alike."""

    COLUMNS: ClassVar = {
        "seconds": "Replay CPU (s)",
        "memory_mb": "Memory (MB)",
        "reads": "Blocks read",
    }
    LEGEND = "The sides took turns on one core. Their CPU time leaves out any wait for storage."
    SHORTEST = 5 * CPU_TICK

    def run_round(self, sides: dict[str, Path]) -> Iterator[tuple[str, Sample]]:
        names = {flavor: flavor.replace("/", "-") for flavor in sides}
        data = {flavor: self.data_for_run(names[flavor]) for flavor in sides}
        with ExitStack() as stack:
            servers = {
                flavor: stack.enter_context(
                    self.start(
                        bin_dir,
                        data[flavor],
                        self.settings(flavor) | ALIKE,
                        f".{names[flavor]}",
                    )
                )
                for flavor, bin_dir in sides.items()
            }
            peaks = watch_redo([(server, self.start_redo(server)) for server in servers.values()])

            for (flavor, server), memory in zip(servers.items(), peaks, strict=True):
                _, user, system = map(float, server.wait_for(REDO_DONE).groups())
                server.wait_for()
                sample = {
                    "seconds": max(round(user + system, 2), CPU_TICK),
                    "memory_mb": memory,
                    **blocks_read(server),
                }
                self.verify(flavor, server)
                yield flavor, sample
