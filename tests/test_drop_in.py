"""Stock and patched replay each other's WAL, and open each other's data directory."""

import shutil
import struct
from contextlib import contextmanager
from pathlib import Path

import pytest

from pgseries import cluster, shell

pytestmark = pytest.mark.world

SETTINGS = {"autovacuum": "off", "max_wal_size": "10GB"}
ROWS = "SELECT count(*), md5(string_agg((ctid, t)::text, '' ORDER BY a)) FROM t"
FILES = "SELECT pg_relation_filepath(oid) FROM pg_class WHERE relname ~ '^t($|_)'"


@contextmanager
def running(bin_dir, data, **settings):
    with cluster.start(bin_dir, data, SETTINGS | settings, data.with_suffix(".log")) as server:
        server.wait_for()
        yield server


def pages(path):
    """A relation's pages, without the checksum and the free space that it also covers."""
    content = path.read_bytes()
    for start in range(0, len(content), 8192):
        page = content[start : start + 8192]
        lower, upper = struct.unpack_from("HH", page, 12)
        yield page[:8] + page[10:lower] + page[upper:]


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
            cluster.copy(crashed, folder / name)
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


def test_exported_symbols_remain(stock_bin, patched_bin):
    def symbols(bin_dir):
        listing = shell.output(["nm", "--dynamic", "--defined-only", bin_dir / "postgres"])
        return {line.split()[-1] for line in listing.splitlines() if "@" not in line}

    assert "smgropen" in symbols(stock_bin)
    assert symbols(stock_bin) - symbols(patched_bin) == set()
