"""Getting a file that upstream.toml pins by its sha256."""

import hashlib
import tempfile
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError

from pgseries.series import mirrors
from pgseries.system import paths
from pgseries.system.ui import Failure, step


@dataclass(frozen=True)
class File:
    path: str  # on a mirror of Debian; empty if it is on none
    sha256: str
    url: str  # where it stays after the mirrors have dropped it
    spare_url: str = ""


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_sum(path: Path, wanted: str, origin: object, authority: str, what: str) -> None:
    if (found := sha256(path)) != wanted:
        raise Failure(
            f"Wrong checksum: {origin} has sha256 {found}, "
            f"but {authority} expects {wanted} for {what}."
        )


def from_site(url: str, path: Path) -> None:
    try:
        with (
            step(f"Downloading {url}") as update,
            urllib.request.urlopen(url, timeout=60) as response,
            path.open("wb") as file,
        ):
            size = int(response.headers.get("Content-Length", 0))
            while chunk := response.read(2**18):
                file.write(chunk)
                update(f"{file.tell() // 2**20} of {size // 2**20} MB")
            if file.tell() < size:
                raise Failure(f"The download was cut off after {file.tell()} of {size} bytes.")
    except (URLError, HTTPException, ConnectionError, TimeoutError, ValueError) as error:
        raise Failure(f"Could not download {url}: {error}") from error


def fetch(file: File, name: str, advice: str) -> Path:
    """Return a verified copy in the cache: the one that is there, a mirror's, or the URL's."""
    cached = paths.build_dir("cache") / name
    if cached.exists() and sha256(cached) == file.sha256:
        return cached
    problems, urls = [], []
    try:
        if file.path:
            urls = [f"{mirror.rstrip('/')}/{file.path}" for mirror in mirrors.debian_mirrors()]
    except Failure as error:
        problems.append(str(error))
    for url in filter(None, [*urls, file.url, file.spare_url]):
        get = mirrors.get if url in urls else from_site
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            try:
                get(url, path := Path(folder) / name)
                require_sum(path, file.sha256, url, paths.PIN.name, name)
                return path.replace(cached)
            except Failure as error:
                problems.append(str(error))
    advice = f"Try again, or get the file yourself and {advice}"
    raise Failure("\n".join([f"Could not get {name}.", *problems, advice]))
