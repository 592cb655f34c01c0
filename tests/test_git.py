"""What git has against a repository reaches the user, with advice that works."""

import os
import shutil
import subprocess

import pytest

from pgseries.system import account

needs_root = pytest.mark.skipif(not account.IS_ROOT, reason="only root can give a folder away")


def follow_advice(project, output):
    assert "dubious ownership" in output
    advice = next(line for line in output.splitlines() if "safe.directory" in line)
    subprocess.run(advice, shell=True, env=project.env, check=True)


@pytest.fixture
def user(series):
    series.env["GIT_CONFIG_GLOBAL"] = str(series.root / "gitconfig")
    return series


@needs_root
def test_repository_of_another_user(user):
    shutil.chown(user.postgres, account.NAME)
    for command in ("apply", "export", "dist --source-only"):
        output = user.run(*command.split(), status=1)
        assert "dubious ownership" in output
    follow_advice(user, output)
    user.run("apply")
    assert "0 written" in user.run("export")


@needs_root
def test_clone_of_another_user(user, open_dir):
    clone = open_dir / "postgresql-1.0"
    (clone / "configure.ac").write_text("AC_INIT([PostgreSQL], [1.1], [])\n")
    for command in ("init", "add -A", "commit -m One"):
        user.git("-C", clone, *command.split())
    for folder in (clone, clone / ".git"):
        shutil.chown(folder, account.NAME)
    output = user.run("rebase", "--clone", clone, status=1)
    assert "no branch" not in output
    follow_advice(user, output)
    # To fetch from the clone, some versions of git want its .git named as well.
    command = user.command("rebase", "--clone", clone)
    done = subprocess.run(command, env=user.env, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        follow_advice(user, done.stderr)
        user.run("rebase", "--clone", clone)
    assert 'version = "1.1"' in (user.root / "upstream.toml").read_text()


def test_damaged_branch_is_not_taken_for_a_missing_one(series):
    (series.postgres / "a.c").write_text("precious\n")
    (series.postgres / ".git/refs/heads/series").write_text("junk\n")
    assert "HEAD" in series.run("apply", status=1)
    assert (series.postgres / "a.c").read_text() == "precious\n"


def test_interrupted_git_init_is_repeated(project):
    os.makedirs(project.postgres / ".git/refs")
    project.run("apply")
    assert (project.postgres / "a.c").read_text() == "a.c\n"
