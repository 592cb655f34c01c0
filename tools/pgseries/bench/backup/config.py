"""The settings that a private copy runs with.

It never reads the copied files. Only settings that are known to lead nowhere are taken from them.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from pgseries.bench.options import Backup
from pgseries.server import cluster, settings
from pgseries.system import shell
from pgseries.system.ui import console

TAKEN = re.compile(
    r"\w+_buffers|huge_page(s|_size)|(maintenance_)?work_mem|io_\w+|\w+_io_concurrency|bgwriter_\w+"
    r"|checkpoint_\w+|\w+_flush_after|(min|max)_wal_size|full_page_writes|file_\w+_method"
    r"|wal_(compression|decode_buffer_size|init_zero|keep_size|log_hints|recycle|sync_method)"
    r"|recovery_(prefetch|init_sync_method)|hot_standby|pgseries\.\w+"
    r"|max_(connections|worker_processes|wal_senders|prepared_transactions|files_per_process"
    r"|locks_per_transaction|replication_slots|active_replication_origins)"
)
# Taken only from the user: in the copy, they are left over from an earlier restore.
TARGETS = re.compile(r"recovery_target(_(name|time|xid|lsn|inclusive|timeline))?")
# Recovery needs as much as the primary had. By the names in pg_control and in the WAL.
FLOORS = {
    "max_connections": "max_connections",
    "max_worker_processes": "max_worker_processes",
    "max_wal_senders": "max_wal_senders",
    "max_prepared_xacts": "max_prepared_transactions",
    "max_locks_per_xact": "max_locks_per_transaction",
}
FORCED = {
    "max_logical_replication_workers": "0",  # the subscriptions are in the catalogs
    "allow_in_place_tablespaces": "on",  # for those that the WAL creates
    "recovery_target_action": "promote",
    # No vacuum, not even against wraparound, may change pages before they are compared.
    "autovacuum": "off",
    "autovacuum_freeze_max_age": "2000000000",
    "autovacuum_multixact_freeze_max_age": "2000000000",
}
# Our sessions', against whatever ALTER ROLE and ALTER DATABASE have set.
OWN_PATH = " -c search_path=pg_catalog"
SESSION = (
    "-c session_preload_libraries= -c local_preload_libraries= "
    "-c role=none -c default_transaction_read_only=off -c statement_timeout=0"
)


@dataclass(frozen=True)
class Config:
    settings: dict[str, str]
    libraries: list[str]  # that the user's server preloads
    warnings: list[str]


def read(copied: Path, backup: Backup, bin_dir: Path, directory: Path) -> Config:
    """`copied` is the folder of the backup's own files. The order is PostgreSQL's."""
    layers: dict[str, dict[str, str]] = {}
    unread: list[Path] = []
    with cluster.empty_server(bin_dir, directory) as server:

        def add_own(name: str) -> None:
            if (copied / name).exists():
                values = settings.parse(copied / name, server, unread=unread)
                kept = {key: value for key, value in values.items() if not TARGETS.fullmatch(key)}
                layers[f"the backup's {name}"] = kept

        add_own("postgresql.conf")
        if backup.conf:
            layers[str(backup.conf)] = settings.parse(backup.conf, server)
        add_own("postgresql.auto.conf")
    layers["--set"] = settings.assignments(backup.overrides)
    found = {name: value for layer in layers.values() for name, value in layer.items()}
    own = tuple(f"{Path(library).stem}." for library in backup.preload)
    taken = {
        name: value
        for name, value in found.items()
        if TAKEN.fullmatch(name)
        or TARGETS.fullmatch(name)
        or (name.startswith(own) and not settings.LEFT_OUT.fullmatch(name))
    }
    origins = {name: origin for origin, layer in layers.items() for name in layer}
    for origin in layers:
        if lines := [
            f"{n}={v}" for n, v in taken.items() if origins[n] == origin and TAKEN.fullmatch(n)
        ]:
            console.print(f"From {origin}: {', '.join(lines)}.")
    if left_out := sorted(found.keys() - taken.keys()):
        console.print(f"Not for a private copy, and left out: {', '.join(left_out)}.")
    if backup.preload:
        taken["shared_preload_libraries"] = ",".join(f'"{name}"' for name in backup.preload)
    warnings = [f"The backup's settings include {path}, which cannot be read." for path in unread]
    if not (copied / "postgresql.conf").exists() and not backup.conf:
        warnings.append(
            "The backup has no postgresql.conf, so PostgreSQL's defaults apply. Name your "
            "server's file, such as /etc/postgresql/VERSION/main/postgresql.conf, with --settings."
        )
    names = re.findall(r'"[^"]+"|[^,\s]+', found.get("shared_preload_libraries", ""))
    libraries = [name.strip('"') for name in names]
    return Config(taken, libraries, warnings)


def required(
    taken: dict[str, str], control: dict[str, str], changes: list[dict[str, str]], data: Path
) -> dict[str, str]:
    """What the cluster itself demands, which its configuration may not be here to say."""
    first = {key.removesuffix(" setting"): value for key, value in control.items()}
    needs = {name: [int(each[key]) for each in (first, *changes)] for key, name in FLOORS.items()}
    needs["max_replication_slots"] = [10, len(list((data / "pg_replslot").iterdir())) + 1]
    values = {}
    for name, numbers in needs.items():
        own = taken.get(name, "")
        values[name] = str(max(*numbers, int(own) if own.isdigit() else 0))
    last = (first, *changes)[-1]
    values |= {name: last[name] for name in ("wal_level", "track_commit_timestamp")}
    return values | ({"max_wal_senders": "0"} if last["wal_level"] == "minimal" else {})


def missing(libraries: list[str], bin_dir: Path) -> list[str]:
    """Those that an install lacks. None is loaded to find out."""
    folder = Path(shell.output([bin_dir / "pg_config", "--pkglibdir"], timeout=shell.QUICK))
    paths = {name: folder / name.removeprefix("$libdir/") for name in libraries}
    return [n for n, path in paths.items() if not (path.is_file() or Path(f"{path}.so").is_file())]


def write(data: Path) -> None:
    """The server listens only on a socket in a private folder."""
    (data / "pg_hba.conf").write_text("local all all trust\nlocal replication all trust\n")
    for name in ("postgresql.conf", "pg_ident.conf"):
        (data / name).touch()
