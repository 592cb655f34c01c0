"""What the user asked of bench. Each field is the command-line option of that name."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from pgseries.system.shell import LONG
from pgseries.system.ui import Failure


@dataclass(frozen=True)
class Group:
    @classmethod
    def pick(cls, values: dict[str, Any]) -> Self:
        return cls(**{field.name: values[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class Script(Group):
    """How the user's pgbench script is run."""

    setup: Path | None
    measure: str
    clients: int
    seconds: int | None  # none for the default of that measure
    event: Any = "crash"
    rate: int | None = None
    define: tuple[str, ...] = ()
    protocol: str = "simple"


@dataclass(frozen=True)
class Backup(Group):
    """The user's own backup or crashed directory."""

    path: Path
    archive: Path | None = None
    restore_command: str | None = None
    allow_network: bool = False
    tablespace: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()
    conf: Path | None = None
    overrides: tuple[str, ...] = ()
    database: str | None = None

    @property
    def tablespace_folders(self) -> dict[str, Path]:
        folders = {}
        for text in self.tablespace:
            oid, _, folder = text.partition("=")
            if not oid.isdigit() or not folder:
                raise Failure(f"--tablespace takes OID=FOLDER, not {text!r}.")
            folders[oid] = Path(folder).expanduser().resolve()
        return folders


@dataclass(frozen=True)
class Sides(Group):
    """What is compared."""

    flavors: tuple[str, ...]
    stock: Path | None
    patched: Path | None
    conf: Path | None

    @property
    def named(self) -> dict[str, Path]:
        """The user's own installs."""
        return {side: at for side, at in (("stock", self.stock), ("patched", self.patched)) if at}


@dataclass(frozen=True)
class Storage(Group):
    """Where the clusters and the results go."""

    directory: Path | None
    throttle: bool
    read_ahead: int
    output: Path | None


@dataclass(frozen=True)
class Rounds(Group):
    """How much is run."""

    scale: float | None  # none for each workload's published size
    pairs: int
    max_pairs: int = 0
    interleave: bool = False
    perf: bool = False
    deadline: float = LONG
    client_pairs: int = 0
    client_seconds: int | None = None  # none for a minute, or less at a scale below 1
