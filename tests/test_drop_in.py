"""Stock and patched replay each other's WAL, and open each other's data directory."""

import random
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from pgseries.bench.backup.pages import contents
from pgseries.server import cluster
from pgseries.system import account, deadline, shell

pytestmark = pytest.mark.world

SETTINGS = {"autovacuum": "off", "max_wal_size": "10GB", "wal_init_zero": "off"}
ROWS = "SELECT count(*), md5(string_agg((ctid, t)::text, '' ORDER BY a)) FROM t"
FILES = "SELECT pg_relation_filepath(oid) FROM pg_class WHERE relname ~ '^t($|_)'"


@contextmanager
def running(bin_dir, data, **settings):
    with cluster.start(bin_dir, data, SETTINGS | settings, data.with_suffix(".log")) as server:
        server.wait_for()
        yield server


def copy(source, target):
    """Unlike cluster.copy(), this does not wait for all that other tests have written."""
    shutil.rmtree(target, ignore_errors=True)
    shell.output(["cp", "-a", source, target], unprivileged=True)


def pages(path):
    """A fork's pages. The maps use the whole page, so nothing of theirs is masked."""
    content, is_map = path.read_bytes(), path.name.endswith(("_fsm", "_vm"))
    for start in range(0, len(content), 8192):
        page = content[start : start + 8192]
        yield page if is_map else contents(page)


def run_regression_suite(bin_dir, data, isolation=False, **settings):
    """Run the suite in `data`, keeping its WAL, and return a copy of the cluster from before."""
    work = bin_dir.parents[1] / "work" / bin_dir.parent.name
    programs, scripts = (work / tree / "src/test/regress" for tree in ("obj", "src"))
    cluster.initdb(bin_dir, data)
    copy(data, before := data.with_name("before"))
    settings |= {"wal_keep_size": "100GB", "wal_compression": "lz4", "fsync": "off"}
    settings["autovacuum"] = "on"  # the expected plans depend on it
    with running(bin_dir, data, **settings) as server:
        server.run(
            programs / "pg_regress",
            f"--bindir={bin_dir}",
            f"--dlpath={programs}",
            f"--inputdir={scripts}",
            f"--expecteddir={scripts}",
            f"--schedule={scripts}/parallel_schedule",
            cwd=data.parent,
        )
        if isolation:
            programs, scripts = (folder.with_name("isolation") for folder in (programs, scripts))
            server.run(
                programs / "pg_isolation_regress",
                f"--bindir={bin_dir}",
                f"--inputdir={scripts}",
                f"--expecteddir={scripts}",
                f"--schedule={scripts}/isolation_schedule",
                cwd=data.parent,
            )
        server.sql("SELECT pg_switch_wal()")
    return before


def restore(bin_dir, before, source, data, workers=0):
    """Replay all of `source`'s WAL onto a copy of `before`, and return the log."""
    copy(before, data)
    (data / "recovery.signal").touch()
    settings = {
        "restore_command": f"ln {source}/pg_wal/%f %p",
        "wal_recycle": "off",  # or the server would write into the linked files
        "hot_standby": "off",
        "max_logical_replication_workers": 0,  # the launcher would set hint bits
        "log_min_messages": "debug1",
        "fsync": "off",
        "pgseries.replay_workers": workers,
        "pgseries.debug_replay_workers": "delay",
    }
    with running(bin_dir, data, **settings) as server:
        server.shut_down()
        log = server.log.read_text()
    if workers:
        used, replayed, total = re.search(r"(\d+) workers? replayed (\d+) of (\d+)", log).groups()
        assert int(used) == workers
        assert int(replayed) > int(total) / 2
    return log


def end_of_redo(log):
    """The reader's complaint, and the last record replayed."""
    return re.search(r"LOG:  (.*)\n.*LOG:  redo done at (\S+)", log).groups()


@pytest.mark.parametrize("checking", ["all", ""])
@pytest.mark.parametrize("writer", ["stock", "patched"])
def test_replay_gives_the_same_pages(writer, checking, stock_bin, patched_bin, open_dir):
    bins = {"stock": stock_bin, "patched": patched_bin}
    with cluster.scratch_dir(open_dir) as folder:
        crashed = folder / "crashed"
        script = shutil.copyfile(Path(__file__).with_name("drop_in.sql"), folder / "work.sql")
        script.chmod(0o644)
        cluster.initdb(bins[writer], crashed)
        with running(bins[writer], crashed, wal_consistency_checking=checking) as server:
            server.run(*cluster.PSQL, "-f", script)
            rows, files = server.sql(ROWS), server.sql(FILES).split()
            server.sql("SELECT pg_switch_wal()")
        assert len(files) == 6

        for name, bin_dir in bins.items():
            copy(crashed, folder / name)
            with running(bin_dir, folder / name) as server:
                assert server.find_in_log("redo done")
                server.shut_down()
        for file in files:
            replayed = list(pages(folder / "stock" / file))
            assert len(replayed) > 2
            assert list(pages(folder / "patched" / file)) == replayed, file

        for name, other in (("stock", patched_bin), ("patched", stock_bin)):
            with running(other, folder / name) as server:
                assert server.sql(ROWS) == rows
                server.run("pg_amcheck", "--install-missing", "--heapallindexed", "--table=t")


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["stock", "patched"])
def test_regression_suite_replays_consistently(writer, stock_bin, patched_bin, open_dir):
    writer, reader = (stock_bin, patched_bin)[:: 1 if writer == "stock" else -1]
    with cluster.scratch_dir(open_dir) as folder:
        source = folder / "source"
        before = run_regression_suite(writer, source, wal_consistency_checking="all")
        workers = 3 if reader == patched_bin else 0
        log = restore(reader, before, source, folder / "replayed", workers)  # a mismatch is fatal
        assert "archive recovery complete" in log
        with running(reader, folder / "replayed") as server:
            assert server.run(*cluster.PSQL, "-c", "TABLE int2_tbl", "regression")


@pytest.mark.slow
def test_regression_suite_replays_to_the_same_pages(stock_bin, patched_bin, open_dir):
    """Without consistency checking most records have no image, and replay prefetches."""
    with cluster.scratch_dir(open_dir) as folder:
        source, stock, patched = (folder / name for name in ("source", "stock", "patched"))
        before = run_regression_suite(stock_bin, source, isolation=True)
        restore(stock_bin, before, source, stock)
        log = restore(patched_bin, before, source, patched)

        taken = dict(re.findall(r"shortcuts for (\w+) forks: (\d+) taken", log))
        assert int(taken["main"]) > 1_000_000
        assert min(int(taken["fsm"]), int(taken["vm"])) > 1000

        def forks(data):
            found = (p for p in data.rglob("*") if re.fullmatch(r"\d+(_\w+)?", p.name))
            names = (p.relative_to(data) for p in found if p.is_file())
            return {n for n in names if n.parts[0] in ("base", "global", "pg_tblspc")}

        def require_same_pages(workers):
            assert forks(patched) == forks(stock)
            for name in forks(stock):
                if (patched / name).read_bytes() != (stock / name).read_bytes():
                    assert list(pages(patched / name)) == list(pages(stock / name)), (workers, name)

        assert len(forks(stock)) > 2000
        require_same_pages(0)
        for workers in (1, 2, 3, 8):
            restore(patched_bin, before, source, patched, workers)
            require_same_pages(workers)


def test_damaged_wal_ends_replay_as_in_stock(stock_bin, patched_bin, open_dir):
    with cluster.scratch_dir(open_dir) as folder:
        crashed = folder / "crashed"
        cluster.initdb(stock_bin, crashed)
        place = "SELECT file_name, file_offset FROM pg_walfile_name_offset(pg_current_wal_lsn())"
        with running(stock_bin, crashed) as server:
            server.sql("CREATE TABLE t (a int PRIMARY KEY)", "SELECT pg_switch_wal()", "CHECKPOINT")
            server.sql(*(f"INSERT INTO t SELECT generate_series({i}1, {i}9)" for i in range(200)))
            segment, size = server.sql(place).split("|")

        # Each field of a page header, then flipped bits and torn tails anywhere.
        seeded = random.Random(0)
        flips = [10 * 8192 + field for field in (0, 2, 5, 9, 16)]
        flips += seeded.sample(range(8192, int(size)), 6)
        tears = [12 * 8192, 12 * 8192 + 512, *seeded.sample(range(8192, int(size)), 3)]
        complaints = set()
        for offset in flips + tears:
            wal = bytearray((crashed / "pg_wal" / segment).read_bytes())
            wal[offset] ^= 1
            if offset in tears:
                wal[offset:] = bytes(len(wal) - offset)
            ends = []
            for bin_dir in (stock_bin, patched_bin):
                copy(crashed, folder / "copy")
                (folder / "copy/pg_wal" / segment).write_bytes(wal)
                with running(bin_dir, folder / "copy", fsync="off") as server:
                    ends.append(end_of_redo(server.log.read_text()))
            assert ends[0] == ends[1], offset
            complaints.add(" ".join(ends[0][0].split()[:2]))
        assert len(complaints) >= 5


def test_stock_passes_over_the_list_in_the_wal(stock_bin, patched_bin, open_dir):
    primary, standby = account.give(open_dir) / "primary", open_dir / "standby"
    cluster.initdb(patched_bin, primary)
    copy(primary, standby)
    (standby / "standby.signal").touch()
    with running(patched_bin, primary, **{"pgseries.warm_standbys": "on"}) as source:
        start = source.sql("SELECT redo_lsn FROM pg_control_checkpoint()")
        deadline.until((primary / "pg_stat_tmp/warm_list").exists, "a list", shell.QUICK)
        source.sql("CREATE TABLE t AS SELECT generate_series(1, 1000) a")
        end = source.sql("SELECT pg_current_wal_flush_lsn()")
        assert "NOOP" in shell.output(
            [stock_bin / "pg_waldump", "-p", primary, "-s", start, "-e", end]
        )
        settings = SETTINGS | {"primary_conninfo": f"host={source.private_dir} user=postgres"}
        with cluster.start(stock_bin, standby, settings, standby.with_suffix(".log")) as replica:
            replica.wait_for("started streaming")
            arrived = "SELECT to_regclass('t')"
            deadline.until(lambda: replica.sql(arrived), "the table", shell.QUICK)
            assert replica.sql(ROWS) == source.sql(ROWS)
        source.shut_down()
    with running(stock_bin, primary) as server:
        assert server.sql("SELECT count(*) FROM t") == "1000"


def test_exported_symbols_remain(stock_bin, patched_bin):
    def symbols(bin_dir):
        listing = shell.output(["nm", "--dynamic", "--defined-only", bin_dir / "postgres"])
        return {line.split()[-1] for line in listing.splitlines() if "@" not in line}

    assert "smgropen" in symbols(stock_bin)
    assert symbols(stock_bin) - symbols(patched_bin) == set()
