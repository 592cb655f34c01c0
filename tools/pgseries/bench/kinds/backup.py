"""Timing the restore of the user's own backup, or the recovery of their crashed directory."""

import re
from pathlib import Path
from typing import ClassVar

from pgseries.bench.backup import config
from pgseries.bench.instruments.probes import drop_from_cache
from pgseries.bench.kinds.outage import Outage
from pgseries.bench.workloads.workload import Staged, Value
from pgseries.server import cluster
from pgseries.system.ui import Failure


def end_of_redo(server: cluster.Server) -> str:
    found = re.search(r"LOG:  redo done at (\S+)", server.log.read_text(errors="replace"))
    return found[1] if found else "no record"


class OwnRestore(Outage):
    COLUMNS: ClassVar = Outage.COLUMNS | {"seconds": "Restore (s)"}
    LEGEND = (
        "The restore lasts from the start command to the first synchronous commit, with fsync on "
        "and a cold cache; copying the backup is not in it. Each phase is a median of its own, so "
        "they need not add up."
    )

    @property
    def staged(self) -> Staged:
        assert self.workload.staged
        return self.workload.staged

    def prepare(self, bin_dir: Path) -> None:
        """The master is the staged copy, which is there already."""

    def data_for_run(self, name: str) -> Path:
        cluster.copy(self.staged.master, self.folder / name)
        for folder in (self.folder / name, self.staged.archive):
            drop_from_cache(folder)
        return self.folder / name / "data"

    def settings(self, flavor: str) -> dict[str, Value]:
        return {**super().settings(flavor), **config.FORCED, **self.staged.settings}

    def environment(self) -> dict[str, str]:
        return self.staged.env

    def verify(self, flavor: str, server: cluster.Server) -> None:
        if (end := end_of_redo(server)) != self.staged.end:
            raise Failure(
                f"{flavor} replayed up to {end}, and the first run up to {self.staged.end}. If "
                f"the restore command failed, the log says why: {server.log}"
            )
