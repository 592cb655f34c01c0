"""Stock takes over from a patched standby that stopped while a drop was pending."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from pgseries.server import cluster
from pgseries.system import deadline, shell

pytestmark = pytest.mark.world

MODULE = "test_replay_drops"  # holds replay at a mark in the WAL, if work is pending there
OPEN = "ready to accept read-only connections"
SETTINGS = {
    "autovacuum": "off",
    "bgwriter_lru_maxpages": 0,
    "fsync": "off",
    "shared_buffers": "16MB",
    "wal_retrieve_retry_interval": "50ms",
}
ROWS = "1000"


@contextmanager
def running(bin_dir, data, ready=cluster.READY, **settings):
    """Leaving the block crashes the server."""
    with cluster.start(bin_dir, data, SETTINGS | settings, data.with_suffix(".log")) as server:
        server.wait_for(ready)
        yield server


def wait_until(server, query):
    deadline.until(lambda: server.sql(query) == "t", query, shell.QUICK, every=0.02)


def with_module(bin_dir, folder):
    """An injection point's library must be installed, and test modules are not."""
    built = bin_dir.parents[1] / f"work/test/obj/src/test/modules/{MODULE}/{MODULE}.so"
    for part in ("bin", "lib/postgresql"):
        (folder / part).mkdir(parents=True)
    shutil.copy(built, folder / "lib/postgresql")
    # The server finds its libraries from the real path of its program.
    shutil.copy(bin_dir / "postgres", folder / "bin")
    (folder / "bin/psql").symlink_to(bin_dir / "psql")
    (folder / "share").symlink_to(bin_dir.parent / "share")
    return folder / "bin"


@dataclass
class Standby:
    """Its WAL drops the table "first", has a mark, and drops the table "second"."""

    patched: Path
    stock: Path
    data: Path
    files: dict[str, Path]
    mark: str  # the LSN of its end

    @contextmanager
    def held(self, **settings):
        """Run patched up to the mark."""
        (self.data.parent / "hold_between").touch()
        settings["shared_preload_libraries"] = MODULE
        with running(self.patched, self.data, OPEN, **settings) as server:
            server.wait_for('held at "between"')
            assert self.on_disk() == ["first", "second"]
            yield server

    def release(self):
        (self.data.parent / "hold_between").unlink()

    def on_disk(self):
        return [table for table, file in self.files.items() if file.exists()]

    def stock_opens_with(self, *tables, **target):
        """Unless it is given a target, stock pauses as early as it can."""
        target = target or {"recovery_target": "immediate"}
        with running(self.stock, self.data, "pausing at the end of recovery", **target) as server:
            server.wait_for(OPEN)
            self.check(server, *tables)

    def stock_finishes(self):
        with running(self.stock, self.data, OPEN, recovery_min_apply_delay=0) as server:
            server.sql("SELECT pg_promote()")
            self.check(server)

    def check(self, server, *tables):
        known = server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")
        assert known.split() == [*tables, "untouched"]
        assert self.on_disk() == list(tables)
        for table in known.split():
            assert server.sql(f"SELECT count(*) FROM {table}") == ROWS


@pytest.fixture
def standby(stock_bin, patched_bin, open_dir):
    with cluster.scratch_dir(open_dir) as folder:
        cluster.initdb(stock_bin, primary := folder / "primary")
        data, files = folder / "standby", {}
        with running(stock_bin, primary) as server:
            for table in ("first", "second", "untouched"):
                server.sql(f"CREATE TABLE {table} AS SELECT generate_series(1, {ROWS}) a")
            for table in ("first", "second"):
                files[table] = data / server.sql(f"SELECT pg_relation_filepath('{table}')")
            server.shut_down()
        shell.output(["cp", "-a", primary, data], unprivileged=True)
        (data / "standby.signal").touch()

        with running(stock_bin, primary) as server:
            mark = server.sql(
                "DROP TABLE first",
                "SELECT pg_logical_emit_message(false, 'mark', 'between')",
                "DROP TABLE second",
            )
        shell.output(["cp", "-a", primary / "pg_wal", data], unprivileged=True)
        yield Standby(with_module(patched_bin, folder / "install"), stock_bin, data, files, mark)


def before(lsn):
    return {"recovery_target_lsn": lsn, "recovery_target_inclusive": "off"}


def test_crash(standby):
    with standby.held():
        pass
    standby.stock_opens_with("first", "second")
    standby.stock_finishes()


def test_pause(standby):
    with standby.held() as server:
        server.sql("SELECT pg_wal_replay_pause()")
        standby.release()
        server.wait_for("recovery has paused")
        assert standby.on_disk() == ["second"]
    standby.stock_opens_with("second")
    standby.stock_finishes()


def test_recovery_target(standby):
    with standby.held(**before(standby.mark)) as server:
        standby.release()
        server.wait_for("pausing at the end of recovery")
        assert standby.on_disk() == ["second"]
    standby.stock_opens_with("second", **before(standby.mark))
    standby.stock_finishes()


def test_delayed_apply(standby):
    with standby.held() as server:
        server.sql("ALTER SYSTEM SET recovery_min_apply_delay = '1h'", "SELECT pg_reload_conf()")
        wait_until(server, "SELECT current_setting('recovery_min_apply_delay') = '1h'")
        standby.release()
        delayed = "SELECT true FROM pg_stat_activity WHERE wait_event = 'RecoveryApplyDelay'"
        wait_until(server, delayed)
        assert standby.on_disk() == ["second"]
    # The next drop has its lock by now, but its commit can still be left out.
    earliest = {"recovery_target": "immediate", "recovery_target_action": "promote"}
    with running(standby.stock, standby.data, **earliest) as server:
        standby.check(server, "second")


def test_promotion(standby):
    with standby.held() as server:
        server.sql("SELECT pg_promote(wait => false)")
        standby.release()
        server.wait_for(cluster.READY)
        assert standby.on_disk() == []
    with running(standby.stock, standby.data) as server:
        assert server.sql("SELECT pg_is_in_recovery()") == "f"
        standby.check(server)
