"""The commands of docs/operating.md, word for word, on a primary and its standby."""

import re

import pytest

from pgseries.server import cluster
from pgseries.system import paths, shell

pytestmark = pytest.mark.world

SETUP = """
export PRIMARY_DATA=$PWD/one STANDBY_DATA=$PWD/two
export PRIMARY="host=$PWD port=5001 user=postgres" STANDBY="host=$PWD port=5002 user=postgres"
printf '%s\\n' "listen_addresses = ''" "unix_socket_directories = '$PWD'" 'port = 5001' \\
    'fsync = off' >>one/postgresql.conf
pg_ctl -D one -l primary.log start
pg_basebackup -d "$PRIMARY" -D two --write-recovery-conf --checkpoint=fast --no-sync
echo 'port = 5002' >>two/postgresql.conf
pg_ctl -D two -l standby.log start
psql "$PRIMARY" -c 'CREATE TABLE t AS SELECT generate_series(1, 600000) a'
"""
END = """
psql "$STANDBY" -c 'DELETE FROM t WHERE a > 7'
until [ "$(psql "$PRIMARY" -Atc 'SELECT count(*) FROM t')" = 7 ]; do sleep 0.1; done
psql "$PRIMARY" -Atc "SELECT 'the old primary follows: ' || pg_is_in_recovery()"
pg_ctl -D one stop && pg_ctl -D two stop
"""


def script():
    parts = []
    page = (paths.ROOT / "docs/operating.md").read_text()
    for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", page):
        in_psql = f"psql \"$PRIMARY\" -v ON_ERROR_STOP=1 <<'EOF'\n{code}EOF\n"
        parts.append(in_psql if language == "sql" else code)
    return re.sub(r".*drop_caches\n", "", "".join(parts))  # which is the whole machine's


def test_the_page_works_and_stock_takes_over(stock_bin, patched_bin):
    with cluster.scratch_dir(cluster.SOCKETS) as folder:
        cluster.initdb(patched_bin, folder / "one")
        command = ["bash", "-e", "-c", f"PATH={patched_bin}:$PATH\n{SETUP}{script()}{END}"]
        try:
            output = shell.output(command, cwd=folder, unprivileged=True, timeout=shell.QUICK)
        finally:
            cluster.stop_servers_under(folder)
        assert "redo took" in output
        assert "the old primary follows: true" in output

        with cluster.start(stock_bin, folder / "two", {}, folder / "log") as server:
            server.wait_for()
            dump = server.run("pg_dumpall", "--port=5002")
        assert "CREATE EXTENSION IF NOT EXISTS pgseries" in dump
        assert "COPY public.t" in dump
