"""The workload that stands for the user's pgbench script."""

import shlex
from pathlib import Path

from msgspec.structs import replace

from pgseries.bench.options import Script
from pgseries.bench.workloads.workload import Workload
from pgseries.system import user_files

# Every row of every table that survives a crash.
DIGEST = """
CREATE FUNCTION pg_temp.digest(rel regclass, OUT digest text) LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('SELECT sum(hashtextextended(ROW(t.*)::text, 0)) FROM ONLY %s t', rel)
    INTO digest;
END $$;
SELECT md5(concat(string_agg(pg_temp.digest(oid), ',' ORDER BY oid)))
FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384
"""


def file_option(path: Path) -> str:
    user_files.read(path)  # fails now, and not after the builds, if it is not UTF-8
    return f"-f {shlex.quote(str(path))}".replace("{", "{{").replace("}", "}}")


def workload(path: Path, script: Script) -> Workload:
    load = "pgbench --initialize --quiet --scale={branches}"
    clients = f"pgbench -n -c {script.clients} {file_option(path)}"
    clients += "" if script.setup else " --scale={branches}"
    own = Workload(
        path=path,
        description=f"{path.name} with {script.clients} clients for {script.seconds} s",
        kind=script.measure,
        setup=[f"psql {file_option(script.setup)}" if script.setup else load],
        work=[f"{clients} -T {script.seconds}"],
        clients=clients if script.measure == "outage" else "",
        check="SELECT 1" if script.measure == "throughput" else DIGEST,
        scaled={} if script.setup else {"branches": 32},
        one_wal=script.measure != "throughput",
        flavors=["stock", "patched"],
    )
    if script.measure != "service":
        return own
    return replace(
        own,
        description=f"{own.description}, then {script.rate} a second ({script.event})",
        event=script.event,
        clients=clients,
        check="SELECT 1",
        fixed={"rate": script.rate or 0, "seconds": script.seconds},
        one_wal=False,
        flavors=["stock", "autoprewarm", "patched"],
    )
