import shutil

import pytest


def test_round_trip(series):
    before = series.patch_files()
    assert sorted(map(str, before)) == [
        "one/0001-Change-a.patch",
        "one/0002-Add-c.patch",
        "two/0001-Change-b.patch",
    ]
    heads = set()
    for _ in range(2):
        shutil.rmtree(series.postgres)
        series.run("apply")
        heads.add(series.git("rev-parse", "HEAD"))
        series.run("export")
        assert series.patch_files() == before
    assert len(heads) == 1


def test_plain_git_am(series):
    series.git("switch", "--detach", "upstream")
    series.git("am", *sorted(series.patches.glob("*/*.patch")))
    assert series.git("diff", "series") == ""


def test_user_configuration_is_shut_out(series):
    before = series.patch_files()
    (series.root / ".gitconfig").write_text("[diff]\nnoprefix = true\n[format]\nsignOff = true\n")
    series.env |= {"HOME": str(series.root), "GIT_CONFIG_GLOBAL": str(series.root / ".gitconfig")}
    series.run("export")
    assert series.patch_files() == before


def test_export_removes_dropped_patches_only(series):
    (series.patches / "two/README.md").write_text("cover letter")
    series.git("reset", "--hard", "HEAD~")
    series.run("export")
    assert [p.name for p in (series.patches / "two").iterdir()] == ["README.md"]


@pytest.mark.parametrize("name", ["a.c", "untracked.c"])
@pytest.mark.parametrize("command", ["apply", "apply --force", "export"])
def test_uncommitted_work_is_kept(series, name, command):
    (series.postgres / name).write_text("precious\n")
    assert name in series.run(*command.split(), status=1)
    assert (series.postgres / name).read_text() == "precious\n"


def test_unexported_commits_are_kept(series):
    series.commit("More", "b.c", "precious\n")
    head = series.git("rev-parse", "HEAD")
    assert "not exported" in series.run("apply", status=1)
    assert series.git("rev-parse", "HEAD") == head
    series.run("apply", "--force")
    assert series.git("show", f"saved-{head[:10]}:b.c") == "precious"
    assert (series.postgres / "b.c").read_text() == "changed\n"


def test_stale_branch_does_not_overwrite_patches(series):
    patch = series.patches / "two/0001-Change-b.patch"
    patch.write_text(patch.read_text().replace("+changed", "+newer"))
    before = series.patch_files()
    assert "would undo that" in series.run("export", status=1)
    assert series.patch_files() == before
    series.run("apply")
    assert (series.postgres / "b.c").read_text() == "newer\n"


def test_patch_that_does_not_apply(series):
    head = series.git("rev-parse", "HEAD")
    patch = series.patches / "two/0001-Change-b.patch"
    patch.write_text(patch.read_text().replace("\n-b.c", "\n-other"))
    output = series.run("apply", status=1)
    assert "two/0001-Change-b.patch does not apply" in output
    assert "b.c: patch does not apply" in output
    assert "git am" not in output  # whose worktree is gone
    assert series.git("rev-parse", "HEAD") == head
    assert series.git("status", "--short") == ""


@pytest.mark.parametrize(
    ("message", "name", "complaint"),
    [
        ("fixup! Change b", "b.c", "not folded in"),
        ("Subject\n\nkept\n---\nlost", "b.c", "cut its message"),
        ("Nothing", None, "changes nothing"),
        ("topic: zed\n\nText", None, "no patch would keep"),
        ("topic: early", None, "out of order"),
    ],
)
def test_commits_that_patches_cannot_hold(series, message, name, complaint):
    before = series.patch_files()
    series.commit(message, name, "again\n")
    assert complaint in series.run("export", status=1)
    assert series.patch_files() == before


def test_foreign_folder_is_left_alone(project):
    project.postgres.mkdir()
    (project.postgres / "a.c").write_text("mine")
    assert "no git repository" in project.run("apply", status=1)
    assert (project.postgres / "a.c").read_text() == "mine"


def test_interrupted_first_apply_is_repeated(project):
    project.run("apply")
    project.git("update-ref", "-d", "HEAD")
    (project.postgres / ".git/index").unlink()
    (project.postgres / "a.c").write_text("cut sh")
    project.run("apply")
    assert (project.postgres / "a.c").read_text() == "a.c\n"


def test_notes_that_git_am_drops_are_pointed_out(series):
    assert "drops the notes" not in series.run("apply")
    patch = series.patches / "two/0001-Change-b.patch"
    patch.write_text(patch.read_text().replace("\n---\n", "\n---\nv2: better\n"))
    assert "drops the notes" in series.run("apply")
