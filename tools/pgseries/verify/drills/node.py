"""One server of a drill: its data directory, its processes, and what we know of its past."""

import os
import re
import signal
import struct
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from pgseries.server import cluster
from pgseries.server.session import Session
from pgseries.system import shell
from pgseries.verify.drills import template


class State(StrEnum):
    ABSENT = "absent"
    STOPPED = "stopped"
    CRASHED = "crashed"
    REFUSED = "refuses to run"
    CLOSED = "in recovery, and closed"
    STANDBY = "in recovery, and open"
    PAUSED = "paused"
    PRIMARY = "primary"


class Position(NamedTuple):
    timeline: int
    lsn: int


def lsn_of(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


@dataclass(frozen=True)
class Recovery:
    """Where a server in recovery gets its WAL, and how far it is to go."""

    standby: bool
    timeline: int | None = None  # None is the latest
    command: str = ""  # a kind that restore.sh knows
    source: str = ""  # the server to stream from
    target: Mapping[str, str] = field(default_factory=dict)
    mark: int = 0  # how many writes precede the target


@dataclass
class Node:
    name: str
    data: Path
    sockets: Path
    spool: Path  # for the restore command's locks and staging files
    patience: Callable[[], float]
    turn: int = 0  # which build runs it, or ran it last
    state: State = State.ABSENT
    settings: dict[str, str] = field(default_factory=dict)  # for the next start
    running: dict[str, str] = field(default_factory=dict)
    recovery: Recovery | None = None
    reach: Position | None = None  # how far it has written or replayed, if that is known
    # After an unclean end in recovery, how much is on disk is up to the server.
    vague: bool = False
    unclean: bool = False  # it crashed as a primary, and has not opened since
    unsummarized: bool = False  # it has been rewound, or in recovery, where no WAL is summarized
    refusal: str = ""
    filled: bool = True  # its current WAL segment may hold a write already
    idle: bool = True  # it has taken no write since its last checkpoint
    started_with: Recovery | None = None
    premise: str = ""  # on which its calls of the restore command depend
    calls: list[str] = field(default_factory=list)  # since its start
    server: cluster.Server | None = None
    sessions: dict[str, Session] = field(default_factory=dict)
    stack: ExitStack = field(default_factory=ExitStack)

    @property
    def is_open(self) -> bool:
        return self.state in (State.STANDBY, State.PAUSED, State.PRIMARY)

    @property
    def calls_file(self) -> Path:
        return self.spool.with_suffix(".calls")

    def log(self) -> str:
        return self.data.with_suffix(".log").read_text(errors="replace")

    def session(self, purpose: str = "main", **startup: str) -> Session:
        if purpose not in self.sessions:
            startup = startup or {"database": template.DATABASE}
            self.sessions[purpose] = Session(self.sockets, self.patience, **startup)
        return self.sessions[purpose]

    def sql(self, statement: str) -> list[list[str]]:
        return self.session().rows(statement)

    def position(self) -> Position:
        """The end of the WAL that it could send to a standby."""
        if self.state == State.PRIMARY:
            name, lsn = self.sql("SELECT pg_walfile_name(l), l FROM pg_current_wal_flush_lsn() l")[
                0
            ]
            return Position(int(name[:8], 16), lsn_of(lsn))
        row = self.session("walsender", replication="true").rows("IDENTIFY_SYSTEM")[0]
        return Position(int(row[1]), lsn_of(row[2]))

    def last_checkpoint(self) -> tuple[int, int, int]:
        """Its location, its redo point and its timeline, by the control file."""
        return struct.unpack_from("=QQI", (self.data / "global/pg_control").read_bytes(), 32)

    def starting_point(self) -> str:
        """The segments with which a recovery would begin."""
        *places, timeline = self.last_checkpoint()
        if (label := self.data / "backup_label").exists():
            text = label.read_text()
            places = [lsn_of(each) for each in re.findall(r"LOCATION: (\S+)", text)]
            timeline = int(re.findall(r"\(file (\w{8})", text)[0], 16)
        return f"{timeline}: {[place // template.SEGMENT for place in places]}"

    def launch(self, bin_dir: Path, settings: Mapping[str, object]) -> None:
        # In the file, where the server that pg_rewind runs finds them too.
        lines = [f"{name} = '{value}'\n" for name, value in settings.items()]
        (self.data / "postgresql.conf").write_text("".join(lines))
        self.calls_file.unlink(missing_ok=True)
        self.running, self.calls, self.refusal, self.idle = dict(self.settings), [], "", True
        log = self.data.with_suffix(".log")
        start = cluster.start(bin_dir, self.data, {}, log, self.patience(), socket_dir=self.sockets)
        self.server, self.state = self.stack.enter_context(start), State.CLOSED

    def disconnect(self) -> None:
        while self.sessions:
            self.sessions.popitem()[1].close()

    def end(self, state: State) -> None:
        """If it still runs, this is an immediate shutdown."""
        self.stack.close()
        self.disconnect()
        self.server, self.state = None, state

    def signal_child(self, pid: str, number: signal.Signals) -> None:
        """The process may be gone by now, and its number another's."""
        if self.server and cluster.is_child(int(pid), self.server.process.pid):
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)

    def stop(self) -> None:
        if not self.server:
            return
        senders = []
        if self.state == State.CLOSED:
            self.vague = True
        elif self.state != State.PRIMARY:
            # After this, the shutdown sets the minimum recovery point to the very end.
            self.sql("CHECKPOINT")
            senders = self.sql("SELECT pid FROM pg_stat_replication")
        self.disconnect()
        self.server.process.send_signal(signal.SIGINT)
        for (pid,) in senders:  # stock would wait for ever for a standby that is ahead of it
            self.signal_child(pid, signal.SIGTERM)
        self.server.shut_down()
        self.end(State.STOPPED)

    def crash(self, kill: bool = True) -> None:
        assert self.server
        self.vague = self.state != State.PRIMARY
        self.unclean = not self.vague
        if kill:
            segment = (self.data / "postmaster.pid").read_text().splitlines()[6].split()[1]
            self.server.crash()
            # Only a next start would free this shared memory, and there may be none.
            shell.succeeds(["ipcrm", "--shmem-id", segment], unprivileged=True)
        self.end(State.CRASHED)
