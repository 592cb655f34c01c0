"""Finding and verifying the release tarball."""

import hashlib
import json
import re
import shutil
import tempfile
import tomllib
import urllib.request
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError

from pgseries.system import paths, shell, user_files
from pgseries.system.ui import Failure, step

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


@dataclass(frozen=True)
class Pin:
    """The series' base: a tarball by its sha256, or a commit of the repository at the URL."""

    version: str
    url: str
    sha256: str = ""
    debian_package: str = ""
    commit: str = ""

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


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_sum(path: Path, wanted: str, origin: object, authority: str, what: str) -> None:
    if (found := sha256(path)) != wanted:
        raise Failure(
            f"Wrong checksum: {origin} has sha256 {found}, "
            f"but {authority} expects {wanted} for {what}."
        )


def verify(path: Path, pin: Pin, origin: object) -> None:
    require_sum(path, pin.sha256, origin, paths.PIN.name, f"PostgreSQL {pin.version}")


def private_apt(folder: Path, *keys: str) -> list[str]:
    """Options that give apt folders of our own, so that it needs no root and changes nothing."""
    options = []
    for key in ("State::Lists", "Cache", *keys):
        (folder / key / "partial").mkdir(parents=True)
        options += ["-o", f"Dir::{key}={folder / key}"]
    return options


def listed_mirrors(*options: str) -> list[str]:
    """Debian's main archive, which has sid. Its security archive differs in the label."""
    query = ["apt-get", *options, "indextargets", "--format", "$(ORIGIN)|$(LABEL)|$(REPO_URI)"]
    targets = shell.output(query, timeout=shell.QUICK)
    return list(dict.fromkeys(re.findall(r"(?m)^Debian\|Debian\|(.+)$", targets)))


def debian_mirrors() -> list[str]:
    """The mirrors of Debian among the system's apt sources."""
    if not (shutil.which("apt-get") and KEYRING.exists()):
        return []
    if mirrors := listed_mirrors():
        return mirrors
    # Apt learns a source's origin from its lists, and container images come without them.
    with tempfile.TemporaryDirectory(dir=paths.build_dir("cache")) as folder:
        options = private_apt(Path(folder))
        try:
            shell.logged("Reading apt's sources", "fetch", ["apt-get", *options, "update"])
        except Failure:
            if not listed_mirrors(*options):  # another vendor's broken source does not matter
                raise
        return listed_mirrors(*options)


def from_debian(pin: Pin, mirror: str, folder: Path) -> Path:
    sources = folder / "sources.list"
    sources.write_text(f"deb-src [signed-by={KEYRING}] {mirror} sid main\n")
    options = [*private_apt(folder, "Etc::SourceParts"), "-o", f"Dir::Etc::SourceList={sources}"]
    options += ["-o", "Acquire::Check-Valid-Until=false"]  # an old mirror will do: we pin the hash

    shell.logged("Reading Debian's list of sources", "fetch", ["apt-get", *options, "update"])
    listing = shell.output(["apt-cache", *options, "showsrc", pin.debian_package])
    offered = re.findall(r"^Version: (.+)$", listing, re.MULTILINE)
    matching = [version for version in offered if version.startswith(f"{pin.version}-")]
    if not matching:
        raise Failure(
            f"Debian offers {', '.join(offered) or 'no version'} of {pin.debian_package}, not "
            f"{pin.version}. To move the series to it, see 'Another release' in docs/hacking.md."
        )
    fetch = ["apt-get", *options, "source", "--download-only", "--tar-only"]
    package = f"{pin.debian_package}={matching[0]}"
    shell.logged(f"Downloading {package}", "fetch", [*fetch, package], cwd=folder)
    return folder / f"{pin.debian_package}_{pin.version}.orig.tar.bz2"


def from_site(pin: Pin, folder: Path) -> Path:
    path = folder / "download"
    try:
        with (
            step(f"Downloading {pin.url}") as update,
            urllib.request.urlopen(pin.url, timeout=60) as response,
            path.open("wb") as file,
        ):
            size = int(response.headers.get("Content-Length", 0))
            while chunk := response.read(2**18):
                file.write(chunk)
                update(f"{file.tell() // 2**20} of {size // 2**20} MB")
            if file.tell() < size:
                raise Failure(f"The download was cut off after {file.tell()} of {size} bytes.")
    except (URLError, HTTPException, ConnectionError, TimeoutError, ValueError) as error:
        raise Failure(f"Could not download {pin.url}: {error}") from error
    return path


def origins(pin: Pin, cached: Path, problems: list[str]) -> Iterator[Path | str]:
    """Where the tarball may be. Apt is asked only if the cache has no good copy."""
    if cached.exists():
        yield cached
    try:
        yield from debian_mirrors() if pin.debian_package else []
    except Failure as error:
        problems.append(str(error))
    yield pin.url


def fetch(pin: Pin, named: Path | None = None) -> Path:
    """Return a verified tarball: the named one, the cached one, Debian's or the site's."""
    if named:
        try:
            verify(named, pin, named)
        except Failure as error:
            raise Failure(f"{error}\nName a good copy, or leave out --tarball.") from error
        return named

    cached = paths.build_dir("cache") / f"postgresql-{pin.version}.tar.bz2"
    problems: list[str] = []
    for origin in origins(pin, cached, problems):
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            try:
                if origin == cached:
                    path = cached
                elif origin == pin.url:
                    path = from_site(pin, Path(folder))
                else:
                    path = from_debian(pin, str(origin), Path(folder))
                verify(path, pin, origin)
                return path.replace(cached)
            except Failure as error:
                problems.append(str(error))
    advice = "Try again, or get the file yourself and run: ./pgseries apply --tarball FILE"
    raise Failure("\n".join([f"Could not get {cached.name}.", *problems, advice]))
