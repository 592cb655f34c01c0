"""What `dist --deb` does before and after the build. The build is the part `packages` of check."""

import hashlib
import os
import pty
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest

from pgseries import __version__
from pgseries.build import deb, features
from pgseries.system import shell
from pgseries.system.ui import Failure
from pgseries.verify import switch
from test_rebase import release, saved

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-source"), reason="needs dpkg-dev")

# On Debian 12 with no mirror, and with the build cut short: its sources are the result.
SOURCES_ONLY = """
import shutil
from pgseries import main
from pgseries.build import deb, root
from pgseries.series import mirrors
def pack(sources, work, version, order):
    shutil.rmtree(work / "out", ignore_errors=True)
    (work / "out").mkdir()
    shutil.make_archive(work / "out/sources", "tar", sources)
deb.compile_packages, mirrors.debian_mirrors = pack, list
root.debian_release, root.require = lambda: ("bookworm", "12"), lambda: None
main.main()
"""
OURS = f"pgs12+pgseries{__version__}"
CONTROL = "Source: postgresql-1\nMaintainer: D <d@example.org>\n\nPackage: p1\nArchitecture: any\n"
DEBIANS_PATCH = "--- a/shipped.out\n+++ b/shipped.out\n@@ -1 +1 @@\n-shipped.out\n+for Debian\n"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def packaging(folder, package, version, top="."):
    files = {
        "changelog": f"{package} ({version}) unstable; urgency=low\n\n  * New.\n\n"
        " -- D <d@example.org>  Sat, 15 Aug 2026 21:42:00 +0200\n",
        "control": CONTROL,
        "source/format": "3.0 (quilt)\n",
        "patches/series": "paths\n",
        "patches/paths": DEBIANS_PATCH,
    }
    base = folder / f"{package}_{version}.debian"
    for name, text in files.items():
        (path := base / top / "debian" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path(shutil.make_archive(base, "xztar", base, "debian" if top == "." else top))


@pytest.fixture
def debian(series, open_dir):
    series.files = {
        "packaging": packaging(open_dir, "postgresql-1", "1.0-3"),
        "common": packaging(open_dir, "postgresql-common", "9", "common"),
    }
    with (series.root / "upstream.toml").open("a") as pins:
        for name, path in series.files.items():
            pins.write(f'\n# Pins\n[debian.{name}]\npath = "pool/{path.name}"\n')
            pins.write(f'sha256 = "{sha256(path)}"\nurl = "{path.as_uri()}"\n')
    series.command = lambda *args, built=None: [sys.executable, "-c", SOURCES_ONLY, *map(str, args)]
    return series


def unpacked(project, folder="dist"):
    """The source package as dpkg-source builds and then unpacks it, and its version."""
    work = project.root / "unpacked"
    shutil.rmtree(work, ignore_errors=True)
    with tarfile.open(project.root / folder / "sources.tar") as tar:
        tar.extractall(work, filter="data")
    orig = next(work.glob("*.orig.tar.*"))
    shell.output(["tar", "-xf", orig, "--strip-components=1", "-C", work / "server"])
    shell.output(["dpkg-source", "--build", "server"], cwd=work)
    shell.output(["dpkg-source", "--extract", next(work.glob("*.dsc")), "tree"], cwd=work)
    return work / "tree", shell.output(["dpkg-parsechangelog", "-SVersion"], cwd=work / "tree")


def texts(tree, *names):
    return [(tree / name).read_text() if (tree / name).exists() else None for name in names]


def test_the_series_goes_on_top_of_debians_patches(debian):
    assert "not tested" not in debian.run("dist", "--deb")
    tree, version = unpacked(debian)
    assert texts(tree, "a.c", "c.c", "shipped.out") == ["changed\n", "new\n", "for Debian\n"]
    assert "patched by pgseries" in (tree / "src/backend/utils/adt/version.c").read_text()
    assert "Because." in (tree / "debian/patches/pgseries/one/0001-Change-a.patch").read_text()
    assert version == f"1.0-3{OURS}"
    for lower in ("1.0-3", "1.0-2.pgdg12+1", "1.0-3pgs12+pgseries0.1"):
        assert shell.succeeds(["dpkg", "--compare-versions", lower, "lt", version])
    for higher in (
        "1.0-3+b1",
        "1.0-3+deb14u1",
        "1.0-3.1",
        "1.0-4",
        "1.1-0+deb12u1",
        "1.1-1.pgdg12+1",
    ):
        assert shell.succeeds(["dpkg", "--compare-versions", higher, "gt", version])


def test_stock_is_debians_own(debian):
    debian.run("dist", "--deb", "--stock")
    tree, version = unpacked(debian, "dist/stock")
    assert (version, *texts(tree, "a.c", "shipped.out")) == ("1.0-3", "a.c\n", "for Debian\n")


def test_a_build_is_reused_only_for_the_same_sources_and_tests(debian):
    runs = (["--no-tests"], [], ["--no-tests"], ["--without=two"])
    reused = ["up to date" in debian.run("dist", "--deb", *options) for options in runs]
    assert reused == [False, False, True, False]


def test_another_release_that_has_some_of_the_patches(debian):
    folder, _ = release(debian, a="changed\n")
    (folder / "shipped.out").write_text("for Debian\n")
    tarball, before = (
        shutil.make_archive(folder, "gztar", folder.parent, folder.name),
        saved(debian),
    )
    output = debian.run("dist", "--deb", "--release", tarball)
    assert "has not tested the series on this release, PostgreSQL 1.1" in output
    assert "already has patches/one/0001-Change-a.patch" in output
    assert "already has Debian's patch paths" in output
    tree, version = unpacked(debian)
    assert (version, *texts(tree, "a.c", "b.c")) == (f"1.1-0{OURS}", "changed\n", "changed\n")
    for later in (f"1.1-1{OURS}", "1.1-0+deb14u1"):
        assert shell.succeeds(["dpkg", "--compare-versions", later, "gt", version])
    assert saved(debian) == before
    assert debian.git("status", "--short") == ""


def test_a_change_beside_a_hunk_is_merged(debian):
    lines = "".join(f"{number}\n" for number in range(9))
    debian.run("rebase", "--tarball", release(debian, d=lines)[1])
    pins = tomllib.loads(saved(debian)[1])
    assert pins["debian"]["common"]["sha256"] == sha256(debian.files["common"])
    debian.commit("Change d", "d.c", lines.replace("4", "ours"))
    debian.run("export")
    folder = debian.root.with_name("postgresql-1.1")
    (folder / "d.c").write_text(lines.replace("2", "theirs"))
    tarball = shutil.make_archive(folder, "gztar", folder.parent, folder.name)
    debian.run("dist", "--deb", "--release", tarball)
    assert texts(unpacked(debian)[0], "d.c") == [lines.replace("4", "ours").replace("2", "theirs")]


def test_a_conflict_names_the_patch_the_file_and_a_way_on(debian):
    command = ["dist", "--deb", "--release", release(debian, c="theirs\n")[1]]
    output = debian.run(*command, status=1)
    assert "patches/one/0002-Add-c.patch conflicts with PostgreSQL 1.1:\n" in output
    assert "c.c: patch does not apply" in output
    assert "--without one" in output
    assert not (debian.root / "dist").exists()
    assert "left out: one." in debian.run(*command, "--without", "one")
    assert texts(unpacked(debian)[0], "a.c", "b.c", "c.c") == ["a.c\n", "changed\n", "theirs\n"]


def test_what_builds_on_a_topic_goes_with_it(debian):
    (debian.patches / "two/README.md").write_text("# Two\n\nBuilds on: one\n")
    command = ["dist", "--deb", "--release", release(debian, a="theirs\n")[1]]
    output = debian.run(*command, status=1)
    assert "conflicts with PostgreSQL 1.1:\n  a.c\n" in output
    assert "the topic one and what builds on it (two)" in output
    assert "No patch of the series is left" in debian.run(*command, "--without=one", status=1)


@pytest.mark.parametrize("agrees", [True, False])
def test_at_a_terminal_a_conflict_asks(debian, agrees):
    command = debian.command("dist", "--deb", "--release", release(debian, c="theirs\n")[1])
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n" if agrees else b"n\n")
    done = subprocess.run(command, env=debian.env, stdin=terminal, capture_output=True, check=False)
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert b"Leave out the topic one?" in done.stderr
    assert (done.returncode == 0, (debian.root / "dist").exists()) == (agrees, agrees)
    if agrees:
        assert texts(unpacked(debian)[0], "a.c", "b.c") == ["a.c\n", "changed\n"]


def test_a_patch_of_debians_that_conflicts(debian):
    folder, _ = release(debian)
    (folder / "shipped.out").write_text("mended in another way\n")
    command = ["dist", "--deb", "--release"]
    command.append(shutil.make_archive(folder, "gztar", folder.parent, folder.name))
    output = debian.run(*command, status=1)
    assert all(part in output for part in ("patch paths conflicts", "shipped.out", ".dsc"))
    debian.run(*command, "--without", "debian/paths")
    assert texts(unpacked(debian)[0], "shipped.out") == ["mended in another way\n"]


def test_a_source_package_brings_its_own_packaging(debian, open_dir):
    orig = release(debian)[1].rename(open_dir / "postgresql-1_1.1.orig.tar.bz2")
    files = [orig, packaging(open_dir, "postgresql-1", "1.1-1.pgdg12+1")]
    dsc = open_dir / "postgresql-1.dsc"
    dsc.write_text("Checksums-Sha256:\n" + "".join(f" {sha256(f)} 1 {f.name}\n" for f in files))
    assert "has not tested" in debian.run("dist", "--deb", "--release", dsc)
    assert unpacked(debian)[1] == f"1.1-1.pgdg12+1{OURS}"
    orig.write_bytes(b"other")
    assert "Wrong checksum" in debian.run("dist", "--deb", "--release", dsc, status=1)
    orig.unlink()
    assert "not in its folder" in debian.run("dist", "--deb", "--release", dsc, status=1)


def test_packaging_with_another_sum_is_refused(debian):
    debian.files["packaging"].write_bytes(b"other")
    output = debian.run("dist", "--deb", status=1)
    assert "Could not get postgresql-1_1.0-3.debian.tar.xz" in output
    assert "Wrong checksum" in output


def test_bad_input(debian):
    folder, tarball = release(debian)
    (folder / "configure.ac").write_text("AC_INIT([PostgreSQL], [2.0], [])\n")
    major = shutil.make_archive(folder, "gztar", folder.parent, folder.name)
    tarball.write_text("no tarball")
    for options, cause in {
        f"--release={major}": "is PostgreSQL 2.0, not a minor release of 1",
        f"--release={tarball}": "Cannot unpack",
        f"--release={folder}/a.c": "neither a .dsc nor",
        "--without=three": "Cannot leave out 'three'. Choose from: one, two, debian/paths",
    }.items():
        assert cause in debian.run("dist", "--deb", options, status=1)
    assert "need --deb" in debian.run("dist", "--no-tests", status=2)
    assert "not both" in debian.run("dist", "--deb", "--source-only", status=2)
    pins = debian.root / "upstream.toml"
    pins.write_text(pins.read_text().replace("debian.packaging", "debian.other"))
    assert "needs a table [debian.packaging]" in debian.run("dist", "--deb", status=1)


def test_new_packages_replace_the_old_and_nothing_else(tmp_path):
    target = tmp_path / "dist"
    target.mkdir()
    (target / "mine.deb").touch()
    for name in ("old.deb", "new.deb"):
        (built := tmp_path / name).mkdir()
        (built / name).touch()
        (built / deb.SUMS).write_text(f"{sha256(built / name)}  {name}\n")
        deb.publish(built, target)
    assert sorted(path.name for path in target.iterdir()) == [deb.SUMS, "mine.deb", "new.deb"]


def test_only_errors_of_lintian_that_stock_lacks_fail():
    stock = switch.errors("E: p: old [p_1-3.tar]\nW: p: mild\n", "1-3")
    report = "E: p: old [p_1-3+x.tar]\nW: p: other\n"
    switch.require_no_new_error(switch.errors(report, "1-3+x"), stock)
    with pytest.raises(Failure, match=r"not have:\nE: p: new$"):
        switch.require_no_new_error(switch.errors(report + "E: p: new\n", "1-3+x"), stock)


def test_the_tarball_gets_the_features_whose_packages_are_there(monkeypatch):
    table = {
        "XML": features.Feature("libxml=enabled", {"libxml2-dev": "true"}),
        "JIT": features.Feature("llvm=enabled", {"llvm-dev": "true", "clang": "false"}),
    }
    monkeypatch.setattr(features, "FEATURES", table)
    lacks = features.lacking()
    assert features.options(lacks) == "-Dlibxml=enabled"
    first, second = features.describe(lacks).split("It has:")
    assert (first.split()[-2:], second.split()[-1]) == (["JIT", "clang"], "XML")
