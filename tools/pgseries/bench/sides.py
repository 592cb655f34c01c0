"""The sides of a comparison: choosing them, and finding out what each one is."""

import fnmatch
import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from pgseries.build import flavors
from pgseries.server import cluster
from pgseries.system import account, shell
from pgseries.system.ui import Failure

TUNED = {"recovery_init_sync_method": "syncfs", "recovery_prefetch": "off"}
# Sides that are stock with other settings, and need no build of their own.
VARIANTS = {
    "autoprewarm": {
        "shared_preload_libraries": "pg_prewarm",
        "pg_prewarm.autoprewarm_interval": "5s",  # so that a short run has a list
    },
    "noflush": {"checkpoint_flush_after": "0"},
    "nocheckpoint": {"checkpoint_timeout": "1d", "max_wal_size": "1TB"},
    "tuned": TUNED,
    "tuned-huge": TUNED | {"huge_pages": "on"},
}
NAMES = [*flavors.FLAVORS, *VARIANTS]
MARK = "pgseries"  # in version() of a build with the topic version, or by this tool


@dataclass(frozen=True)
class Side(flavors.Install):
    sha256: str = ""  # of the server's program
    version: str = ""  # what version() returns, in an install that the user named


def select(patterns: list[str]) -> list[str]:
    partial = list(flavors.partial_flavors())
    names = [name for each in patterns for name in fnmatch.filter(partial, each) or [each]]
    if unknown := [base for base in map(base_of, names) if base not in (*NAMES, *partial)]:
        raise Failure(
            f"Unknown flavor {unknown[0]!r}. Choose from: {', '.join([*NAMES, *partial])}."
        )
    for name in names:
        settings_of(name)
    return list(dict.fromkeys(names))


def base_of(side: str) -> str:
    """A side such as patched+work_mem=1GB+jit=off without its settings."""
    return side.partition("+")[0]


def flavor_of(side: str) -> str:
    return "stock" if base_of(side) in VARIANTS else base_of(side)


def settings_of(side: str) -> dict[str, str]:
    base, *additions = side.split("+")
    settings = dict(VARIANTS.get(base, {}))
    for addition in additions:
        if not (setting := re.fullmatch(r"([\w.]+)=(.+)", addition)):
            raise Failure(f"In the side {side}, expected name=value after +, not {addition!r}.")
        if cluster.is_reserved(setting[1], setting[2]):
            raise Failure(f"In the side {side}, {addition} is not for a scratch cluster.")
        settings[setting[1].lower()] = setting[2]
    return settings


def require_settings(side: str, bin_dir: Path, others: Mapping[str, object], folder: Path) -> None:
    """A server takes any name with a dot, so a misspelt one would measure nothing."""
    settings = settings_of(side)
    try:
        with cluster.empty_server(bin_dir, folder, {**others, **settings}) as server:
            known = server.sql("SELECT lower(name) FROM pg_settings").split()
    except Failure as error:
        raise shell.failure(f"Starting the side {side}", str(error)) from error
    if unknown := sorted(settings.keys() - known):
        raise Failure(f"In the side {side}, {bin_dir}/postgres has no setting {unknown[0]}.")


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
            "If you built it yourself without the topic version, that is to be expected."
        )
    return found
