"""The user's settings file, in the syntax of postgresql.conf."""

import re
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import shell, user_files
from pgseries.system.ui import Failure, console

LINE = re.compile(r"([A-Za-z_][\w.$]*)(?:\s*=\s*|\s+)('(?:[^'\\]|\\.|'')*'|[^\s'\"#=]+)\s*(?:#.*)?")
# A production file names that server's files, archive and peers, which a scratch cluster must
# not touch. The log has to stay where, and as, we read it.
LEFT_OUT = re.compile(
    r"(data_directory|(config|hba|ident|external_pid)_file|port|listen_addresses|unix_socket_.*"
    r"|bonjour.*|ssl.*|archive_.*|restore_command|recovery_(end_command|target.*)|primary_.*"
    r"|synchronous_standby_names|synchronized_standby_slots|log_.*|logging_collector|lc_messages"
    r"|.*\..*(directory|file|filename|path))"
)
MAX_DEPTH = 10  # of includes, as in PostgreSQL


def unquote(value: str) -> str:
    return re.sub(r"\\(.)|'(')", r"\1\2", value[1:-1]) if value.startswith("'") else value


def parse(path: Path, depth: int = 0) -> dict[str, str]:
    if depth > MAX_DEPTH:
        raise Failure(f"{path} includes itself, or its includes are nested too deeply.")
    found: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, user_files.read(path).split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        if not (match := LINE.fullmatch(line)):
            raise Failure(f"{path}, line {number}: expected name = 'value', not {line[:80]!r}.")
        name, value = match[1].lower(), unquote(match[2])
        other = path.parent / value
        if name == "include_dir":
            if not other.is_dir():
                raise Failure(f"{path}, line {number}: there is no folder {other}.")
            for each in sorted(other.glob("[!.]*.conf")):
                found |= parse(each, depth + 1)
        elif name in ("include", "include_if_exists"):
            if name == "include" or other.exists():
                found |= parse(other, depth + 1)
        else:
            found[name] = value
    return found


def read(path: Path | None) -> dict[str, str]:
    found = parse(path) if path else {}
    if left_out := [name for name in found if LEFT_OUT.fullmatch(name)]:
        console.print(f"Not for a scratch cluster, and left out of {path}: {', '.join(left_out)}.")
    return {name: value for name, value in found.items() if name not in left_out}


def try_out(path: Path, settings: dict[str, str], bin_dir: Path, directory: Path) -> None:
    """Only a server can judge the names and values."""
    with cluster.scratch_dir(directory) as folder:
        cluster.initdb(bin_dir, folder / "data")
        with cluster.start(bin_dir, folder / "data", settings, folder / "log") as server:
            try:
                server.wait_for()
                server.sql("SELECT")
            except Failure as error:
                what = f"Starting {bin_dir}/postgres with the settings in {path}"
                raise shell.failure(what, server.log.read_text(errors="replace")) from error
