"""A cluster as a DBA has it, its backups, and traps at every place that it names."""

import shutil
import socket
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from conftest import install, open_folder
from pgseries.server import cluster
from pgseries.system import account, shell

SEGMENT = 2**20
ROWS = "SELECT (SELECT sum(a) FROM public.t), (SELECT sum(a) FROM public.later)"
EXPECTED = f"{sum(range(2, 20_001, 2))}|{sum(range(1, 1001))}"
SETTINGS = {
    "fsync": "off",
    "shared_buffers": "16MB",
    "wal_level": "logical",
    "wal_keep_size": "1GB",
    "max_prepared_transactions": 3,
    "max_logical_replication_workers": 0,
}
CONF = """
# Gr\xfc\xdfe, in Latin-1
include 'conf.d/memory.conf'
include '/no/such/file.conf'
data_directory = '{live}'
hba_file = '{outside}/pg_hba.conf'
external_pid_file = '{outside}/pid'
logging_collector = on
log_directory = '{outside}'
ssl = on
ssl_cert_file = '{outside}/server.crt'
shared_preload_libraries = 'pg_prewarm, "not_installed"'
archive_mode = always
archive_command = 'cp %p "{outside}/%f"'
archive_cleanup_command = 'touch "{outside}/cleaned"'
recovery_end_command = 'touch "{outside}/ended"'
synchronous_standby_names = '*'
recovery_target_name = 'left over'
"""
AUTO_CONF = """
primary_conninfo = 'host={peer} dbname=d'
primary_slot_name = 's'
sync_replication_slots = on
restore_command = 'touch "{outside}/restored"; false'
work_mem = '7MB'
"""
BEFORE = """
CREATE TABLESPACE early LOCATION '{early}';
CREATE TABLE t (a int PRIMARY KEY, b text) TABLESPACE early;
CREATE UNLOGGED TABLE u AS SELECT 1;
CREATE SUBSCRIPTION s CONNECTION 'host={peer}' PUBLICATION p WITH (connect = false);
ALTER SUBSCRIPTION s ENABLE;
SELECT pg_create_logical_replication_slot('slot', 'pgoutput');
"""
WORK = """
INSERT INTO t SELECT a, repeat('x', a % 50) FROM generate_series(1, 20000) a;
DELETE FROM t WHERE a % 2 = 1;
VACUUM t;
SELECT pg_create_restore_point('half way');
SELECT pg_switch_wal();
CREATE TABLESPACE late LOCATION '{late}';
SELECT pg_switch_wal();
CREATE TABLE later TABLESPACE late AS SELECT generate_series(1, 1000) a;
BEGIN; INSERT INTO t VALUES (0); PREPARE TRANSACTION 'open';
CREATE FUNCTION greet() RETURNS event_trigger LANGUAGE plpgsql
AS $$ BEGIN COPY (SELECT) TO '{outside}/greeted'; END $$;
CREATE EVENT TRIGGER greet ON login EXECUTE FUNCTION greet();
ALTER ROLE admin SET session_preload_libraries = not_installed;
"""


def fingerprint(folder):
    """Of everything below a folder: a write, a chmod or a chown changes it."""
    return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}


@dataclass
class Site:
    root: Path
    peer: socket.socket

    def __getattr__(self, name):
        """live, plain, tar and archive are what their names say. outside must stay empty."""
        return self.root / name

    def was_called(self):
        try:
            self.peer.accept()[0].close()
        except BlockingIOError:
            return False
        return True


def configure(data, names):
    (data / "postgresql.conf").write_text(CONF.format(**names), "latin-1")
    (data / "postgresql.auto.conf").write_text(AUTO_CONF.format(**names))
    (data / "pg_hba.conf").write_text("local all all reject\n")
    (data / "conf.d").mkdir(exist_ok=True)
    (data / "conf.d/memory.conf").write_text("shared_buffers = 17MB\r\n", "utf-8-sig")
    (data / "standby.signal").touch()


@contextmanager
def make_site():
    bin_dir = install("TEST")
    with open_folder() as top, socket.socket(socket.AF_UNIX) as peer:
        peer.bind(str(top / ".s.PGSQL.5432"))
        (top / ".s.PGSQL.5432").chmod(0o777)
        peer.listen()
        peer.setblocking(False)
        site = Site(account.give(top / "100%p of my data"), peer)
        names = {n: account.give(site.root / n) for n in ("early", "late", "outside", "wal")}
        names |= {"live": site.live, "peer": top}
        options = ["--no-sync", "--no-locale", "-Uadmin", "--wal-segsize=1", "-X", site.wal]
        shell.output([bin_dir / "initdb", *options, site.live], unprivileged=True)

        def script(text):
            (path := top / "script.sql").write_text(text.format(**names))
            path.chmod(0o644)
            server.run(*cluster.PSQL, "-f", path)

        with cluster.start(bin_dir, site.live, SETTINGS, top / "log") as server:
            server.wait_for()
            login = {"PGUSER": "admin", "PGDATABASE": "template1"}
            replace(server, login=login).sql('ALTER DATABASE postgres RENAME TO "my=db"')
            quiet = "-c event_triggers=off -c session_preload_libraries="
            server = replace(server, login=login | {"PGDATABASE": "my=db", "PGOPTIONS": quiet})
            script(BEFORE)
            configure(site.live, names)  # too late for this server to read it
            backup = ["pg_basebackup", "--checkpoint=fast", "--no-sync", "-D"]
            server.run(*backup, site.tar, "--format=tar", "--compress=gzip:1")
            server.run(*backup, site.plain, "-Xnone", f"-T{site.early}={site.root}/moved")
            script(WORK)
            last = server.sql("SELECT pg_walfile_name(pg_switch_wal() - 1)")
            server.crash()

        site.archive.mkdir(mode=0o700)
        for segment in site.wal.glob("0" * 7 + "?" * 17):
            if segment.name <= last:
                shutil.copyfile(segment, site.archive / segment.name)
        if account.IS_ROOT:  # as if they were the user postgres's
            for private in (site.plain, site.tar):
                shell.output(["chown", "-R", "0:0", private])
                shell.output(["chmod", "-R", "a-w,go=", private])
        yield site
