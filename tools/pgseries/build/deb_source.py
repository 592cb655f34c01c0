"""Debian's source packages, with the series added to the quilt patches of PostgreSQL's."""

import re
import shutil
from datetime import timedelta
from email.utils import format_datetime, parsedate_to_datetime
from pathlib import Path

from pgseries import __version__
from pgseries.build import flavors
from pgseries.series import archive, git, port, topics
from pgseries.series.release import Release
from pgseries.system import shell
from pgseries.system.ui import Failure, console

MAINTAINER = "pgseries <pgseries@example.org>"  # lintian wants a host name that could exist


def unpack(tarball: Path, folder: Path, *options: str) -> None:
    folder.mkdir(parents=True)
    shell.output(["tar", "-xf", tarball, "-o", "-C", folder, *options], timeout=shell.QUICK)


def latest_entry(debian: Path) -> tuple[str, str, str]:
    """The package, the version and the date at the top of the changelog."""
    text = (debian / "changelog").read_text()
    if not (entry := re.match(r"(?s)(\S+) \((\S+)\).*?\n -- [^\n]*>  ([^\n]+)", text)):
        raise Failure("The packaging's debian/changelog does not start with an entry.")
    return entry[1], entry[2], entry[3]


def add_entry(debian: Path, version: str, notes: list[str]) -> None:
    """The date follows from the last entry's, so that equal patches give equal sources."""
    package, _, date = latest_entry(debian)
    later = format_datetime(parsedate_to_datetime(date) + timedelta(minutes=1))
    lines = [f"{package} ({version}) unstable; urgency=medium", "", *(f"  * {n}" for n in notes)]
    lines += ["", f" -- {MAINTAINER}  {later}", "", (debian / "changelog").read_text()]
    (debian / "changelog").write_text("\n".join(lines))


def with_debians_patches(release: Release, folder: Path, without: list[str]) -> str:
    """Return their tree. Those that the release has taken in are dropped from the quilt series."""
    listing = folder / "series"
    names = re.findall(r"(?m)^[^#\s]\S*", listing.read_text())
    known = [*topics.names(), *(f"debian/{name}" for name in names)]
    if unknown := [name for name in without if name not in known]:
        raise Failure(f"Cannot leave out {unknown[0]!r}. Choose from: {', '.join(known)}.")
    tree, kept = release.tree, []
    for name in (name for name in names if f"debian/{name}" not in without):
        try:
            tree = git.tree_with([folder / name], "--unidiff-zero", base=tree)
            kept.append(name)
        except git.Conflict as conflict:
            try:
                git.tree_with([folder / name], "--reverse", base=tree)
            except git.Conflict:
                raise Failure(
                    f"Debian's patch {name} conflicts with PostgreSQL {release.version}:\n"
                    f"{conflict.causes}\n"
                    "Give --release the .dsc of Debian's package of that release. "
                    f"Or, if the patch is no longer needed, add: --without debian/{name}"
                ) from conflict
            console.print(f"PostgreSQL {release.version} already has Debian's patch {name}.")
    if kept != names:
        listing.write_text("".join(f"{name}\n" for name in kept))
    return tree


def add_patch(folder: Path, name: str, header: str, old: str, new: str) -> None:
    """Each diff is made afresh, since quilt cannot merge and dpkg-source allows it no fuzz."""
    path = folder / "pgseries" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    git.git("diff", "--no-renames", "--full-index", f"--output={path}", old, new)
    path.write_bytes(f"{header}\n---\n".encode() + path.read_bytes())
    with (folder / "series").open("a") as listing:
        listing.write(f"pgseries/{name}\n")


def add_series(release: Release, debian: Path, tree: str, without: list[str]) -> list[str]:
    """Return the topics that went in."""
    folder, onto = debian / "patches", f"PostgreSQL {release.version}"
    if not (merged := port.merge(tree, without, onto)):
        raise Failure("No patch of the series is left. For Debian's own packages, use --stock.")
    for each in merged:
        header = each.patch.read_text().partition("\n---\n")[0]
        add_patch(folder, f"{each.patch.parent.name}/{each.patch.name}", header, tree, each.tree)
        tree = each.tree
    header = f"From: {MAINTAINER}\nSubject: End version() with the hash of the source tree"
    add_patch(folder, "mark.patch", header, tree, flavors.marked(tree))
    # Debian's maintainers should get no mail about these packages.
    edit_control(debian, "^Maintainer:", f"Maintainer: {MAINTAINER}\nXSBC-Original-Maintainer:")
    return list(dict.fromkeys(each.patch.parent.name for each in merged))


def edit_control(debian: Path, pattern: str, replacement: str) -> None:
    control = debian / "control"
    control.write_text(re.sub(pattern, replacement, control.read_text(), flags=re.MULTILINE))


def stage_server(release: Release, folder: Path, without: list[str], stock: bool, on: str) -> str:
    """Put the release's tarball in a folder, with server/debian beside it. Return the version.

    `on` is the number of the release of Debian that the packages are for.
    """
    unpack(release.packaging, folder / "server")
    debian = folder / "server" / "debian"
    package, original, _ = latest_entry(debian)
    orig = f"{package}_{release.version}.orig.tar{release.tarball.suffix}"
    shutil.copyfile(release.tarball, folder / orig)
    tree = with_debians_patches(release, debian / "patches", without)
    if on == "12":  # its tzdata still has the old names of zones, whatever its version says
        edit_control(debian, r"^ tzdata-legacy .*\n", "")

    version, notes = original, []
    if not original.startswith(f"{release.version}-"):
        version = f"{release.version}-0"  # below every official package of that release
        notes.append(f"PostgreSQL {release.version}, with the packaging of {original}.")
    if not stock:
        added = add_series(release, debian, tree, without)
        # A letter sorts below the "+" and "." with which official fixes go on, as in 3+b1 or 3.1.
        version += f"pgs{on}+pgseries{__version__}"
        notes += [f"Add the topic {topic} of pgseries {__version__}." for topic in added]
        if left_out := [topic for topic in topics.names() if topic not in added]:
            console.print(f"These topics are left out: {', '.join(left_out)}.")
        if not release.is_tested:
            notes.append("The pgseries project has not tested this release.")
    if notes:
        add_entry(debian, version, notes)
    return version


def stage_common(folder: Path, on: str) -> None:
    """postgresql-common has the server's build rules. Any official build sorts above ours."""
    unpack(archive.fetch("common"), folder / "common", "--strip-components=1")
    debian = folder / "common" / "debian"
    add_entry(debian, f"{latest_entry(debian)[1]}~pgs{on}", ["Rebuild without changes."])
