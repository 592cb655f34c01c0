"""Tarballs of the patched source and of its binaries."""

import platform
import re
import shutil
from pathlib import Path

from pgseries.build import features, flavors
from pgseries.series import download, git, patchset, source
from pgseries.server import cluster
from pgseries.system import packages, paths, shell
from pgseries.system.ui import console, step

# The programs and shared libraries of an install.
LINKED = ("bin/*", "lib/**/*.so", "lib/*.so.*", "lib/**/test/regress/*", "lib/**/test/isolation/*")


def marked_series() -> str:
    return flavors.marked(git.git("rev-parse", "HEAD^{tree}"))


def pack_source(name: str, target: Path) -> None:
    """Git takes the order, times and owners from the commit, and the commit is always the same."""
    letters = paths.PATCHES.glob("*/README.md")
    extras = [paths.DATA / "README.patch", *letters, *paths.PATCHES.glob("*/*.patch")]
    files = {str(path.relative_to(paths.DATA)): path.read_bytes() for path in extras}
    tree = git.tree_plus(marked_series(), files)
    commit = git.git("commit-tree", "-m", name, tree)
    git.git("-c", "tar.umask=022", "archive", f"--prefix={name}/", "-o", target, commit)


def make_relocatable(prefix: Path) -> None:
    """PostgreSQL finds its own files, but the loader and pkg-config have absolute paths."""
    for path in (path for pattern in LINKED for path in prefix.glob(pattern)):
        if not path.is_symlink():
            up = "../" * len(path.parent.relative_to(prefix).parts)
            shell.output(["patchelf", "--set-rpath", f"$ORIGIN/{up}lib", path])
    for path in prefix.glob("lib/pkgconfig/*.pc"):
        path.write_text(re.sub(r"(?m)^prefix=.*", "prefix=${pcfiledir}/../..", path.read_text()))
    # Whoever builds an extension need not have ccache.
    for path in prefix.glob("lib/**/Makefile.global"):
        path.write_text(re.sub(r"= *\S*ccache ", "= ", path.read_text()))


def pack_binaries(name: str, target: Path) -> None:
    """A build of its own, since `patched` keeps the options of `stock`, to be compared with it."""
    packages.require(packages.BUILD | packages.DIST)
    lacks, home = features.lacking(), "tarball"
    console.print(features.describe(lacks))
    with flavors.locked(home), cluster.scratch_dir(paths.build_dir("scratch")) as folder:
        flavors.configure(home, marked_series(), f"{flavors.OPTIMIZED} {features.options(lacks)}")
        install = ["meson", "install", "--no-rebuild", "--quiet", f"--destdir={folder}"]
        flavors.step("Building the binaries", home, ["ninja", "all"], install)
        root = (folder / paths.build_root().relative_to("/") / home).rename(folder / name)
        (root / "FEATURES").write_text(features.describe(lacks) + "\n")
        make_relocatable(root)
        for notice in (paths.POSTGRES / "COPYRIGHT", paths.DATA / "README.patch"):
            (root / notice.name).write_bytes(notice.read_bytes())
        owners = ["--owner=0", "--group=0", "--numeric-owner"]
        with step(f"Packing {target.name}"):
            shell.output(["tar", "-czf", target, "--sort=name", *owners, "-C", folder, name])


def write(source_only: bool) -> list[Path]:
    patchset.ensure()
    patchset.require_exported()
    name = f"postgresql-{source.read_pin().version}-pgseries"
    packers = {name: pack_source}
    if not source_only:
        packers[f"{name}-linux-{platform.machine()}"] = pack_binaries
    paths.DIST.mkdir(exist_ok=True)
    written = []
    for stem, pack in packers.items():
        target = paths.DIST / f"{stem}.tar.gz"
        with git.scratch() as folder:
            pack(stem, folder / target.name)
            shutil.move(folder / target.name, target)
        checksum = target.with_name(f"{target.name}.sha256")
        checksum.write_text(f"{download.sha256(target)}  {target.name}\n")
        written += [target, checksum]
    return written
