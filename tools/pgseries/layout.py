"""Where things are."""

import os
import re
import tempfile
from functools import cache
from pathlib import Path

from pgseries import account
from pgseries.ui import console

ROOT = Path(os.environ.get("PGSERIES_ROOT") or Path(__file__).parents[2]).resolve()
PIN = ROOT / "upstream.toml"
PATCHES = ROOT / "patches"
POSTGRES = ROOT / "postgres"
BASELINES = ROOT / "bench" / "baselines"
WORKLOADS = ROOT / "bench" / "workloads"


@cache
def build_root() -> Path:
    """The real location of build/.

    PostgreSQL's tests cannot cope with spaces in a path, and the unprivileged account must
    be able to reach its files. If the checkout fails either need, build/ is a link.
    """
    link = ROOT / "build"
    if link.is_symlink() and not link.exists():
        link.unlink()
    if not link.exists():
        if re.fullmatch(r"[\w/.+-]+", str(ROOT), re.ASCII) and account.can_enter(ROOT):
            link.mkdir()
        else:
            target = Path(tempfile.mkdtemp(prefix="pgseries-", dir="/var/tmp"))
            target.chmod(0o755)
            link.symlink_to(target)
            console.print(f"Servers cannot run from {ROOT}, so build/ is a link to {target}.")
    return link.resolve()


def build_dir(*parts: str) -> Path:
    path = build_root().joinpath(*parts)
    path.mkdir(parents=True, exist_ok=True)
    return path
