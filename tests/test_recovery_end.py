"""Stock takes over from, and follows, a patched server that opened without a checkpoint."""

import re
from contextlib import contextmanager

import pytest

from pgseries.server import cluster
from pgseries.system import deadline, shell
from pgseries.system.ui import Failure

pytestmark = pytest.mark.world

SETTINGS = {
    "autovacuum": "off",
    "fsync": "off",
    "max_prepared_transactions": 5,
    "restore_command": "false",
    "shared_buffers": "16MB",
    "wal_init_zero": "off",
    "wal_keep_size": "1GB",
    "wal_retrieve_retry_interval": "50ms",
}


@contextmanager
def running(bin_dir, data, ready=cluster.READY, **settings):
    """Leaving the block crashes the server."""
    with cluster.start(bin_dir, data, SETTINGS | settings, data.with_suffix(".log")) as server:
        server.wait_for(ready)
        yield server


@contextmanager
def opened_without_checkpoint(bin_dir, data):
    """Recover, and run with checkpoints that fail for want of a folder that they clean up."""
    needed, aside = data / "pg_logical/mappings", data.with_name("mappings")
    needed.rename(aside)
    with running(bin_dir, data) as server:
        server.wait_for('(?s)starting: immediate force.*could not open directory "pg_logical')
        yield server
        assert not server.find_in_log("checkpoint complete")
    aside.rename(needed)


def prepare(*names):
    return [
        f"BEGIN; INSERT INTO outcomes VALUES ('{name}'); PREPARE TRANSACTION '{name}'"
        for name in names
    ]


def fill(rows, *tables):
    return [f"INSERT INTO {table} SELECT generate_series(1, {rows})" for table in tables]


def file_numbers(server, *tables):
    return server.sql(*(f"SELECT pg_relation_filenode('{table}')" for table in tables)).split()


def test_stock_recovers_a_second_crash(stock_bin, patched_bin, open_dir):
    with cluster.scratch_dir(open_dir) as folder:
        cluster.initdb(stock_bin, data := folder / "data")
        with running(stock_bin, data) as server:
            server.sql(
                "CREATE EXTENSION amcheck",
                "CREATE EXTENSION pg_buffercache",
                "CREATE TABLE kept (a int PRIMARY KEY)",
                "CREATE TABLE outcomes (gid text)",
                "CREATE UNLOGGED TABLE unlogged (a int PRIMARY KEY)",
                "CREATE TABLE old1 (a int)",
                "CREATE TABLE old2 (a int)",
                "CREATE UNLOGGED TABLE old3 (a int)",
                "CREATE TABLE new1 (b int8)",
                "CREATE UNLOGGED TABLE new2 (b int8)",
                "CREATE TABLE new3 (b int8)",
                "CREATE TABLE dropped_later (a int)",
            )
            server.shut_down()

        with running(patched_bin, data) as server:
            server.sql(
                "CHECKPOINT",
                *fill(2000, "kept", "unlogged", "old1", "old2", "old3", "dropped_later"),
                "DROP TABLE old1, old2, old3",
            )

        with opened_without_checkpoint(patched_bin, data) as server:
            server.sql(
                "TRUNCATE new1, new2, new3",
                *fill(500, "new1", "new2", "new3", "unlogged"),
                "DROP TABLE dropped_later",
                "DELETE FROM kept WHERE a > 1000",
                *prepare("commit", "abort", "open"),
                "COMMIT PREPARED 'commit'",
                "ROLLBACK PREPARED 'abort'",
                "SELECT pg_buffercache_evict_all()",
            )

        with running(stock_bin, data) as server:
            for table in ("new1", "new3"):
                assert server.sql(f"SELECT count(*), sum(b) FROM {table}") == "500|125250"
            for table in ("new2", "unlogged"):
                assert server.sql(*fill(1, table), f"SELECT count(*) FROM {table}") == "1"
            checked = "SELECT bt_index_parent_check('kept_pkey', true), count(*) FROM kept"
            assert server.sql(checked) == "|1000"
            still_open = server.sql("SELECT gid FROM pg_prepared_xacts ORDER BY 1").split()
            assert still_open == ["open"]
            server.sql(*(f"COMMIT PREPARED '{name}'" for name in still_open))
            committed = server.sql("TABLE outcomes").split()
            assert sorted(committed) == sorted([*still_open, "commit"])


def test_stock_refuses_a_timeline_that_forked_before_the_opening(stock_bin, patched_bin, open_dir):
    with cluster.scratch_dir(open_dir) as folder:
        cluster.initdb(stock_bin, data := folder / "data")
        with running(patched_bin, data) as server:
            server.sql("CHECKPOINT", "CREATE TABLE t (a int)")
            fork = server.sql("SELECT pg_current_wal_lsn()")
            server.sql(*fill(2000, "t"))
        with opened_without_checkpoint(patched_bin, data):
            pass

        (data / "pg_wal/00000002.history").write_text(f"1\t{fork}\tpromoted\n")
        (data / "standby.signal").touch()
        with pytest.raises(Failure, match="timeline 2 is not a child"), running(stock_bin, data):
            pass


def test_stock_recovers_a_reused_file_number(stock_bin, patched_bin, open_dir):
    with cluster.scratch_dir(open_dir) as folder:
        cluster.initdb(stock_bin, data := folder / "data")
        with running(stock_bin, data) as server:
            server.sql("CREATE TABLE old (a int)", "CREATE TABLE new (b int8)", "TRUNCATE old")
            numbers = file_numbers(server, "old")
            server.shut_down()
        # Turn the OID counter back, as a wraparound would.
        server.run("pg_resetwal", f"--next-oid={numbers[0]}", data)

        with running(patched_bin, data) as server:
            server.sql("CHECKPOINT", *fill(2000, "old"), "DROP TABLE old")
        with running(patched_bin, data) as server:
            assert server.find_in_log("checkpoint starting: end-of-recovery")
            server.sql("TRUNCATE new", *fill(500, "new"))
            assert file_numbers(server, "new") == numbers
        with running(stock_bin, data) as server:
            assert server.sql("SELECT count(*), sum(b) FROM new") == "500|125250"


def follow(standby, primary):
    """Have the standby replay all that the primary has written, from its present socket."""
    standby.sql(
        f"ALTER SYSTEM SET primary_conninfo = 'host={primary.private_dir} user=postgres'",
        "SELECT pg_reload_conf()",
    )
    lsn = primary.sql("SELECT pg_logical_emit_message(false, 'flush', '', flush => true)")
    replayed = f"SELECT pg_last_wal_replay_lsn() >= '{lsn}'"
    deadline.until(lambda: standby.sql(replayed) == "t", "the standby", shell.QUICK, every=0.05)


def test_stock_standby_follows_across_the_opening(stock_bin, patched_bin, open_dir):
    locks = "SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock'"
    with cluster.scratch_dir(open_dir) as folder:
        data, copy = folder / "primary", folder / "standby"
        cluster.initdb(stock_bin, data)
        shell.output(["cp", "-a", data, copy], unprivileged=True)
        (copy / "standby.signal").touch()

        with running(stock_bin, copy, "ready to accept read-only connections") as standby:
            with running(patched_bin, data) as primary:
                primary.sql("CHECKPOINT", "CREATE TABLE t AS SELECT 'before' a")
                work = "LOCK t; INSERT INTO t VALUES ('crashed'); SELECT pg_sleep(3600)"
                with primary.spawn(*cluster.PSQL, f"--command={work}"):
                    asleep = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
                    deadline.until(lambda: primary.sql(asleep), "the lock", shell.QUICK, every=0.05)
                    follow(standby, primary)
                    assert standby.sql(locks) == "1"
                    primary.crash()

            with opened_without_checkpoint(patched_bin, data) as primary:
                follow(standby, primary)
                assert standby.sql(locks) == "0"
                primary.sql("INSERT INTO t VALUES ('after')")
                follow(standby, primary)

            standby.sql("SELECT pg_promote()")
            assert standby.sql("TABLE t").split() == ["before", "after"]


def test_stock_starts_with_the_settings_of_the_series(stock_bin, patched_bin, open_dir):
    ours = (
        "SELECT name || ' = ' || quote_literal(setting) FROM pg_settings WHERE name ~ '^pgseries'"
    )
    with cluster.scratch_dir(open_dir) as folder:
        cluster.initdb(stock_bin, data := folder / "data")
        with running(patched_bin, data) as server:
            lines = server.sql(ours)
            known = set(server.sql("SELECT name FROM pg_settings").split())
        assert "pgseries.defer_recovery_checkpoint = 'on'" in lines
        with (data / "postgresql.conf").open("a") as file:
            file.write(f"{lines}\n")

        with running(stock_bin, data) as server:
            assert not server.find_in_log("WARNING|ERROR")
            # Any other name that stock lacks would keep it from starting. Assertions add debug_*.
            added = known - set(server.sql("SELECT name FROM pg_settings").split())
            added = {name for name in added if not name.startswith("debug_")}
            assert added == set(re.findall(r"(?m)^\S+", lines))
