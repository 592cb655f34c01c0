"""The cluster with which every play begins. It is copied often, so it is as small as can be."""

import shutil
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import shell

SEGMENT = 2**20
DATABASE = "template1"  # the only one, since pg_rewind needs it
DATABASE_DIR = "base/1"
SHRINK = [
    "ALTER DATABASE template0 IS_TEMPLATE false",
    "DROP DATABASE template0",
    "DROP DATABASE postgres",
    "DROP SCHEMA information_schema CASCADE",
    "DELETE FROM pg_collation WHERE oid >= 10000",
    "DELETE FROM pg_description",
    "DELETE FROM pg_statistic",
    "CREATE SCHEMA tools",
    "CREATE EXTENSION pg_buffercache SCHEMA tools",
    "VACUUM (FULL, FREEZE)",
]
# These give replay and checkpoints some work. Nobody reads them, since hint bits would add WAL.
BALLAST = [
    "CREATE TABLE tools.records (n int)",
    "CREATE TABLE tools.pages (filler char(420)) WITH (fillfactor = 10)",
]
# Few pages, so that their images never fill a segment on one build and not on another.
TABLES = [
    "CREATE TABLE ledger (mark int)",
    "CREATE TABLE pending (mark int)",
    "CREATE UNLOGGED TABLE scratch (mark int)",
    "CREATE TABLE accounts (id int PRIMARY KEY, mark int, filler char(40) DEFAULT '')",
    "INSERT INTO accounts SELECT g, 0 FROM generate_series(1, 200) g",
    "VACUUM FREEZE accounts",
]


def make(bin_dir: Path, folder: Path) -> None:
    """Fill a folder with `data` and `restore.sh`."""
    data = folder / "data"
    cluster.initdb(bin_dir, data, f"--wal-segsize={SEGMENT >> 20}", "--data-checksums")
    settings = {"fsync": "off", "wal_recycle": "off", "autovacuum": "off"}
    with cluster.start(bin_dir, data, settings, folder / "log", shell.QUICK) as server:
        server.wait_for()
        statements = [*SHRINK, *BALLAST, *TABLES, "SELECT pg_switch_wal()"]
        server.run(*cluster.PSQL, DATABASE, *(f"--command={each}" for each in statements))
        server.shut_down()
    shutil.copyfile(Path(__file__).with_name("restore.sh"), folder / "restore.sh")
