"""Trying each tool in turn, in a scratch folder of its own."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import paths
from pgseries.system.ui import Failure, console, step
from pgseries.verify.tools import archives, debian, failover, restores

Trial = Callable[[debian.Tools, Path, Path, Path], int]


def with_archive(kind: Callable[[debian.Tools, Path, Path, Path], archives.Archive]) -> Trial:
    return lambda *args: restores.run(kind(*args))


TRIALS: dict[str, Trial] = {
    "pgbackrest": with_archive(archives.PgBackRest),
    "pgbackrest-async": with_archive(partial(archives.PgBackRest, asynchronous=True)),
    "pg_receivewal": with_archive(archives.ReceiveWal),
    "barman": with_archive(archives.Barman),
    "patroni": failover.run,
}


def run(bin_dir: Path) -> str:
    """Go on after a failure. Returns the tools' versions, and how much was restored."""
    tools, logs = debian.ensure(), paths.build_dir("logs", "tools")
    shutil.rmtree(logs)
    logs.mkdir()
    segments, failed = 0, []
    for name, trial in TRIALS.items():
        try:
            with cluster.scratch_dir(paths.build_dir("scratch")) as folder, step(f"Trying {name}"):
                segments += trial(tools, bin_dir, folder, logs / f"{name}.log")
        except Failure as error:
            console.print(str(error))
            failed.append(name)
    if failed:
        raise Failure(f"These failed: {' '.join(failed)}\nLogs: {logs}")
    versions = ", ".join(f"{name} {version}" for name, version in tools.versions.items())
    return f"{segments} segments restored; {versions}"
