"""The servers, the archive and the backups of one play."""

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pgseries.system import account, deadline, shell
from pgseries.verify.drills.node import Node, Position, State, lsn_of
from pgseries.verify.drills.steps import NODES, SETTINGS

# Nothing may happen because time has passed, and no step may depend on when WAL is removed.
FIXED = {
    "autovacuum": "off",
    "checkpoint_timeout": "1d",
    "wal_retrieve_retry_interval": "1d",  # settle.py says when to try again
    "wal_sender_timeout": 0,
    "wal_receiver_timeout": 0,
    "wal_keep_size": "1GB",
    "lock_timeout": "1s",
    "shared_buffers": "6MB",
    "dynamic_shared_memory_type": "mmap",  # which a kill does not leak
    "io_workers": 1,
    "max_logical_replication_workers": 0,
    "max_wal_senders": 6,
    "wal_init_zero": "off",
    "jit": "off",
    "archive_mode": "on",
    "summarize_wal": "on",
}
MINIMAL = {"archive_mode": "off", "summarize_wal": "off", "max_wal_senders": 0}
# A server's turn moves on before each start, so these begin with stock, patched and patched.
FIRST_TURNS = (1, 0, 0)


@dataclass(frozen=True)
class Backup:
    chain: list[Path]  # a full backup, and the incremental ones up to this one
    node: Node
    settings: dict[str, str]
    timeline: int
    marks: int  # how many writes preceded it


@dataclass
class Site:
    folder: Path
    sockets: Path
    builds: Sequence[Path]  # which take turns
    deadline: float = 0  # of the current step, by the monotonic clock
    nodes: dict[str, Node] = field(default_factory=dict)
    backups: list[Backup] = field(default_factory=list)
    marks: list[dict[str, str]] = field(default_factory=list)  # each write, as recovery targets
    # For each timeline, where its ancestors end.
    timelines: dict[int, dict[int, int]] = field(default_factory=lambda: {1: {}})
    # The values with which any server has run, as "name=value".
    used: set[str] = field(default_factory=set)
    recovered: bool = False  # a recovery has ended, so the builds' WAL may differ in its details
    free: str = ""  # why stock itself may go either way from here on

    def __post_init__(self) -> None:
        account.give(self.archive)
        for name, turn in zip(NODES, FIRST_TURNS, strict=True):
            sockets = account.give(self.sockets / name)
            spool = account.give(self.folder / f"{name}-spool")
            self.nodes[name] = Node(name, self.folder / name, sockets, spool, self.left, turn)

    @property
    def archive(self) -> Path:
        return self.folder / "archive"

    def left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.001)

    def wait(self, test: Callable[[], bool], what: str) -> None:
        deadline.until(test, what, self.left(), every=0.05)

    def build(self, node: Node) -> Path:
        return self.builds[node.turn % len(self.builds)]

    def run(self, *command: str | Path) -> str:
        return shell.output(command, timeout=self.left(), unprivileged=True)

    def renew(self, name: str) -> Node:
        """Give up a server, and return one without data in its place."""
        old = self.nodes[name]
        old.end(State.ABSENT)
        shutil.rmtree(old.data, ignore_errors=True)
        self.nodes[name] = Node(name, old.data, old.sockets, old.spool, self.left, old.turn)
        return self.nodes[name]

    def close(self) -> None:
        for node in self.nodes.values():
            node.end(State.ABSENT)

    def configuration(self, node: Node) -> dict[str, object]:
        chosen = {name: values[0] for name, values in SETTINGS.items()} | node.settings
        conf: dict[str, object] = {**FIXED, **chosen, "cluster_name": node.name}
        # The server runs these in its data directory.
        conf["archive_command"] = "test -e ../archive/%f || exec cp %p ../archive/%f"
        ends = chosen["recovery_end_command"] == "on"
        conf["recovery_end_command"] = f"echo end >>../{node.calls_file.name}" if ends else ""
        if chosen["wal_level"] == "minimal":
            conf |= {"wal_level": "replica"} if node.recovery else MINIMAL
        if recovery := node.recovery:
            # Now and then, a promotion of stock 18.6 would wait for ever for the summarizer.
            conf["summarize_wal"] = "off"
            conf |= {"recovery_target_timeline": recovery.timeline or "latest", **recovery.target}
            if self.recovered and (recovery.target or self.may_pause_at_limit(chosen)):
                # How far it would read past that point depends on details of the WAL.
                conf["recovery_prefetch"] = "off"
            if recovery.command:
                arguments = f"{recovery.command} ../archive ../{node.spool.name} %f %p"
                conf["pgseries.early_streaming"] = "off"  # which would rightly skip some calls
                conf["restore_command"] = f"set -- {arguments}; . ../../restore.sh"
            if recovery.source:
                conf["primary_conninfo"] = f"host={self.sockets / recovery.source} user=postgres"
        self.used |= {f"{name}={conf[name]}" for name in SETTINGS}
        return conf

    def may_pause_at_limit(self, chosen: Mapping[str, str]) -> bool:
        """Whether any server has run with a higher limit than these settings have."""
        limits = [each.split("=") for each in self.used if each.startswith("max_")]
        return any(int(value) > int(chosen[name]) for name, value in limits)

    def note_timeline(self, node: Node, timeline: int) -> None:
        """A server has ended its recovery on a new timeline."""
        if timeline in self.timelines:
            self.free = "two servers have chosen the same timeline"
        text = (node.data / f"pg_wal/{timeline:08X}.history").read_text()
        lines = [line.split() for line in text.splitlines() if line.strip()]
        self.timelines[timeline] = {int(words[0]): lsn_of(words[1]) for words in lines}

    def may_stray(self, node: Node) -> bool:
        """Whether it could be sent along a timeline that lacks some of what it has done."""
        if not node.recovery:
            return False
        if not (reach := node.reach):
            return len(self.timelines) > 1
        pinned = node.recovery.timeline
        candidates = [pinned] if pinned else [t for t in self.timelines if t > reach.timeline]
        return not all(self.includes(timeline, reach) for timeline in candidates)

    def includes(self, timeline: int, position: Position) -> bool:
        end = self.timelines.get(timeline, {}).get(position.timeline, 0)
        return timeline == position.timeline or end >= position.lsn
