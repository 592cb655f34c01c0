"""Debian's mirrors, as this machine's apt knows them."""

import re
import shutil
import tempfile
from pathlib import Path
from urllib.parse import unquote

from pgseries.system import paths, shell
from pgseries.system.ui import Failure

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def private_apt(folder: Path, *keys: str) -> list[str]:
    """Options that give apt folders of our own, so that it needs no root and changes nothing."""
    options = []
    for key in ("State::Lists", "Cache", *keys):
        (folder / key / "partial").mkdir(parents=True)
        options += ["-o", f"Dir::{key}={folder / key}"]
    return options


def behind(source: str) -> list[str]:
    """A source can name a file that lists mirrors, as on Debian's cloud images."""
    if not source.startswith(prefix := "mirror+file:"):
        return [source]
    listing = Path(unquote(source.removeprefix(prefix)))
    return re.findall(r"(?m)^\s*([^#\s]\S*)", listing.read_text())


def listed_mirrors(*options: str) -> list[str]:
    """Debian's main archive, which has sid. Its security archive differs in the label."""
    query = ["apt-get", *options, "indextargets", "--format", "$(ORIGIN)|$(LABEL)|$(REPO_URI)"]
    targets = shell.output(query, timeout=shell.QUICK)
    sources = re.findall(r"(?m)^Debian\|Debian\|(.+)$", targets)
    return list(dict.fromkeys(mirror for source in sources for mirror in behind(source)))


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


def get(url: str, path: Path) -> None:
    """Only apt knows the proxies, logins and kinds of address that its mirrors need."""
    helper = ["/usr/lib/apt/apt-helper", "-o", "APT::Sandbox::User=root", "download-file"]
    shell.logged(f"Downloading {url}", "fetch", [*helper, url, path])
