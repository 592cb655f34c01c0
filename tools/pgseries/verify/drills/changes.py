"""The steps that change rows and tables. Each leaves a mark, to which a restore can go."""

from pgseries.server.session import SqlError
from pgseries.verify.drills import template
from pgseries.verify.drills.node import Node, State
from pgseries.verify.drills.settle import FLUSH, settle
from pgseries.verify.drills.site import Site
from pgseries.verify.drills.steps import Step

UPDATE = "UPDATE accounts SET mark = {mark} WHERE id % 16 = {mark} % 16"
STATEMENTS = {
    "update": [UPDATE, "INSERT INTO scratch VALUES ({mark})"],
    "insert": [
        "INSERT INTO accounts SELECT {mark} * 1000 + g, {mark} FROM generate_series(1, 60) g"
    ],
    "delete": ["DELETE FROM accounts WHERE id > 150 OR id % 16 = {mark} % 16"],
    # One record that goes on in the next segment, and ends far from either end of that.
    "bulk": [
        f"SELECT pg_logical_emit_message(true, '', repeat('x', {template.SEGMENT * 9 // 8}))",
        "INSERT INTO tools.pages SELECT '' FROM generate_series(1, 200)",
        UPDATE,
    ],
    "create": ["CREATE TABLE t{mark} AS SELECT g AS mark FROM generate_series({mark}, 400) g"],
    "drop": ["DROP TABLE {table}"],
    "truncate": ["TRUNCATE {table}; INSERT INTO {table} VALUES ({mark})"],
    "index": ["CREATE INDEX ON {table} (mark)"],
    "rewrite": ["VACUUM FULL accounts"],
    "vacuum": ["DELETE FROM {table}", "VACUUM {table}, accounts"],
}
BALLAST = "INSERT INTO tools.records SELECT generate_series(1, 5000)"
NEWEST_TABLE = "SELECT max(relname::text) FROM pg_class WHERE relname ~ '^t[0-9]+$'"


def switch(node: Node) -> None:
    node.sql("SELECT pg_switch_wal()")
    node.sql(FLUSH)


def statements(node: Node, kind: str, mark: int) -> list[str]:
    """`open`, `prepare` and `database` each undo or finish what the same step did before."""
    session = node.session()
    if kind == "open":
        if other := node.sessions.pop("open", None):
            other.rows("COMMIT")
            other.close()
        else:
            work = f"INSERT INTO pending VALUES ({mark}); CREATE TABLE o{mark} AS SELECT 1 AS mark"
            node.session("open").rows(f"BEGIN; {work}")
        return []
    if kind == "prepare":
        if session.rows("SELECT FROM pg_prepared_xacts"):
            return ["COMMIT PREPARED 'drill'"]
        return [f"BEGIN; INSERT INTO pending VALUES ({mark}); PREPARE TRANSACTION 'drill'"]
    if kind == "database":
        if session.rows("SELECT FROM pg_database WHERE datname = 'copy'"):
            return ["DROP DATABASE copy"]
        busy = "open" in node.sessions or session.rows("SELECT FROM pg_prepared_xacts")
        return [] if busy else ["CREATE DATABASE copy STRATEGY file_copy"]
    chosen, table = STATEMENTS[kind], ""
    if "{table}" in chosen[0] and not (table := session.value(NEWEST_TABLE)):
        chosen, table = STATEMENTS["create"] + chosen, f"t{mark}"
    return [each.format(mark=mark, table=table) for each in chosen]


def change(site: Site, node: Node, step: Step) -> str | None:
    if node.state != State.PRIMARY:
        return None
    # A segment takes one change at most, so it never fills up at a point that depends on the build.
    if node.filled:
        switch(node)
    mark, outcome = len(site.marks) + 1, "done"
    xid = node.session().value(f"{BALLAST}; INSERT INTO ledger VALUES ({mark}) RETURNING xmin")
    try:
        for statement in statements(node, step["rows" if step.verb == "write" else "do"], mark):
            node.sql(statement)
    except SqlError as error:
        outcome = f"failed: {error}"
    minimal = node.running.get("wal_level") == "minimal"
    point = "pg_current_wal_lsn()" if minimal else f"pg_create_restore_point('{mark}')"
    lsn, now = node.sql(f"SELECT {point} - 1, clock_timestamp()")[0]
    site.marks.append({"name": str(mark), "xid": xid, "lsn": lsn, "time": now})
    node.idle, node.filled = False, step["switch"] == "no"
    if not node.filled:
        switch(node)
    settle(site, node)
    return outcome
