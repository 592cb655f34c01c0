"""What the user brings to a benchmark: installs, and a pgbench script."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pgseries.bench.workload import Workload
from pgseries.build.flavors import Install
from pgseries.server import cluster
from pgseries.system import account, shell, user_files
from pgseries.system.ui import Failure

# Every row of every table that survives a crash.
DIGEST = """
CREATE FUNCTION pg_temp.digest(rel regclass, OUT digest text) LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('SELECT sum(hashtextextended(ROW(t.*)::text, 0)) FROM ONLY %s t', rel)
    INTO digest;
END $$;
SELECT md5(concat(string_agg(pg_temp.digest(oid), ',' ORDER BY oid)))
FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384
"""


def install(bin_dir: Path) -> Install:
    for program in ("postgres", "initdb", "psql", "pgbench"):
        if not (bin_dir / program).is_file():
            raise Failure(f"{bin_dir} has no {program}. Name what pg_config --bindir prints.")
    if not account.can_enter(bin_dir):
        raise Failure(f"Under root, servers run as {account.NAME}, who cannot enter {bin_dir}.")
    version = shell.output([bin_dir / "postgres", "--version"], unprivileged=True)
    return Install(bin_dir, origin=f"{bin_dir}, {version.replace('postgres (PostgreSQL) ', '')}")


@contextmanager
def workload(
    script: Path, setup: Path | None, kind: str, clients: int, seconds: int
) -> Iterator[Workload]:
    """The clients read copies, as pgbench takes no byte order mark; errors name the originals."""
    with cluster.scratch_dir(Path("/tmp")) as folder:
        copies = {script: folder / "pgseries-work.sql"} | (
            {setup: folder / "pgseries-setup.sql"} if setup else {}
        )
        for original, copy in copies.items():
            copy.write_text(user_files.read(original), "utf-8")
        load = "pgbench --initialize --quiet --scale={branches}"
        work = f"pgbench -n -c {clients} -T {seconds} -f {copies[script]}"
        try:
            yield Workload(
                folder / script.name,
                f"{script.name} with {clients} clients for {seconds} s",
                kind,
                setup=[f"psql -f {copies[setup]}" if setup else load],
                work=[work if setup else work + " --scale={branches}"],
                check=DIGEST if kind == "recovery" else "SELECT 1",
                scaled={} if setup else {"branches": 32},
                flavors=["stock", "patched"],
            )
        except Failure as error:
            message = str(error).replace(str(folder / script.name), str(script))
            for original, copy in copies.items():
                message = message.replace(str(copy), str(original))
            raise Failure(message) from error
