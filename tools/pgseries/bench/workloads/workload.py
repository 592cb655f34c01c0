"""A workload: what to load, what to do, and what to compare."""

import dataclasses
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from pgseries.bench.options import Backup
from pgseries.bench.workloads.template import expand
from pgseries.server import cluster

Value = str | int | float | bool
Event = Literal["", "crash", "kill", "move", "restart", "failover", "rejoin"]
EVENTS = get_args(Event)[1:]

SETTINGS = {
    "shared_buffers": "2GB",
    "max_wal_size": "50GB",
    "checkpoint_timeout": "1h",
    "autovacuum": "off",
}
# PostgreSQL's default, so that a checkpoint after the opening runs at its real pace.
OUTAGE_SETTINGS = {"checkpoint_timeout": "5min"}


def magnitude(value: Value, plain: int = 1) -> int:
    """A size such as 64kB in bytes, or a whole number in units of `plain`; else 0."""
    units = {"": plain, "kB": 2**10, "MB": 2**20, "GB": 2**30, "TB": 2**40}
    size = re.fullmatch(r"(\d+) *(|kB|MB|GB|TB)", str(value))
    return int(size[1]) * units[size[2]] if size else 0


class Definition(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys of a workload's file, which docs/workloads.md describes."""

    description: str
    kind: str
    setup: list[str]
    check: str = ""
    work: list[str] = field(default_factory=list)
    statement: str = ""
    queries: dict[str, str] = field(default_factory=dict)
    timeout: Annotated[float, Meta(ge=0)] = 0
    readers: str = ""
    clients: str = ""
    event: Event = ""
    stop: Literal["", "idle", "clean"] = ""
    fsync_delay: Annotated[float, Meta(ge=0, le=10)] = 0
    fetch_delay: Annotated[float, Meta(ge=0, le=3600)] = 0
    overlap_limit: Annotated[float, Meta(ge=0)] = 0
    old_wal: Annotated[int, Meta(ge=0)] = 0
    recycled_wal: Annotated[int, Meta(ge=0)] = 0
    cold: bool = False
    unsynced: bool = False
    sweep: dict[str, list[Value]] = field(default_factory=dict)
    limit: float = 0
    limit_base: str = ""
    target: float = 0.97
    throttled: bool = False
    full_scale: float = 1
    flavors: Annotated[list[str], Meta(min_length=1)] = field(
        default_factory=lambda: ["classic", "stock", "patched"]
    )
    scaled: dict[str, int | float] = field(default_factory=dict)
    fixed: dict[str, Value] = field(default_factory=dict)
    settings: dict[str, Value] = field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Staged:
    """The private copy of a user's backup, and what its runs need to know."""

    master: Path
    archive: Path
    settings: dict[str, str]  # which are not recorded, as they may hold a password
    env: dict[str, str]  # the server's
    login: dict[str, str] = dataclasses.field(default_factory=dict)
    end: str = ""  # the last record that is replayed
    pages: dict[str, Any] = dataclasses.field(default_factory=dict)  # how each side's compare


class Workload(Definition, frozen=True, kw_only=True):
    path: Path  # absolute; its scripts lie beside it
    one_wal: bool = False  # its work differs each time, so all sides must replay one run of it
    durable_work: bool = False  # its work runs with fsync on
    whole_cycle: bool = False  # its work has no duration, and runs until a checkpoint would be due
    backup: Backup | None = None
    staged: Staged | None = None

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def is_outage(self) -> bool:
        """Whether the time that the server is closed counts."""
        return self.kind in ("service", "outage", "goal", "restore", "backup")

    @property
    def has_later_clients(self) -> bool:
        """Whether its clients have runs of their own, after the timed ones."""
        return self.kind == "outage" and bool(self.clients)

    @property
    def swept(self) -> str:
        """The name of the setting or variable that is swept, if any."""
        return next(iter(self.sweep), "")

    def at(self, value: Value) -> "Workload":
        """The workload at one value of its sweep."""
        change: dict[str, Any] = {self.swept: value}
        if self.swept in self.scaled:
            return replace(self, scaled=self.scaled | change)
        if self.swept in self.fixed:
            return replace(self, fixed=self.fixed | change)
        return replace(self, settings=self.settings | change)

    def series(self) -> dict[str, list["Workload"]]:
        """What is timed: by name, each query or else the workload, at each swept value."""
        parts = {f"{self.name}.{n}": replace(self, queries={n: q}) for n, q in self.queries.items()}
        return {
            name: [part.at(value) for value in self.sweep.get(self.swept, [])] or [part]
            for name, part in (parts or {self.name: self}).items()
        }

    def query(self, scale: float) -> str:
        """The SQL of a member of a series, which has one query."""
        variables = self.variables(scale)
        (query,) = (expand(text, variables) for text in self.queries.values())
        return expand(self.statement or "{query}", {**variables, "query": query})

    @property
    def pool_bytes(self) -> int:
        """The largest shared_buffers that any run has."""
        values = self.sweep.get("shared_buffers") or [self.all_settings["shared_buffers"]]
        return max(magnitude(value, plain=8192) for value in values)

    @property
    def load_settings(self) -> dict[str, Value]:
        """Of the server that makes the data directory."""
        held_off = {"checkpoint_timeout": "1d", "max_wal_size": "1TB"} if self.one_wal else {}
        return {**({} if self.backup else SETTINGS), **self.settings, **held_off}

    @property
    def all_settings(self) -> dict[str, Value]:
        """Of the servers that are timed."""
        if self.backup:
            return {"shared_buffers": "128MB", **self.settings}  # PostgreSQL's default
        return {**SETTINGS, **(OUTAGE_SETTINGS if self.is_outage else {}), **self.settings}

    def variables(self, scale: float) -> dict[str, Value]:
        return {**{k: max(1, round(n * scale)) for k, n in self.scaled.items()}, **self.fixed}

    def commands(self, lines: list[str], scale: float) -> list[list[str]]:
        """Expand command lines; psql also gets each variable as one of its own."""
        variables = self.variables(scale)
        psql = [*cluster.PSQL, *(f"--set={name}={value}" for name, value in variables.items())]
        commands = [shlex.split(expand(line, variables)) for line in lines]
        return [[*psql, *args] if name == "psql" else [name, *args] for name, *args in commands]
