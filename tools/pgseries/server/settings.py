"""The user's settings file, in the syntax of postgresql.conf.

A scratch server parses it for us: pg_file_settings lists what the server's configuration file
holds now, and applies none of it.
"""

import json
import os
import re
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import shell, user_files
from pgseries.system.ui import Failure, console

# A production file names that server's files, archive and peers, which a scratch cluster must
# not touch, and logs what would only slow it. These add to what cluster.is_reserved refuses.
LEFT_OUT = re.compile(
    r"(bonjour.*|ssl.*|archive_.*|restore_command|recovery_(end_command|target.*)|primary_.*"
    r"|synchronous_standby_names|synchronized_standby_slots|log_.*"
    r"|.*\..*(directory|file|filename|path))"
)
# The server would open included files itself, though its account may be unable to read them and
# it takes no byte order mark. With a prefix, the directives are listed like settings.
INCLUDE = re.compile(r"(?im)^[ \t]*(?=include(_dir|_if_exists)?(?![\w.]))")
PREFIX = "pgseries."
KEEP_BYTES = "surrogateescape"  # the server gives its configuration no encoding, so neither do we
MAX_DEPTH = 10  # of includes, as in PostgreSQL
# Even if it were told to reload, the server would take nothing from a file with an unknown name.
UNKNOWN = "pgseries_apply_nothing"
# In hexadecimal, since psql would drop the bytes that are not UTF-8.
ENTRIES = f"""
SELECT encode(textsend(coalesce(
    json_agg(json_build_array(sourceline, name, setting) ORDER BY seqno), '[]')::text), 'hex')
FROM pg_file_settings WHERE name IS DISTINCT FROM '{UNKNOWN}'
"""


def parse(
    path: Path, server: cluster.Server, depth: int = 0, unread: list[Path] | None = None
) -> dict[str, str]:
    """The settings of a file and of those that it includes. It overwrites the server's own file.

    `unread` is for files that the user cannot mend, as in a backup. Those that cannot be read
    are added to the list.
    """
    if depth > MAX_DEPTH:
        raise Failure(f"{path} includes itself, or its includes are nested too deeply.")
    if unread is not None and not os.access(path, os.R_OK):
        unread.append(path)
        return {}
    text = user_files.read(path, KEEP_BYTES)
    copy = Path(server.sql("SHOW config_file"))
    copy.write_text(f"{INCLUDE.sub(PREFIX, text)}\n{UNKNOWN} = on\n", "utf-8", KEEP_BYTES)
    found: dict[str, str] = {}
    entries = bytes.fromhex(server.sql(ENTRIES)).decode("utf-8", KEEP_BYTES)
    for number, name, value in json.loads(entries):
        if name is None:  # a syntax error
            line = text.split("\n")[number - 1].strip()
            raise Failure(
                f"{path}, line {number}: expected name = 'value' as UTF-8 text, not {line[:80]!r}."
            )
        name, other = name.lower(), path.parent / value
        if name == f"{PREFIX}include_dir":
            if unread is not None and not os.access(other, os.R_OK):
                unread.append(other)
                continue
            if not other.is_dir():
                raise Failure(f"{path}, line {number}: there is no folder {other}.")
            for each in sorted(other.glob("[!.]*.conf")):
                found |= parse(each, server, depth + 1, unread)
        elif name in (f"{PREFIX}include", f"{PREFIX}include_if_exists"):
            if name == f"{PREFIX}include" or os.path.exists(other):
                found |= parse(other, server, depth + 1, unread)
        else:
            found[name] = value
    return found


def assignments(texts: tuple[str, ...]) -> dict[str, str]:
    """The values of the option --set."""
    found = {}
    for text in texts:
        if not (parts := re.fullmatch(r"(?s) *([\w.]+) *= *(.*)", text)):
            raise Failure(f"--set takes NAME=VALUE, not {text!r}.")
        found[parts[1].lower()] = parts[2]
    return found


def for_scratch_cluster(path: Path, found: dict[str, str]) -> dict[str, str]:
    left_out = [n for n, v in found.items() if LEFT_OUT.fullmatch(n) or cluster.is_reserved(n, v)]
    if left_out:
        console.print(f"Not for a scratch cluster, and left out of {path}: {', '.join(left_out)}.")
    return {name: value for name, value in found.items() if name not in left_out}


def try_out(path: Path, settings: dict[str, str], bin_dir: Path, directory: Path) -> None:
    """Only a server that starts with them can judge the names and values."""
    with cluster.scratch_dir(directory) as folder:
        data, log = folder / "data", folder / "log"
        cluster.initdb(bin_dir, data)
        with cluster.start(bin_dir, data, settings, log, shell.QUICK) as server:
            try:
                server.wait_for()
                server.sql("SELECT")
            except Failure as error:
                what = f"Starting {bin_dir}/postgres with the settings in {path}"
                raise shell.failure(what, log.read_text(errors="replace")) from error


def read(path: Path, bin_dir: Path, directory: Path) -> dict[str, str]:
    """The file's settings that suit a scratch cluster, which that install has accepted."""
    with cluster.empty_server(bin_dir, directory) as server:
        settings = for_scratch_cluster(path, parse(path, server))
    try_out(path, settings, bin_dir, directory)
    return settings
