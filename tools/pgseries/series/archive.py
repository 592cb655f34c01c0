"""The files of Debian's archive that upstream.toml pins, such as the packaging."""

import tomllib
from pathlib import Path

from pgseries.series import download
from pgseries.system import paths, user_files
from pgseries.system.ui import Failure


def pinned(name: str) -> download.File:
    try:
        return download.File(**tomllib.loads(user_files.read(paths.PIN))["debian"][name])
    except (KeyError, TypeError, ValueError) as error:
        raise Failure(
            f"{paths.PIN} needs a table [debian.{name}] with path, sha256 and url."
        ) from error


def fetch(name: str) -> Path:
    file = pinned(name)
    return download.fetch(file, Path(file.path).name, f"put it in {paths.build_dir('cache')}.")
