import shutil
import subprocess
import sys

import pytest

from pgseries.main import DISK_FULL
from pgseries.series import download, mirrors, source
from pgseries.system import account, paths, shell
from pgseries.system.ui import Failure


def test_download_is_cached(project, site):
    project.run("apply")
    shutil.rmtree(project.postgres)
    project.run("apply")
    assert site.requests == 1
    assert "shipped.out" in project.git("ls-files")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda body: body[:-1] + b"?", "Wrong checksum"), (lambda body: body[:50], "cut off")],
)
def test_bad_download_is_not_kept(project, site, spoil, message):
    good, site.body = site.body, spoil(site.body)
    output = project.run("apply", status=1)
    assert message in output
    assert "--tarball FILE" in output
    assert not list((project.root / "build/cache").iterdir())
    site.body = good
    project.run("apply")


def test_damaged_cache_is_replaced(project, tarball):
    cached = project.root / "build/cache/postgresql-1.0.tar.bz2"
    cached.parent.mkdir(parents=True)
    cached.write_bytes(b"junk")
    project.run("apply")
    assert cached.read_bytes() == tarball.read_bytes()


@pytest.mark.skipif(not mirrors.KEYRING.exists(), reason="needs Debian's apt")
@pytest.mark.parametrize("mirrored", ["good", "bad", "gone"])
def test_a_mirror_comes_before_the_site(mirrored, site, tarball, open_dir, monkeypatch):
    file = open_dir / "mirror/pool/main/p/postgresql-1/postgresql-1_1.0.orig.tar.bz2"
    file.parent.mkdir(parents=True)
    if mirrored != "gone":
        file.write_bytes(tarball.read_bytes() if mirrored == "good" else b"junk")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(paths, "build_root", lambda: open_dir)
    monkeypatch.setattr(mirrors, "debian_mirrors", lambda: [f"file:{open_dir}/mirror/"])
    url = f"http://127.0.0.1:{site.server_port}/release.tar.bz2"
    found = source.fetch(source.Pin("1.0", url, download.sha256(tarball), "postgresql-1"))
    assert found.read_bytes() == tarball.read_bytes()
    assert site.requests == (mirrored != "good")


def test_the_snapshot_archive_comes_last(site, tarball, open_dir, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(paths, "build_root", lambda: open_dir)
    monkeypatch.setattr(mirrors, "debian_mirrors", list)
    url, gone = f"http://127.0.0.1:{site.server_port}/file", (open_dir / "gone").as_uri()
    pin = source.Pin("1.0", gone, download.sha256(tarball), "postgresql-1", snapshot_url=url)
    assert source.fetch(pin).read_bytes() == tarball.read_bytes()


def test_named_tarball_is_verified(project, site, tarball):
    wrong = project.root / "upstream.toml"
    assert "Wrong checksum" in project.run("apply", "--tarball", wrong, status=1)
    project.run("apply", "--tarball", tarball)
    assert site.requests == 0


def test_bad_pin_is_named(project):
    (project.root / "upstream.toml").write_text('version = "1.0"\n')
    assert "upstream.toml is not valid" in project.run("apply", status=1)


def test_full_disk(project):
    (project.root / "build/logs").mkdir(parents=True)
    (project.root / "build/logs/full.log").symlink_to("/dev/full")
    program = (
        "from pgseries import main\n"
        "from pgseries.series import patchset\n"
        "from pgseries.system import shell\n"
        "patchset.export = lambda: shell.logged('Writing', 'full', ['true'])\n"
        "main.main()"
    )
    command = [sys.executable, "-P", "-c", program, "export"]
    done = subprocess.run(command, env=project.env, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, f"pgseries: {DISK_FULL}\n")

    with pytest.raises(Failure, match="echo: write error: No space left on device"):
        shell.output(["sh", "-c", "env LC_ALL=C echo x >/dev/full"])


@pytest.mark.parametrize("awkward", ["has spaces", "private"])
def test_awkward_checkout_builds_elsewhere(project, awkward):
    if awkward == "private" and not account.IS_ROOT:
        pytest.skip("only root runs servers under another account")
    moved = project.root.rename(project.root.with_name(awkward))
    moved.chmod(0o700 if awkward == "private" else 0o755)
    project.env["PGSERIES_ROOT"] = str(moved)
    project.run("apply")
    target = (moved / "build").readlink()
    try:
        assert " " not in str(target)
        assert account.can_enter(target / "cache")
        assert (moved / "postgres/a.c").exists()
    finally:
        shutil.rmtree(target)


@pytest.mark.skipif(not mirrors.KEYRING.exists(), reason="needs Debian's apt")
@pytest.mark.parametrize(("has_lists", "listed"), [(True, False), (False, False), (True, True)])
def test_only_debian_counts_as_debian(monkeypatch, open_dir, has_lists, listed):
    """With the real apt, set up in a folder of its own, on archives in that folder."""
    archives = {
        "vendor": ("Vendor", "Vendor", "stable"),
        "security": ("Debian", "Debian-Security", "stable"),
        "mirror": ("Debian", "Debian", "any-codename"),
    }
    for folder in ("etc/apt/apt.conf.d", "var/lib/apt/lists/partial", "var/cache/apt"):
        (open_dir / folder).mkdir(parents=True)
    for name, (origin, label, suite) in archives.items():
        dist = open_dir / name / "dists" / suite
        (index := dist / "main/binary-amd64/Packages").parent.mkdir(parents=True)
        index.write_text("Package: a\nVersion: 1\nArchitecture: amd64\n")
        (dist / "Release").write_text(
            f"Origin: {origin}\nLabel: {label}\nSuite: {suite}\nSHA256:\n"
            f" {download.sha256(index)} {index.stat().st_size} {index.relative_to(dist)}\n"
        )
        (listing := open_dir / f"{name}.list").write_text(
            f"# As on a cloud image\nfile:{open_dir}/{name}/\tpriority:1\n"
        )
        source = f"mirror+file:{listing}" if listed else f"file:{open_dir}/{name}"
        with (open_dir / "etc/apt/sources.list").open("a") as sources:
            sources.write(f"deb [trusted=yes arch=amd64] {source} {suite} main\n")
    (open_dir / "apt.conf").write_text(f'Dir "{open_dir}";\nDir::State::status "/dev/null";\n')
    monkeypatch.setenv("APT_CONFIG", str(open_dir / "apt.conf"))
    monkeypatch.setattr(paths, "build_root", lambda: open_dir)
    if has_lists:
        shell.output(["apt-get", "update"])
    assert mirrors.debian_mirrors() == [f"file:{open_dir}/mirror/"]
    assert (open_dir / "logs/fetch.log").exists() != has_lists
