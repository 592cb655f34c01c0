"""A primary for standbys and restores to follow: transfers, amid tables that come and go."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import deadline, paths, shell
from pgseries.system.ui import Failure

SCRIPTS = paths.DATA / "bench" / "crash"
SETTINGS = {
    "allow_in_place_tablespaces": "on",
    "max_connections": 20,
    "max_prepared_transactions": 2,
    "shared_buffers": "32MB",
    "vacuum_truncate": "off",  # or a paused standby may be left with a lock on a catalog
}


def initdb(bin_dir: Path, data: Path, segment_mb: int) -> None:
    """With small WAL segments, little work spans many."""
    cluster.initdb(bin_dir, data)
    resize: shell.Command = [bin_dir / "pg_resetwal", f"--wal-segsize={segment_mb}", data]
    shell.output(resize, timeout=shell.QUICK, unprivileged=True)


def archiving(archive: Path) -> dict[str, str]:
    """A segment appears in the folder only when it is whole."""
    command = f"cp %p {archive}/.%f && mv {archive}/.%f {archive}/%f"
    return {"archive_mode": "on", "archive_command": command}


def set_up(primary: cluster.Server, scripts: Path) -> None:
    primary.run(*cluster.PSQL, "-f", scripts / "setup.sql", "-f", scripts / "churn-setup.sql")


@contextmanager
def load(
    primary: cluster.Server, scripts: Path, number: int, seed: int
) -> Iterator["subprocess.Popen[str]"]:
    """Two seconds of work, which leaving the block waits for. Yields the client that drops."""
    transfers = ["-f", "transaction.sql", "--rate=300", "-D", f"round={number}", "-D", "n=0"]
    jobs = [
        ["-f", "churn.sql", "--client=2", "--rate=80"],
        [*transfers, "--client=2"],
        ["-f", "checkpoint.sql"],
    ]
    pgbench = ["pgbench", "--no-vacuum", "--time=2", f"--random-seed={seed}"]
    with ExitStack() as stack:
        clients = [stack.enter_context(primary.spawn(*pgbench, *job, cwd=scripts)) for job in jobs]
        yield clients[0]
        for client in clients:
            printed, _ = deadline.finish(client, "pgbench", primary.patience)
            if client.returncode != 0:
                raise shell.failure("pgbench", printed, primary.log)


def end_segment(primary: cluster.Server) -> tuple[str, str]:
    """The position up to which all is committed, and the name of its segment, now complete."""
    position = primary.sql("SELECT pg_create_restore_point('end')")
    primary.sql("SELECT pg_switch_wal()")
    return position, primary.sql(f"SELECT pg_walfile_name('{position}'::pg_lsn - 1)")


def wait_until(server: cluster.Server, condition: str, what: str) -> None:
    def holds() -> bool:
        server.find_in_log("(?!)")  # fails, with the log, if the server is gone
        return server.sql(f"SELECT {condition}") == "t"

    deadline.until(holds, f"{what} (log: {server.log})", server.patience, every=0.1)


def catch_up(standby: cluster.Server, position: str) -> None:
    wait_until(standby, f"pg_last_wal_replay_lsn() >= '{position}'", f"replay up to {position}")


def contents(server: cluster.Server) -> list[str]:
    """Every definition and row. A physical copy gives them in the same order."""
    return server.run("pg_dump", "--restrict-key=same").splitlines()


def compare(server: cluster.Server, expected: list[str]) -> None:
    for found, wanted in zip_longest(contents(server), expected):
        if found != wanted:
            raise Failure(f"The copy's dump has {found!r} where the primary's has {wanted!r}.")


def files(server: cluster.Server) -> set[str]:
    """The first file of each relation in the catalog. This takes no lock on them."""
    stored = "relpersistence = 'p' AND pg_relation_filepath(oid) IS NOT NULL"
    return set(server.sql(f"SELECT pg_relation_filepath(oid) FROM pg_class WHERE {stored}").split())


def require_no_orphans(data: Path, known: set[str]) -> None:
    """Stop the server first, since it may put off its unlinks."""
    folders = {Path(name).parent for name in known}
    found = {
        str(folder / match[0])
        for folder in folders
        for path in (data / folder).iterdir()
        if (match := re.match(r"\d+", path.name))
    }
    if orphans := sorted(found - known):
        raise Failure(f"These files belong to no relation: {' '.join(orphans[:10])}")
