"""What packages are made from: a release's tarball and Debian's packaging, pinned or the user's."""

import re
from dataclasses import dataclass
from pathlib import Path

from pgseries.series import archive, download, git, patchset, rebase, source
from pgseries.system import user_files
from pgseries.system.ui import Failure

COMPRESSIONS = (".bz2", ".gz", ".xz")  # those that dpkg-source takes


@dataclass(frozen=True)
class Release:
    version: str
    tarball: Path
    tree: str
    packaging: Path  # the tarball of debian/
    is_tested: bool  # it is the one that the series is made for


def files_of(dsc: Path) -> tuple[Path, Path]:
    """The release's tarball and the packaging, which lie beside the file that lists them."""
    listed = re.findall(r"(?m)^ ([0-9a-f]{64}) \d+ ([^/\s]+)$", user_files.read(dsc))

    def find(kind: str) -> Path:
        for sha256, name in listed:
            if Path(name).stem.endswith(f".{kind}.tar"):
                if not (path := dsc.with_name(name)).is_file():
                    raise Failure(f"{dsc} lists {name}, which is not in its folder. Put it there.")
                download.require_sum(path, sha256, path, dsc.name, name)
                return path
        raise Failure(f"{dsc} is not a source package of PostgreSQL: it lists no .{kind}.tar file.")

    return find("orig"), find("debian")


def find(named: Path | None) -> Release:
    """The pinned release, or that of a tarball or a .dsc. A tarball gets the pinned packaging."""
    pin, packaging = source.read_pin(), None
    if named is None:
        if pin.commit:
            raise Failure("upstream.toml names a commit. Give a release's tarball with --release.")
        tarball = source.fetch(pin)
    elif named.suffix == ".dsc":
        tarball, packaging = files_of(named)
    elif named.suffix in COMPRESSIONS:
        tarball = named
    else:
        raise Failure(f"{named} is neither a .dsc nor a .tar.bz2, .tar.gz or .tar.xz.")

    if is_tested := download.sha256(tarball) == pin.sha256:
        version, tree = pin.version, git.git("rev-parse", f"{git.UPSTREAM}^{{tree}}")
    else:
        tree = patchset.tree_of_tarball(tarball)
        version, major = rebase.version_of(tree, tarball), re.split(r"\D", pin.version)[0]
        if not re.fullmatch(rf"{major}\.\d+", version):
            raise Failure(
                f"{named} is PostgreSQL {version}, not a minor release of {major}. To move the "
                "series to it, see 'Another release' in docs/hacking.md."
            )
    return Release(version, tarball, tree, packaging or archive.fetch("packaging"), is_tested)
