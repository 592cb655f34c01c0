"""With one tool's backup and archive: restores to a point in time, and standbys."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import shell
from pgseries.system.ui import Failure
from pgseries.verify import churn, crash_opening
from pgseries.verify.tools.archives import Archive

# One command ahead of replay, and several at once.
FETCHING = [{"pgseries.restore_workers": 1}, {"pgseries.restore_workers": 4}]
SEGMENT_MB = 4
SEGMENTS = 6  # at least, in each stretch of work; more than are fetched at once


def set_up(primary: cluster.Server, scripts: Path) -> None:
    """pgBackRest and Barman refuse to back up tablespaces that lie inside the data directory."""
    churn.set_up(primary, scripts)
    for name in primary.sql("SELECT spcname FROM pg_tablespace WHERE spcname !~ '^pg_'").split():
        move = f"ALTER TABLE ALL IN TABLESPACE {name} SET TABLESPACE pg_default"
        primary.sql(move, f"DROP TABLESPACE {name}")


def work(primary: cluster.Server, scripts: Path, number: int) -> tuple[str, str]:
    """A stretch of work. Returns its last position and segment."""
    with churn.load(primary, scripts, number, seed=number):
        pass
    for table in range(SEGMENTS):
        primary.sql(f"CALL renew('t{table}')")
        end = churn.end_segment(primary)
    return end


@contextmanager
def restored(
    archive: Archive, name: str, time: str | None, fetching: dict[str, int]
) -> Iterator[tuple[cluster.Server, Path]]:
    data, log = archive.folder / name, archive.log.with_stem(f"{archive.log.stem}-{name}")
    archive.restore(data, time)
    settings = (
        churn.SETTINGS | fetching | {"archive_mode": "off", "wal_retrieve_retry_interval": "200ms"}
    )
    try:
        with cluster.start(archive.bin_dir, data, settings, log, shell.QUICK) as server:
            yield server, data
    except Failure as error:
        raise Failure(f"{error}\nThat was the restore whose log is {log}") from error


def finish(server: cluster.Server, data: Path, expected: list[str]) -> int:
    """Check a server that is being promoted. Returns how many segments it has restored."""
    server.wait_for()
    churn.compare(server, expected)
    server.sql("CALL renew('t0')")
    known = churn.files(server)
    server.shut_down()
    churn.require_no_orphans(data, known)
    count = server.log.read_text(errors="replace").count("restored log file")
    if count < SEGMENTS:
        raise Failure(f"Only {count} segments came from the archive, which proves nothing.")
    return count


def run(archive: Archive) -> int:
    """Returns how many segments were restored in all."""

    def follow(position: str, segment: str, standby: cluster.Server) -> None:
        archive.wait_for(primary, segment)
        churn.catch_up(standby, position)

    folder, count = archive.folder, 0
    scripts = cluster.copy_scripts(churn.SCRIPTS, folder)
    churn.initdb(archive.bin_dir, folder / "primary", SEGMENT_MB)
    settings = churn.SETTINGS | archive.settings() | {"fsync": "off"}
    log = archive.log.with_stem(f"{archive.log.stem}-primary")
    with cluster.start(archive.bin_dir, folder / "primary", settings, log, shell.QUICK) as primary:
        primary.wait_for()
        with archive.archiving(primary):
            set_up(primary, scripts)
            archive.back_up(primary)
            work(primary, scripts, 0)
            # The target lies just before a drop, which replay reads but must not carry out.
            primary.sql("CREATE TABLE mistake AS TABLE ledger")
            time, then = primary.sql("SELECT now()"), churn.contents(primary)
            primary.sql("DROP TABLE mistake")
            for number, fetching in enumerate(FETCHING, 1):
                with restored(archive, f"standby{number}", None, fetching) as (standby, data):
                    standby.wait_for(crash_opening.OPEN)
                    # It reaches the archive's end, and asks for segments that are yet to come.
                    follow(*churn.end_segment(primary), standby)
                    follow(*work(primary, scripts, number), standby)
                    now = churn.contents(primary)
                    churn.compare(standby, now)
                    standby.sql("SELECT pg_promote(wait => false)")
                    count += finish(standby, data, now)
                with restored(archive, f"time{number}", time, fetching) as (server, data):
                    count += finish(server, data, then)
    return count
