"""What is compared after a step. None of it may depend on an LSN, an OID or a checkpoint."""

import os
import re
import time
from dataclasses import dataclass, field

from pgseries.server.session import SqlError
from pgseries.verify.drills import template
from pgseries.verify.drills.node import Node, State
from pgseries.verify.drills.site import Site

RELATIONS = """
SELECT relname, oid, relfilenode, relkind, relpersistence FROM pg_class
WHERE relnamespace = 'public'::regnamespace ORDER BY relname
"""
TABLE = "SELECT '{0}: ' || count(*) || ' rows, sum ' || coalesce(sum(mark), 0) FROM {0};"
OTHER_ROWS = """
SELECT 'writes: ' || coalesce(string_agg(mark::text, ' ' ORDER BY mark), 'none') FROM ledger;
SELECT 'prepared: ' || count(*) FROM pg_prepared_xact();
SELECT 'databases: ' || count(*) FROM pg_database;
SET LOCAL enable_seqscan = off;
SELECT 'by index: ' || md5(string_agg(id || ':' || mark, ' ' ORDER BY id))
FROM accounts WHERE id > 0
"""
SEGMENT_NAME = re.compile("[0-9A-F]{24}")
TEMPORARY = "xlogtemp"
CLEANING_SECONDS = 5  # for which a server that has opened may go on removing temporary files


@dataclass
class Observation:
    """A fact is named by its aspect and its subject, as in ("rows", "b")."""

    facts: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    # For each server: its calls are compared only between plays that agree on this.
    premises: dict[str, str] = field(default_factory=dict)
    # The servers whose calls, should they rightly differ, change what can happen later.
    fateful: set[str] = field(default_factory=set)
    remarks: dict[str, str] = field(default_factory=dict)  # shown with a difference, not compared
    seconds: float = 0
    free: str = ""  # why stock itself could have done otherwise


def rows_and_relation_files(node: Node) -> tuple[list[str], list[str]]:
    try:
        relations = node.sql(RELATIONS)
        readable = "pu" if node.state == State.PRIMARY else "p"
        tables = [name for name, *_, kind, lasts in relations if kind == "r" and lasts in readable]
        rows = [row[0] for row in node.sql("".join(map(TABLE.format, tables)) + OTHER_ROWS)]
    except SqlError as error:
        return [f"error: {re.sub('[0-9]+', 'N', str(error))}"], []
    folder, first = node.data / template.DATABASE_DIR, min(int(each[1]) for each in relations)
    present = {name for name in os.listdir(folder) if name.isdigit() and int(name) >= first}
    files = [f"no file for {r[0]}" for r in relations if r[4] in readable and r[2] not in present]
    # A dropped relation leaves an empty file until the next checkpoint.
    orphans = [name for name in present - {r[2] for r in relations} if has_data(f"{folder}/{name}")]
    files += [f"{len(orphans)} orphaned relations", f"{len(os.listdir(folder.parent))} in base/"]
    return rows, files


def has_data(path: str) -> bool:
    try:
        return os.path.getsize(path) > 0
    except FileNotFoundError:
        return False


def without_offset(name: str) -> str:
    return re.sub(r"\.\w{8}\.backup$|(?<=xlogtemp)\.\d+$", ".*", name)


def loose_files(site: Site, node: Node) -> list[str]:
    """Signal, label, history, temporary, lock and staging files, and whatever else is unusual."""
    began, wal = time.monotonic(), node.data / "pg_wal"
    names: list[str] = []

    def is_clean() -> bool:
        names[:] = [n for n in os.listdir(wal) if not (SEGMENT_NAME.fullmatch(n) or ".backup" in n)]
        cleaning = node.state == State.PRIMARY and any(TEMPORARY in name for name in names)
        return not cleaning or time.monotonic() > began + CLEANING_SECONDS

    site.wait(is_clean, "temporary files to go")
    if node.state not in (State.PRIMARY, State.STOPPED):
        names = [name for name in names if TEMPORARY not in name]  # they may be in use
    return sorted(
        [f"pg_wal/{without_offset(name)}" for name in names]
        + [f"spool/{name}" for name in os.listdir(node.spool)]
        + [name for name in os.listdir(node.data) if name != "postmaster.pid"]
    )


def new_calls(node: Node, standby: bool) -> list[str]:
    """A standby asks again and again for what is missing, so only its first try counts."""
    lines = node.calls_file.read_text().splitlines() if node.calls_file.exists() else []
    lines = list(dict.fromkeys(lines)) if standby else lines
    seen, node.calls = len(node.calls), lines
    return lines[seen:]


def note_calls(node: Node, found: Observation) -> None:
    if not (recovery := node.started_with):
        return
    calls = new_calls(node, recovery.standby)
    if recovery.source:
        # From the first segment that the archive lacks, its calls race with the stream.
        missed = [c for c in calls if SEGMENT_NAME.fullmatch(c) and f"{c} delivered" not in calls]
        calls, node.started_with = calls[: calls.index(missed[0]) + 1] if missed else calls, None
    found.facts["calls", node.name] = calls
    found.premises[node.name] = node.premise
    if recovery.command == "move":
        found.fateful.add(node.name)


def observe(site: Site) -> Observation:
    found = Observation()
    for name, node in site.nodes.items():
        found.facts["state", name] = [str(node.state)]
        found.remarks[name] = node.refusal
        if node.state == State.ABSENT:
            continue
        note_calls(node, found)
        files: list[str] = []
        if node.is_open and node.reach:
            found.facts["rows", name], files = rows_and_relation_files(node)
            ancestors = list(site.timelines.get(node.reach.timeline, {}))
            found.facts["timeline", name] = [f"{node.reach.timeline}, after {ancestors}"]
        if node.state != State.REFUSED:
            found.facts["files", name] = files + loose_files(site, node)
    found.facts["files", "the archive"] = sorted(map(without_offset, os.listdir(site.archive)))
    return found
