"""Workloads are data: a TOML file in bench/workloads, and the SQL that it names."""

import fnmatch
import shlex
import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

from pgseries import cluster, layout
from pgseries.ui import Failure

KINDS = ("recovery", "statement", "checkpoint", "latency", "throughput")
SETTINGS = {
    "shared_buffers": "2GB",
    "max_wal_size": "50GB",
    "checkpoint_timeout": "1h",
    "autovacuum": "off",
}


@dataclass(frozen=True)
class Workload:
    """docs/benchmarks.md describes the fields."""

    path: Path
    description: str
    kind: str
    setup: list[str]
    check: str
    work: list[str] = field(default_factory=list)
    statement: str = ""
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


def read(path: Path) -> Workload:
    try:
        values: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig"))
        for spec in fields(Workload):
            wanted: Any = (int, float) if spec.type is float else get_origin(spec.type) or spec.type
            if spec.name in values and not isinstance(values[spec.name], wanted):
                raise ValueError(f"{spec.name} has the wrong type")
        workload = Workload(path, **values)
        if workload.kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}")
        if workload.kind == "statement" and not workload.statement:
            raise ValueError("statement is missing")
        workload.commands(workload.setup + workload.work, 1)
    except KeyError as error:
        raise Failure(f"{path} uses the variable {error}, but does not define it.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise Failure(f"{path} is not a valid workload: {error}") from error
    return workload


def select(names: list[str]) -> list[Workload]:
    known = {path.stem: path for path in sorted(layout.WORKLOADS.glob("*.toml"))}
    patterns = ["*" if name == "all" else name for name in names]
    names = [name for pattern in patterns for name in fnmatch.filter(known, pattern) or [pattern]]
    if unknown := [name for name in names if name not in known]:
        raise Failure(f"Unknown workload {unknown[0]!r}. Choose from: {', '.join(known)}, all.")
    return [read(known[name]) for name in dict.fromkeys(names)]
