"""Checking a crashed standby at the very point where it opens for reads."""

import shutil
import struct
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import shell
from pgseries.system.ui import Failure
from pgseries.verify import churn, crash

CONSISTENT = "consistent recovery state reached"
OPEN = "database system is ready to accept read-only connections"
PAUSED = "pausing at the end of recovery"
OUT_OF_WAL = "waiting for WAL to become available"
# With no source of WAL: what a standby has shown to readers, it must have on its own disk.
SETTINGS = churn.SETTINGS | {
    "recovery_target": "immediate",
    "recovery_target_action": "pause",
    "autovacuum": "off",
    "fsync": "off",
}


def check_pages(data: Path, block_size: int, position: str) -> None:
    """No page on disk may hold a change that replay has yet to reach."""
    limit = tuple(int(half, 16) for half in position.split("/"))
    page = struct.Struct(f"=II{block_size - 8}x")
    for pattern in ("global/[0-9]*", "base/*/[0-9]*", "pg_tblspc/*/*/*/[0-9]*"):
        for path in data.glob(pattern):
            content = path.read_bytes()
            whole = content[: len(content) - len(content) % block_size]
            for block, lsn in enumerate(page.iter_unpack(whole)):
                if lsn > limit:
                    raise Failure(
                        f"It opened at {position}, but block {block} of "
                        f"{path.relative_to(data)} has the LSN {lsn[0]:X}/{lsn[1]:X}."
                    )


def check_ledger(server: cluster.Server, scripts: Path) -> None:
    if wrong := server.run(*cluster.PSQL, "-f", scripts / "ledger.sql"):
        raise Failure(f"These tables lack their committed rows, or have others:\n{wrong}")


def check_promoted(server: cluster.Server, scripts: Path) -> None:
    """A promotion frees the tables that unfinished transactions had locked."""
    server.sql("SELECT pg_promote(wait => false)")
    server.wait_for()
    for name in server.sql("SELECT gid FROM pg_prepared_xacts").split():
        server.sql(f"ROLLBACK PREPARED '{name}'")
    check_ledger(server, scripts)
    server.run("pg_amcheck", "--heapallindexed", "--schema=churn", "--schema=pg_catalog")


def check(bin_dir: Path, data: Path, copy: Path, scripts: Path, log: Path) -> None:
    """Start a copy, so that the standby's next start still finds what the crash left."""
    shell.output(["cp", "-a", data, copy], unprivileged=True)
    with cluster.start(bin_dir, copy, SETTINGS, log, crash.DEADLINE) as server:
        stop = server.wait_for(f"{PAUSED}|{OUT_OF_WAL}")
        if CONSISTENT not in stop.string:
            raise Failure("Its own WAL ends before the point where it is consistent.")
        server.wait_for(OPEN)
        position = server.sql("SELECT pg_last_wal_replay_lsn()")
        if lost := " ".join(sorted(n for n in churn.files(server) if not (copy / n).exists())):
            raise Failure(f"It opened at {position} without these files of its catalog: {lost}")
        check_pages(data, int(server.sql("SHOW block_size")), position)
        check_ledger(server, scripts)
        crash.check_accounts(server, scripts)
        # A server that has read no record beyond its target refuses to be promoted.
        if stop[0] == PAUSED:
            check_promoted(server, scripts)
    shutil.rmtree(copy)
