"""An untimed restore by each side, to which no client connects, so that pages can be compared."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pgseries.bench.backup import config, pages
from pgseries.bench.backup.wal import Wal
from pgseries.bench.kinds.backup import OwnRestore, end_of_redo
from pgseries.bench.workloads.workload import Staged
from pgseries.server import cluster
from pgseries.system import shell
from pgseries.system.ui import Failure

LOGIN = """
SELECT encode(convert_to(rolname, 'SQL_ASCII'), 'hex') AS "PGUSER",
       encode(convert_to(datname, 'SQL_ASCII'), 'hex') AS "PGDATABASE"
FROM pg_authid r, pg_database d
WHERE rolsuper AND rolcanlogin AND datallowconn AND datconnlimit <> -2
ORDER BY r.oid, datname <> 'postgres', datistemplate, d.oid LIMIT 1
"""
SHORT = r"FATAL:  (WAL ends before|recovery ended before configured|could not locate.*checkpoint)"


def find_login(bin_dir: Path, data: Path, settings: dict[str, object]) -> dict[str, str]:
    """Not every cluster has a role and a database postgres. Single-user mode needs no role."""
    options = [f"--{name}={value}" for name, value in settings.items()]
    asking = ["sh", "-c", 'echo "$0" | "$@"', " ".join(LOGIN.split()), str(bin_dir / "postgres")]
    printed = ""
    for database in ("template1", "postgres", "template0"):
        try:
            printed = shell.output(
                [*asking, "--single", "-D", str(data), *options, database], unprivileged=True
            )
        except shell.ExitStatus as error:
            printed += error.printed
            continue
        if not (found := re.findall(r'(PG\w+) = "(\w+)"', printed)):
            raise Failure("The backup has no superuser who may log in, to make the first commit.")
        session = config.SESSION + config.OWN_PATH
        if int(cluster.major_version(bin_dir)) >= 17:
            session += " -c event_triggers=off -c transaction_timeout=0"
        login = {key: bytes.fromhex(name).decode(errors="surrogateescape") for key, name in found}
        return login | {"PGOPTIONS": session}
    raise shell.failure("Opening a database of the restored backup", printed)


def explain(log: str, wal: Wal, libraries: list[str]) -> str:
    """Why a server did not open, where its own words leave the user guessing."""
    if re.search(SHORT, log):
        why = "and what precedes it does not reach the backup's end or the recovery target"
        return f"{wal.lack(max(wal.segments) + 1, why)}\n"
    if found := re.search(r"resource manager with ID (\d+) not registered", log):
        return (
            f"The WAL needs a library: that of resource manager {found[1]}. Name it with "
            f"--preload. The backup's settings preload {', '.join(libraries) or 'none'}.\n"
        )
    return ""


def run(
    trial: OwnRestore,
    sides: dict[str, Path],
    wal: Wal,
    libraries: list[str],
    update: Callable[[str], None],
) -> Staged:
    """Return the trial's copy with what has been learned. The first side is the reference."""
    staged, reference = trial.staged, pages.Digests()
    for side, bin_dir in sides.items():
        update(side)
        data, settings = trial.data_for_run("copy"), dict[str, object](trial.settings(side))
        with trial.start(bin_dir, data, settings, env=trial.environment()) as server:
            try:
                server.wait_for()
            except Failure as error:
                cause = explain(server.log.read_text(errors="replace"), wal, libraries)
                raise Failure(f"{cause}On {side}: {error}") from error
            server.shut_down()
        digests = pages.digest(data, int(wal.control["Database block size"]))
        if not reference:
            login = find_login(bin_dir, data, settings)
            reference, staged = digests, replace(staged, login=login, end=end_of_redo(server))
        else:
            outcome = {"against": next(iter(sides)), **pages.compare(reference, digests)}
            staged = replace(staged, pages=staged.pages | {side: outcome})
    return staged
