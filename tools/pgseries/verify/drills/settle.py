"""Waiting until the servers have done all that they will do without another step.

A standby that is out of WAL logs so, and sleeps for a day. A signal makes it try its sources once
more. Thus nothing runs between the steps, and no two servers race for a file in the archive.
"""

import re
import signal

from pgseries.server import cluster
from pgseries.server.session import Lost
from pgseries.verify import crash_opening
from pgseries.verify.drills.node import Node, Position, State, lsn_of
from pgseries.verify.drills.site import Site

# Flushes the WAL. It also keeps the end of the WAL off a segment's start, where a switch does
# nothing, so that segments have the same numbers on all builds.
FLUSH = "SELECT pg_logical_emit_message(false, 'drill', '', true)"
OUT_OF_WAL = re.compile(rf"\[(\d+)\] LOG:  {crash_opening.OUT_OF_WAL}")
AHEAD_OF_SOURCE = re.compile(r"\[(\d+)\] LOG:  walreceiver requested start point")
REPLAY = """
SELECT pg_get_wal_replay_pause_state(), pg_last_wal_replay_lsn(),
    (SELECT wait_event FROM pg_stat_get_activity(NULL) WHERE backend_type = 'startup'),
    status, received_tli, greatest(flushed_lsn, pg_last_wal_replay_lsn())
FROM pg_stat_get_wal_receiver() WHERE pg_is_in_recovery()
"""
# What the postmaster's other children say when it ends.
BYSTANDERS = re.compile("terminating|the database system|could not (connect|receive|send)|highest")


def note_refusal(node: Node) -> None:
    log = node.log()
    reasons = [
        r for r in re.findall(r"(?:FATAL|PANIC|TRAP): +(.*)", log) if not BYSTANDERS.match(r)
    ]
    node.refusal = reasons[-1] if reasons else log.strip().rpartition("\n")[2]
    if node.recovery and "redo starts" in log:
        node.vague, node.reach = True, None
    node.end(State.REFUSED)


def settle_primary(site: Site, node: Node) -> None:
    node.state, node.vague = State.PRIMARY, False
    node.sql(FLUSH)
    node.reach = node.position()
    if node.recovery:
        node.recovery, node.filled, site.recovered = None, True, True
        site.note_timeline(node, node.reach.timeline)
    if node.running.get("wal_level") != "minimal":
        status = node.data / "pg_wal/archive_status"
        site.wait(lambda: not any(status.glob("*.ready")), f"the archiver of {node.name}")


def has_received_all(node: Node, source: Node | None, received: Position) -> bool:
    if not (source and source.is_open):
        return False
    end = source.position()
    senders = f"""SELECT FROM pg_stat_replication
        WHERE application_name = '{node.name}' AND state = 'streaming'"""
    return received.timeline == end.timeline and received >= end and bool(source.sql(senders))


def is_at_rest(site: Site, node: Node, has_tried: bool) -> bool:
    """For a server in recovery that is open. `has_tried` says that its sources had nothing."""
    assert node.recovery
    if not (rows := node.sql(REPLAY)):
        return False
    pause, replayed, waits_for, receiver, timeline, lsn = rows[0]
    source = site.nodes.get(node.recovery.source)
    node.state = State.PAUSED if pause == "paused" else State.STANDBY
    if pause != "not paused":
        # It goes on receiving, until its source ends or changes its timeline.
        received = Position(int(timeline or 0), lsn_of(lsn))
        rests = pause == "paused" and (
            receiver in ("", "waiting") or has_received_all(node, source, received)
        )
    elif waits_for == "RecoveryWalStream":
        rests = has_received_all(node, source, node.position()._replace(lsn=lsn_of(replayed)))
    else:
        rests = has_tried and waits_for == "RecoveryRetrieveRetryInterval"
    if rests:
        node.reach, node.vague = node.position()._replace(lsn=lsn_of(replayed)), False
    return rests


def settle(site: Site, node: Node, leaving: bool = False) -> None:
    """Wait until a server is a primary, rests in recovery (unless it is `leaving`), or is gone."""
    if not (server := node.server):
        return
    woken = -1
    # A stream can break at any time, so the first try may have begun before this step.
    tries = len(OUT_OF_WAL.findall(node.log())) + (
        2 if node.recovery and node.recovery.source else 1
    )

    def has_settled() -> bool:
        nonlocal woken
        if server.process.poll() is not None:
            note_refusal(node)
            return True
        log = node.log()
        try:
            if cluster.READY in log:
                settle_primary(site, node)
                return True
            if leaving or not node.recovery:
                return False
            for receiver in AHEAD_OF_SOURCE.findall(log)[-1:]:  # as wal_receiver_timeout would
                node.signal_child(receiver, signal.SIGTERM)
            startup = OUT_OF_WAL.findall(log)
            if startup and woken < len(startup) < tries:
                woken = len(startup)
                node.signal_child(startup[-1], signal.SIGHUP)
            elif crash_opening.OPEN in log:
                return is_at_rest(site, node, len(startup) >= tries)
            elif len(startup) >= tries and crash_opening.CONSISTENT not in log:
                node.reach = None
                return True
        except Lost:
            node.disconnect()
        return False

    site.wait(has_settled, f"{node.name} to come to rest")


def settle_standbys(site: Site) -> None:
    """Each after its source, and again if one has ended its recovery."""

    def depth(node: Node) -> int:
        chain = [node.name]
        while (r := site.nodes[chain[-1]].recovery) and r.source and r.source not in chain:
            chain.append(r.source)
        return len(chain)

    standbys = sorted((n for n in site.nodes.values() if n.server and n.recovery), key=depth)
    for node in standbys:
        settle(site, node)
    if any(not (node.server and node.recovery) for node in standbys):
        settle_standbys(site)
