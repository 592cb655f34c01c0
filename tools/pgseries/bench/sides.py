"""The sides of a comparison: choosing them, and finding out what each one is."""

import fnmatch
import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path

from pgseries.build import flavors
from pgseries.server import cluster
from pgseries.system import account
from pgseries.system.ui import Failure

# Sides that are stock with other settings, and need no build of their own.
VARIANTS = {
    "noflush": {"checkpoint_flush_after": "0"},
    "nocheckpoint": {"checkpoint_timeout": "1d", "max_wal_size": "1TB"},
}
NAMES = [*flavors.FLAVORS, *VARIANTS]
MARK = "patched by pgseries"  # in version() of what this tool builds as patched


@dataclass(frozen=True)
class Side(flavors.Install):
    sha256: str = ""  # of the server's program
    version: str = ""  # what version() returns, in an install that the user named


def select(patterns: list[str]) -> list[str]:
    partial = list(flavors.partial_flavors())
    names = [name for each in patterns for name in fnmatch.filter(partial, each) or [each]]
    if unknown := [name for name in names if name not in (*NAMES, *partial)]:
        raise Failure(
            f"Unknown flavor {unknown[0]!r}. Choose from: {', '.join([*NAMES, *partial])}."
        )
    return list(dict.fromkeys(names))


def flavor_of(side: str) -> str:
    return "stock" if side in VARIANTS else side


def require_install(bin_dir: Path) -> None:
    for program in ("postgres", "initdb", "psql", "pgbench"):
        if not (bin_dir / program).is_file():
            raise Failure(f"{bin_dir} has no {program}. Name what pg_config --bindir prints.")
    if not account.can_enter(bin_dir):
        raise Failure(f"Under root, servers run as {account.NAME}, who cannot enter {bin_dir}.")


def named(bin_dir: Path) -> flavors.Install:
    return flavors.Install(bin_dir, origin=f"{bin_dir}, {cluster.version(bin_dir)}")


def identify(install: flavors.Install, directory: Path) -> Side:
    version = ""
    if install.origin:
        with cluster.empty_server(install.bin, directory) as server:
            version = server.sql("SELECT version()")
    digest = hashlib.sha256((install.bin / "postgres").read_bytes()).hexdigest()
    return Side(**asdict(install), sha256=digest, version=version)


def doubts(sides: dict[str, Side]) -> list[str]:
    """Reasons to think that a side is not what its name says."""
    stock, patched = sides.get("stock"), sides.get("patched")
    found = []
    if stock and patched and stock.sha256 == patched.sha256:
        found.append("stock and patched are the same program, so any difference is noise.")
    if stock and MARK in stock.version:
        found.append(f'--stock {stock.bin} is not stock: its version() says "{MARK}".')
    if patched and patched.version and MARK not in patched.version:
        found.append(
            f'--patched {patched.bin} may be stock: its version() does not say "{MARK}". '
            "If you applied the patches yourself, as with git am, that is to be expected."
        )
    return found
