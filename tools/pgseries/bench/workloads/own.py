"""The workload that stands for the user's pgbench scripts."""

import re
import shlex
from os.path import isfile
from pathlib import Path

from msgspec.structs import replace

from pgseries.bench.options import Backup, Script
from pgseries.bench.workloads.scripts import WEIGHT
from pgseries.bench.workloads.workload import Workload
from pgseries.system import user_files
from pgseries.system.ui import Failure

SECONDS = 10

# Every row of every table that survives a crash.
DIGEST = """
CREATE FUNCTION pg_temp.digest(rel regclass, OUT digest text) LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('SELECT sum(hashtextextended(ROW(t.*)::text, 0)) FROM ONLY %s t', rel)
    INTO digest;
END $$;
SELECT md5(concat(string_agg(pg_temp.digest(oid), ',' ORDER BY oid)))
FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384
"""


def literal(text: object) -> str:
    """As one word of a command line, in which nothing is expanded."""
    return shlex.quote(str(text)).replace("{", "{{").replace("}", "}}")


def file_option(path: Path) -> str:
    user_files.read(path)  # fails now, and not after the builds, if it is not UTF-8
    return f"-f {literal(path)}"


def script_option(text: str) -> tuple[Path, str]:
    """A script's path, and pgbench's option for it. It may have a weight, as in a.sql@5."""
    name = text if isfile(text) else WEIGHT.sub("", text)
    if not isfile(name):
        raise Failure(f"--script names {name}, which is no file.")
    path = Path(name).resolve()
    return path, file_option(path) + text.removeprefix(name)


def pgbench_line(texts: tuple[str, ...], script: Script) -> str:
    if bad := [text for text in script.define if not re.match(r"\w+=", text)]:
        raise Failure(f"--define takes NAME=VALUE, not {bad[0]!r}.")
    options = [script_option(text)[1] for text in texts]
    options += [f"-D {literal(text)}" for text in script.define]
    if script.rate and script.measure != "service":
        options.append(f"-R {script.rate}")
    return f"pgbench -n -c {script.clients} -M {script.protocol} {' '.join(options)}"


def workload(texts: tuple[str, ...], script: Script, backup: Backup | None = None) -> Workload:
    """With a backup, it is complete only once that is staged."""
    paths, clients = [script_option(text)[0] for text in texts], pgbench_line(texts, script)
    setup = [f"psql {file_option(script.setup)}"] if script.setup else []
    if pgbench_tables := not (setup or backup):
        setup = ["pgbench --initialize --quiet --scale={branches}"]
        clients += " --scale={branches}"
    replayed, seconds = script.measure in ("recovery", "outage"), script.seconds or SECONDS
    whole_cycle = script.measure == "outage" and not script.seconds
    length = "a checkpoint cycle" if whole_cycle else f"{seconds} s"
    names = ", ".join(path.name for path in paths)
    own = Workload(
        path=paths[0],
        description=f"{names} with {script.clients} clients for {length}",
        kind=script.measure,
        setup=setup,
        work=[clients if whole_cycle else f"{clients} -T {seconds}"],
        clients=clients if script.measure == "outage" else "",
        check=DIGEST if replayed else "SELECT 1",
        scaled={"branches": 32} if pgbench_tables else {},
        one_wal=replayed,
        durable_work=script.measure == "outage",
        whole_cycle=whole_cycle,
        flavors=["stock", "patched"],
        backup=backup,
    )
    if script.measure != "service":
        return own
    return replace(
        own,
        description=f"{own.description}, then {script.rate} a second ({script.event})",
        event=script.event,
        clients=clients,
        fixed={"rate": script.rate or 0, "seconds": seconds},
        flavors=["stock", "autoprewarm", "patched"],
    )
