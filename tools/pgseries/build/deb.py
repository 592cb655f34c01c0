"""Debian packages: built by Debian's own rules in a root of their own, and indexed for apt."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from pgseries.build import deb_source, flavors, root
from pgseries.series import download, git, patchset, release, source
from pgseries.system import paths, shell
from pgseries.system.ui import Failure, console

SUMS = "SHA256SUMS"
INSTALLER = Path(__file__).with_name("install.sh")

# These run in the root. /in has the sources, and /out takes the results.
PREPARE = """
apt-get update
apt-get -y dist-upgrade
apt-get -y install apt-utils ccache fakeroot
cp -r /in/. /build
cd /build/common
apt-get -y build-dep .
dpkg-buildpackage --no-sign
apt-get -y --allow-downgrades install ../postgresql-common-dev_*.deb
apt-get -y build-dep /build/server
# The rules take the newest LLVM that is installed. With an older one than an extension's, our
# JIT package would conflict with that extension.
llvm=$(apt-cache pkgnames llvm- | sed -n 's/^llvm-\\([0-9]*\\)-dev$/\\1/p' | sort -n | tail -n 1)
apt-get -y install "llvm-$llvm-dev" "clang-$llvm"
update-ccache-symlinks
apt-get clean
"""
# The manual's package is left out: Debian's serves, since nothing asks for its version.
BUILD = """
cd /build
tar -xf ./*.orig.tar.* -o --strip-components=1 -C server
echo "--jobs=$JOBS" >.proverc
chown -R nobody: .
chown nobody: /ccache
cd server
export HOME=/build PATH="/usr/lib/ccache:$PATH" CCACHE_DIR=/ccache
# The rules call clang by its full path.
export MAKEFLAGS="CLANG=$(ls -v /usr/lib/ccache/clang-[0-9]* | tail -n 1)"
exec setpriv --reuid=nobody --regid=nogroup --clear-groups \
    dpkg-buildpackage --no-sign --build=source,any --jobs-force="$JOBS"
"""
# Of postgresql-common, only what the server needs and this release of Debian lacks. Its
# metapackages would bring a new major version to whoever has them installed.
INDEX = """
cd /build
needed=$(dpkg-deb --field postgresql-[0-9][0-9]_*.deb Depends | grep -o 'postgresql-common ([^)]*)')
if ! apt-get --simulate satisfy "$needed" >/dev/null 2>&1; then
    cp postgresql-common_*.deb postgresql-client-common_*.deb postgresql-common-dev_*.deb \
        postgresql-common_*.dsc postgresql-common_*.tar.* /out
fi
cp $(sed -n '/^Files:/,/^[^ ]/ s/^ .* //p' postgresql-[0-9]*.changes) /out
cp ./*.orig.tar.* /out
cd /out
apt-ftparchive packages . >Packages
apt-ftparchive sources . >Sources
apt-ftparchive -o "APT::FTPArchive::Release::Origin=$ORIGIN" release . >/build/Release
cp /build/Release .
"""


@dataclass(frozen=True)
class Order:
    release: Path | None = None
    without: tuple[str, ...] = ()
    stock: bool = False
    tests: bool = True


@dataclass(frozen=True)
class Packages:
    folder: Path
    version: str
    warning: str


def fingerprint(folder: Path) -> str:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    sums = [(str(path.relative_to(folder)), download.sha256(path)) for path in files]
    scripts = PREPARE, BUILD, INDEX, INSTALLER.read_text()
    return hashlib.sha256(repr((sums, scripts)).encode()).hexdigest()


def prepared_root(shared: dict[str, Path]) -> root.Root:
    """The root is kept between builds, unless a command was stopped while it changed it."""
    with flavors.locked("deb-root") as work:
        system, stamp, wanted = root.Root(work / "root"), work / "ready", root.debian_release()[0]
        if not (stamp.exists() and stamp.read_text() == wanted):
            system.create()
        stamp.unlink(missing_ok=True)
        prepare = system.command(PREPARE, shared, network=True)
        shell.logged("Installing what the build needs in the root", "prepare-deb", prepare)
        stamp.write_text(wanted)
    return system


def compile_packages(sources: Path, work: Path, version: str, order: Order) -> None:
    """Fill work/out. A failed build stays in work/build, with the logs of its tests."""
    shared = {"/in": sources, "/ccache": paths.build_dir("ccache-deb")}
    for name in ("build", "out"):
        root.remove(work / name)
        shared[f"/{name}"] = paths.build_dir("work", work.name, name)
    system = prepared_root(shared)
    variables = {
        "JOBS": str(len(os.sched_getaffinity(0))),
        "DEB_BUILD_OPTIONS": "" if order.tests else "nocheck",
        "PG_TEST_TIMEOUT_DEFAULT": "1800",  # seconds, as is the next; they only end a hang
        "PGCTLTIMEOUT": "1800",
    }
    title = f"Building {'and testing ' if order.tests else ''}{version}"
    command = system.command(BUILD, shared, network=False, **variables)
    output = shell.logged(title, f"building-{work.name}", command)
    if order.tests:
        if not (suites := len(re.findall(r"# All \d+ tests passed|Result: PASS", output))):
            raise Failure("The packaging's rules ran no test.")
        console.print(f"Debian's tests: {suites} suites passed.")
    index = system.command(INDEX, shared, ORIGIN="stock" if order.stock else "pgseries")
    shell.logged("Indexing the packages", f"index-{work.name}", index)
    if not order.stock:
        shutil.copyfile(INSTALLER, shared["/out"] / INSTALLER.name)
    sums = [f"{download.sha256(path)}  {path.name}\n" for path in sorted(shared["/out"].iterdir())]
    (shared["/out"] / SUMS).write_text("".join(sums))
    root.remove(shared["/build"])


def build(order: Order) -> Packages:
    """Build in build/work/, unless the packages there are of the same sources."""
    on = root.debian_release()[1]
    patchset.ensure()
    patchset.require_exported()
    base, warning = release.find(order.release), ""
    if not (base.is_tested or order.stock):
        warning = (
            f"The project has not tested the series on this release, PostgreSQL {base.version}. "
            f"It is made for {source.read_pin()}, as pinned in upstream.toml."
        )
        console.print(warning)
    with flavors.locked("deb-stock" if order.stock else "deb") as work, git.scratch() as scratch:
        sources = scratch / "sources"
        version = deb_source.stage_server(base, sources, list(order.without), order.stock, on)
        deb_source.stage_common(sources, on)
        stamp, key = work / "built", fingerprint(sources)
        wanted = f"{key} tested" if order.tests else key
        if stamp.exists() and stamp.read_text().startswith(wanted) and (work / "out").exists():
            console.print(f"The packages of {version} are up to date.")
        else:
            root.require()
            stamp.unlink(missing_ok=True)
            compile_packages(sources, work, version, order)
            stamp.write_text(wanted)
    return Packages(work / "out", version, warning)


def publish(packages: Path, target: Path) -> None:
    """Replace an earlier build, and leave all other files alone."""
    target.mkdir(parents=True, exist_ok=True)
    if (target / SUMS).exists():
        for name in re.findall(r"(?m)^\w+  ([^/\n]+)$", (target / SUMS).read_text()):
            (target / name).unlink(missing_ok=True)
    for path in packages.iterdir():
        shutil.copyfile(path, target / path.name)


def write(order: Order) -> None:
    built, target = build(order), paths.DIST / "stock" if order.stock else paths.DIST
    publish(built.folder, target)
    for path in sorted(built.folder.iterdir()):
        console.print(target / path.name)
    console.print(f"The version is {built.version}. docs/install.md has the steps to install it.")
    if not order.tests:
        console.print("Debian's tests were skipped.")
    if built.warning:
        console.print(built.warning)
