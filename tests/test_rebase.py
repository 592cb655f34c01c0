import hashlib
import shutil
import tomllib
from pathlib import Path

import pytest


def release(project, **changes):
    """A folder and a tarball with version 1.1 of the made-up release."""
    folder = project.root.with_name("postgresql-1.1")
    shutil.copytree(project.root.with_name("postgresql-1.0"), folder)
    (folder / "configure.ac").write_text("AC_INIT([PostgreSQL], [1.1], [])\n")
    for name, text in changes.items():
        (folder / f"{name}.c").write_text(text)
    return folder, Path(shutil.make_archive(folder, "bztar", folder.parent, folder.name))


def saved(project):
    return project.patch_files(), (project.root / "upstream.toml").read_text()


def pin(project):
    return tomllib.loads(saved(project)[1])


@pytest.fixture
def conflict(series):
    series.before = saved(series)
    series.tarball = release(series, b="theirs\n")[1]
    output = series.run("rebase", "--tarball", series.tarball, status=1)
    assert all(part in output for part in ("'Change b'", "postgres/b.c", "rebase --continue"))
    assert saved(series) == series.before
    return series


def resolve(project):
    (project.postgres / "b.c").write_text("both\n")
    project.git("add", "b.c")


def test_onto_a_tarball_that_has_one_of_the_patches(series):
    _, tarball = release(series, a="changed\n")
    assert "1 were skipped or are upstream" in series.run("rebase", "--tarball", tarball)
    assert pin(series)["version"] == "1.1"
    assert pin(series)["sha256"] == hashlib.sha256(tarball.read_bytes()).hexdigest()
    after, tree = saved(series), series.git("rev-parse", "series:")
    assert sorted(map(str, after[0])) == ["one/0001-Add-c.patch", "two/0001-Change-b.patch"]
    shutil.rmtree(series.postgres)
    series.run("apply", "--tarball", tarball)
    series.run("export")
    assert (saved(series), series.git("rev-parse", "series:")) == (after, tree)


def test_onto_a_branch_of_a_clone(series):
    clone, _ = release(series, d="theirs\n")
    for command in ("init -b next", "add -A", "commit -m One", "commit --allow-empty -m Two"):
        series.git("-C", clone, *command.split())
    (clone / "d.c").write_text("uncommitted\n")
    before = {path: path.read_bytes() for path in clone.rglob("*") if path.is_file()}
    assert "no branch 'nope'" in series.run("rebase", "--clone", clone, "--branch=nope", status=1)
    series.run("rebase", "--clone", clone, "--branch=next")
    assert {path: path.read_bytes() for path in clone.rglob("*") if path.is_file()} == before
    assert pin(series)["commit"] == series.git("-C", clone, "rev-parse", "next")
    shutil.rmtree(series.postgres)
    series.run("apply")
    assert [(series.postgres / f"{n}.c").read_text() for n in "ad"] == ["changed\n", "theirs\n"]


def test_a_folder_that_is_no_clone_gets_the_reason_from_git(series, open_dir):
    output = series.run("rebase", "--clone", open_dir, status=1)
    assert "not a git repository" in output
    assert "no branch" not in output


def test_conflict_is_resolved(conflict):
    assert "postgres/b.c" in conflict.run("rebase", "--continue", status=1)
    assert "under way" in conflict.run("rebase", "--tarball", conflict.tarball, status=1)
    resolve(conflict)
    conflict.run("rebase", "--continue")
    assert b"-theirs\n+both\n" in conflict.patch_files()[Path("two/0001-Change-b.patch")]
    assert pin(conflict)["version"] == "1.1"
    assert "0 written" in conflict.run("export")


def test_conflict_is_given_up(conflict):
    assert "saved-" in conflict.run("rebase", "--abort")
    assert "0 written" in conflict.run("export")
    assert saved(conflict) == conflict.before
    assert "No rebase" in conflict.run("rebase", "--continue", status=1)


def test_pin_stays_if_git_gave_up(conflict):
    conflict.git("rebase", "--abort")
    assert "is not on PostgreSQL 1.1" in conflict.run("rebase", "--continue", status=1)
    assert saved(conflict) == conflict.before


def test_markers_do_not_reach_the_patches(conflict):
    conflict.git("add", "b.c")
    assert "conflict markers" in conflict.run("rebase", "--continue", status=1)
    assert saved(conflict) == conflict.before


def test_patches_that_changed_meanwhile_are_kept(conflict):
    patch = conflict.patches / "one/0002-Add-c.patch"
    patch.write_text(patch.read_text().replace("+new", "+precious"))
    resolve(conflict)
    assert "has changed" in conflict.run("rebase", "--continue", status=1)
    assert "+precious" in patch.read_text()


def test_what_cannot_be_rebased(series, tarball):
    before = saved(series)
    assert "not PostgreSQL's source" in series.run("rebase", "--tarball", tarball, status=1)
    assert "Cannot unpack" in series.run("rebase", "--tarball", __file__, status=1)
    series.commit("More", "b.c", "more\n")
    assert "not exported" in series.run("rebase", "--tarball", release(series)[1], status=1)
    assert saved(series) == before
