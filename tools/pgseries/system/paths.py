"""Where things are."""

import os
import re
import tempfile
from functools import cache
from pathlib import Path

from pgseries.system import account, write_guard
from pgseries.system.ui import Failure, console

# What pip installs carries its own data, and works in a folder below the current one.
PACKAGED = Path(__file__).parents[1] / "data"
IS_INSTALLED = PACKAGED.exists()
if IS_INSTALLED:
    DATA, ROOT = PACKAGED, Path("pgseries-work").resolve()
else:
    DATA = ROOT = Path(os.environ.get("PGSERIES_ROOT") or Path(__file__).parents[3]).resolve()

PIN = DATA / "upstream.toml"
PATCHES = DATA / "patches"
BASELINES = DATA / "bench" / "baselines"
WORKLOADS = DATA / "bench" / "workloads"
POSTGRES = ROOT / "postgres"
FUZZER = ROOT / "tests" / "fuzz_pagecompact.c"
DIST = ROOT / "dist"


def claim_root() -> None:
    """Make the installed tool's folder, or recognize it as ours."""
    mark = ROOT / ".pgseries"
    if IS_INSTALLED and not mark.exists():
        write_guard.require_no_cluster(ROOT)
        if ROOT.exists() and any(ROOT.iterdir()):
            raise Failure(f"{ROOT} holds other files. Run the command in another folder.")
        ROOT.mkdir(exist_ok=True)
        mark.touch()


@cache
def build_root() -> Path:
    """The real location of build/.

    PostgreSQL's tests cannot cope with spaces in a path, and the unprivileged account must
    be able to reach its files. If the checkout fails either need, build/ is a link.
    """
    claim_root()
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
