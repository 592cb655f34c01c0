"""The restored copy of a backup, as the cluster on which the user's script runs."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from pgseries.bench.backup import config
from pgseries.bench.workloads.own import literal
from pgseries.bench.workloads.workload import Value, Workload
from pgseries.server import cluster
from pgseries.system import shell
from pgseries.system.ui import Failure

DATABASES = """
SELECT datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2 AND NOT datistemplate
"""


def choose_database(names: list[str], wanted: str | None) -> str:
    own = [name for name in names if name != "postgres"] or names
    if wanted in names or (wanted is None and len(own) == 1):
        return wanted or own[0]
    problem = f"has no database {wanted}" if wanted else "has no single database for the script"
    raise Failure(f"The backup {problem}. With --database, choose from: {', '.join(names)}.")


def for_script(chosen: Workload, bin_dir: Path) -> Workload:
    """The staged master has been restored, and is shut down."""
    assert chosen.staged and chosen.backup
    staged, data = chosen.staged, chosen.staged.master / "data"
    for link in [link for link in (data / "pg_tblspc").iterdir() if link.is_symlink()]:
        folder = link.resolve()
        link.unlink()
        folder.rename(link)  # so that a copy of the data directory is whole

    settings: dict[str, Value] = {**chosen.settings, **config.FORCED}
    settings = {n: v for n, v in settings.items() if not n.startswith("recovery_target")}
    log = staged.master / "log"
    with cluster.start(bin_dir, data, settings, log, shell.QUICK, login=staged.login) as server:
        server.wait_for()
        database = choose_database(server.sql(DATABASES).splitlines(), chosen.backup.database)
        server.shut_down()
    options = staged.login["PGOPTIONS"].replace(config.OWN_PATH, "")
    login = staged.login | {"PGDATABASE": database, "PGOPTIONS": options}
    # pgbench would take a name with an equals sign for a connection string.
    target = literal(f"dbname={cluster.conninfo_value(database)}")
    return replace(
        chosen,
        work=[f"{line} {target}" for line in chosen.work],
        clients=chosen.clients and f"{chosen.clients} {target}",
        description=f"{chosen.description}, on {chosen.backup.path}",
        settings=settings,
        staged=dataclasses.replace(staged, master=data, login=login, pages={}),
    )
