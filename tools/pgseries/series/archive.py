"""The files of Debian's archive that upstream.toml pins, such as the packaging."""

import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

from pgseries.series import source
from pgseries.system import paths, shell, user_files
from pgseries.system.ui import Failure


@dataclass(frozen=True)
class File:
    path: str  # on a mirror
    sha256: str
    url: str  # where it stays after the mirrors have dropped it


def pinned(name: str) -> File:
    try:
        return File(**tomllib.loads(user_files.read(paths.PIN))["debian"][name])
    except (KeyError, TypeError, ValueError) as error:
        raise Failure(
            f"{paths.PIN} needs a table [debian.{name}] with path, sha256 and url."
        ) from error


def fetch(name: str) -> Path:
    """Return a verified copy: the cached one, a mirror's, or that at the URL."""
    file = pinned(name)
    cached = paths.build_dir("cache") / Path(file.path).name
    if cached.exists() and source.sha256(cached) == file.sha256:
        return cached
    problems = []
    for url in [*(f"{m.rstrip('/')}/{file.path}" for m in source.debian_mirrors()), file.url]:
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            path = Path(folder) / cached.name
            # Apt knows this machine's proxies and the logins for its mirrors.
            download = ["/usr/lib/apt/apt-helper", "-o", "APT::Sandbox::User=root", "download-file"]
            try:
                shell.logged(f"Downloading {url}", "fetch", [*download, url, path])
                source.require_sum(path, file.sha256, url, paths.PIN.name, cached.name)
                return path.replace(cached)
            except Failure as error:
                problems.append(str(error))
    advice = f"Try again, or get the file yourself and put it in {cached.parent}."
    raise Failure("\n".join([f"Could not get {cached.name}.", *problems, advice]))
