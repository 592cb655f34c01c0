"""The unprivileged account that builds and runs servers when we are root."""

import os
import pwd
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

IS_ROOT = os.geteuid() == 0
NAME = "nobody"


def switch() -> dict[str, Any]:
    """Arguments for subprocess that start the child under the account."""
    if not IS_ROOT:
        return {}
    user = pwd.getpwnam(NAME)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def can_enter(folder: Path) -> bool:
    probe = subprocess.run(["test", "-x", folder], check=False, timeout=300, **switch())
    return probe.returncode == 0


def give(path: Path) -> Path:
    """Hand over a folder, which is created if need be."""
    path.mkdir(parents=True, exist_ok=True)
    if IS_ROOT:
        user = pwd.getpwnam(NAME)
        os.chown(path, user.pw_uid, user.pw_gid)
    return path


@cache
def environment() -> dict[str, str]:
    """An environment free of the user's PG* variables and of programs out of reach."""
    path = [d for d in os.get_exec_path() if not IS_ROOT or can_enter(Path(d))]
    compiler = {k: os.environ[k] for k in ("CC", "PKG_CONFIG_PATH") if k in os.environ}
    return {"PATH": os.pathsep.join(path), "LC_ALL": "C.UTF-8", **compiler}
