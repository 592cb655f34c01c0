"""Storage with a slower fsync, simulated by a library that the server preloads."""

import os
from functools import cache
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import packages, paths, shell
from pgseries.system.ui import Failure

PACKAGES = {name: packages.BUILD[name] for name in ("gcc", "libc6-dev")}


@cache
def library(seconds: float) -> Path:
    """It lies in build/, because LD_PRELOAD cannot name a path with a space."""
    delay = round(seconds * 1e9)
    path = paths.build_dir("slow-fsync") / f"{delay}ns.so"
    draft = path.with_suffix(f".{os.getpid()}")
    source = Path(__file__).with_suffix(".c")
    shell.output(["cc", "-O2", "-shared", "-fPIC", f"-DDELAY_NS={delay}LL", "-o", draft, source])
    draft.chmod(0o755)
    return draft.replace(path)


def environment(seconds: float) -> dict[str, str]:
    return {"LD_PRELOAD": str(library(seconds))} if seconds else {}


def require_loaded(seconds: float, server: cluster.Server) -> None:
    """The loader goes on without a library that it cannot use."""
    maps = [
        "grep",
        "--fixed-strings",
        "--quiet",
        "/slow-fsync/",
        f"/proc/{server.process.pid}/maps",
    ]
    if seconds and not shell.succeeds(maps, unprivileged=True):
        raise Failure(
            f"{server.bin_dir}/postgres did not load {library(seconds)}, so its fsync was not "
            f"delayed. Is it linked statically, or that folder mounted noexec? Log: {server.log}"
        )
