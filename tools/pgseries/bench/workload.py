"""Workloads are data: a TOML file in bench/workloads, and the SQL that it names."""

import fnmatch
import re
import shlex
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_origin

from pgseries.server import cluster
from pgseries.system import paths
from pgseries.system.ui import Failure

KINDS = ("recovery", "standby", "statement", "query", "checkpoint", "latency", "throughput")
KIND_OF_KEY = {
    "cold": "recovery",
    "readers": "standby",
    "queries": "query",
    "timeout": "query",
    "unsynced": "checkpoint",
}
SETTINGS = {
    "shared_buffers": "2GB",
    "max_wal_size": "50GB",
    "checkpoint_timeout": "1h",
    "autovacuum": "off",
}


def magnitude(value: int | str, plain: int = 1) -> int:
    """A size such as 64kB in bytes, or a whole number in units of `plain`; else 0."""
    units = {"": plain, "kB": 2**10, "MB": 2**20, "GB": 2**30, "TB": 2**40}
    size = re.fullmatch(r"(\d+) *(|kB|MB|GB|TB)", str(value))
    return int(size[1]) * units[size[2]] if size else 0


@dataclass(frozen=True)
class Workload:
    """docs/benchmarks.md describes the fields."""

    path: Path
    description: str
    kind: str
    setup: list[str]
    check: str = ""
    work: list[str] = field(default_factory=list)
    statement: str = ""
    queries: dict[str, str] = field(default_factory=dict)
    timeout: float = 0
    readers: str = ""
    cold: bool = False
    unsynced: bool = False
    sweep: dict[str, list[int | str]] = field(default_factory=dict)
    limit: float = 0
    limit_base: str = ""
    target: float = 0.97
    full_scale: float = 1
    flavors: list[str] = field(default_factory=lambda: ["classic", "stock", "patched"])
    scaled: dict[str, int] = field(default_factory=dict)
    fixed: dict[str, int | str] = field(default_factory=dict)
    settings: dict[str, int | str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def swept(self) -> str:
        """The name of the setting or variable that is swept, if any."""
        return next(iter(self.sweep), "")

    def at(self, value: int | str) -> "Workload":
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
        (query,) = (text.format_map(variables) for text in self.queries.values())
        return (self.statement or "{query}").format_map({**variables, "query": query})

    @property
    def pool_bytes(self) -> int:
        """The largest shared_buffers that any run has."""
        values = self.sweep.get("shared_buffers") or [self.all_settings["shared_buffers"]]
        return max(magnitude(value, plain=8192) for value in values)

    @property
    def all_settings(self) -> dict[str, int | str]:
        return {**SETTINGS, **self.settings}

    def variables(self, scale: float) -> dict[str, int | str]:
        return {**{k: max(1, round(n * scale)) for k, n in self.scaled.items()}, **self.fixed}

    def commands(self, lines: list[str], scale: float) -> list[list[str]]:
        """Expand command lines; psql also gets each variable as one of its own."""
        variables = self.variables(scale)
        psql = [*cluster.PSQL, *(f"--set={name}={value}" for name, value in variables.items())]
        commands = [shlex.split(line.format_map(variables)) for line in lines]
        return [[*psql, *args] if name == "psql" else [name, *args] for name, *args in commands]


def validate(workload: Workload) -> None:
    if workload.kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}")
    needed = {"statement": ["statement", "check"], "query": ["queries"]}
    for key in needed.get(workload.kind, ["check"]):
        if not getattr(workload, key):
            raise ValueError(f"{key} is missing")
    for key, kind in KIND_OF_KEY.items():
        if getattr(workload, key) and workload.kind != kind:
            raise ValueError(f"{key} is only for the kind {kind}")
    if workload.kind == "query" and (workload.check or workload.work):
        raise ValueError("the kind query takes no check and no work")
    if workload.readers and not workload.readers.startswith("pgbench "):
        raise ValueError("readers must be a pgbench command line")
    if not all(isinstance(query, str) for query in workload.queries.values()):
        raise ValueError("each of the queries must be a string")
    if workload.queries and "{query}" not in (workload.statement or "{query}"):
        raise ValueError("statement must contain {query}")
    for name, values in workload.sweep.items():
        if len(workload.sweep) > 1 or not isinstance(values, list) or len(values) < 2:
            raise ValueError("sweep must have one name, with a list of two or more values")
        if len(set(map(str, values))) < len(values):
            raise ValueError("the values of sweep must be different")
        if name in workload.scaled and not all(isinstance(value, int) for value in values):
            raise ValueError(f"{name} is scaled, so its values in sweep must be whole numbers")
    if (workload.limit or workload.limit_base) and not workload.sweep:
        raise ValueError("limit and limit_base need a sweep")
    if workload.limit_base not in ("", *workload.flavors):
        raise ValueError("limit_base must be one of the flavors")
    for series in workload.series().values():
        for case in series:
            case.commands([*case.setup, *case.work, case.readers or "pgbench"], 1)
            if case.queries:
                case.query(1)


def read(path: Path) -> Workload:
    try:
        values: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig"))
        for spec in fields(Workload):
            wanted: Any = (int, float) if spec.type is float else get_origin(spec.type) or spec.type
            if spec.name in values and not isinstance(values[spec.name], wanted):
                raise ValueError(f"{spec.name} has the wrong type")
        workload = Workload(path, **values)
        validate(workload)
    except KeyError as error:
        raise Failure(f"{path} uses the variable {error}, but does not define it.") from error
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise Failure(f"{path} is not a valid workload: {error}") from error
    return workload


def select(names: list[str]) -> list[Workload]:
    known = {path.stem: path for path in sorted(paths.WORKLOADS.glob("*.toml"))}
    patterns = ["*" if name == "all" else name for name in names]
    names = [name for pattern in patterns for name in fnmatch.filter(known, pattern) or [pattern]]
    if unknown := [name for name in names if name not in known]:
        raise Failure(f"Unknown workload {unknown[0]!r}. Choose from: {', '.join(known)}, all.")
    return [read(known[name]) for name in dict.fromkeys(names)]
