"""Finding and verifying the release tarball."""

import json
import re
import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path

from pgseries.series import download
from pgseries.system import paths, user_files
from pgseries.system.ui import Failure


@dataclass(frozen=True)
class Pin:
    """The series' base: a tarball by its sha256, or a commit of the repository at the URL."""

    version: str
    url: str
    sha256: str = ""
    debian_package: str = ""
    commit: str = ""
    snapshot_url: str = ""

    def __post_init__(self) -> None:
        if bool(self.sha256) == bool(self.commit):
            raise ValueError("it needs either sha256 or commit")

    def __str__(self) -> str:
        return f"PostgreSQL {self.version}" + (f" at {self.commit[:12]}" if self.commit else "")

    @property
    def tag(self) -> str:
        return f"release-{(self.sha256 or self.commit)[:12]}"


def read_pin() -> Pin:
    try:
        values = tomllib.loads(user_files.read(paths.PIN))
        values.pop("debian", None)  # archive.py reads those tables
        return Pin(**values)
    except (ValueError, TypeError) as error:
        raise Failure(f"{paths.PIN} is not valid: {error}") from error


def write_pin(pin: Pin) -> None:
    lines = [f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in asdict(pin).items() if v]
    tables = re.findall(r"(?ms)^\n?(?:#[^\n]*\n)*\[debian\b.*", user_files.read(paths.PIN))
    draft = paths.PIN.with_suffix(".new")
    draft.write_text("".join(["# What the series applies to.\n", *lines, *tables]))
    draft.replace(paths.PIN)


def fetch(pin: Pin, named: Path | None = None) -> Path:
    """Return a verified tarball: the named one, the cached one, Debian's or the site's."""
    if named:
        try:
            download.require_sum(named, pin.sha256, named, paths.PIN.name, str(pin))
        except Failure as error:
            raise Failure(f"{error}\nName a good copy, or leave out --tarball.") from error
        return named
    package = pin.debian_package
    path = f"pool/main/p/{package}/{package}_{pin.version}.orig.tar.bz2" if package else ""
    return download.fetch(
        download.File(path, pin.sha256, pin.url, pin.snapshot_url),
        f"postgresql-{pin.version}.tar.bz2",
        "run: ./pgseries apply --tarball FILE",
    )
