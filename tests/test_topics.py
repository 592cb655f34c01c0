"""Topics that build on others."""

import re
import subprocess
import sys

import pytest

from pgseries.build import flavors
from pgseries.series import topics
from pgseries.system import paths
from pgseries.system.ui import Failure


@pytest.fixture
def letters(monkeypatch, tmp_path):
    """Four topics of two patches, and a function that writes their cover letters."""
    monkeypatch.setattr(paths, "PATCHES", tmp_path)
    for topic in "abcd":
        (tmp_path / topic).mkdir()
        for name in ("0001-x.patch", "0002-y.patch"):
            (tmp_path / topic / name).touch()

    def write(**texts):
        for topic, text in texts.items():
            (tmp_path / topic / "README.md").write_text(text, "utf-8-sig")

    return write


@pytest.mark.parametrize(
    "letter",
    ["Builds on: a, c", "# D\r\n\r\nBuilds on: c,a\r\nText, b.\r\n", "**Builds on:** `a`, `c`."],
)
def test_the_line_as_people_write_it(letters, letter):
    letters(d=letter)
    assert topics.bases("d") == ["a", "c"]


def test_partial_flavor_has_the_bases_of_its_bases(letters):
    letters(c="Builds on: a", d="Builds on: c")
    stack = [f"{p.parent.name}{p.name[3]}" for p in flavors.partial_flavors()["d/0001"]]
    assert stack == ["a1", "a2", "c1", "c2", "d1"]
    assert topics.stack("b") == topics.patches("b")


@pytest.mark.parametrize(
    ("name", "fault"),
    [("aa", "is no topic"), ("", "is no topic"), ("c", "does not sort"), ("d", "does not sort")],
)
def test_bad_name(letters, name, fault):
    letters(c=f"Builds on: {name}")
    with pytest.raises(Failure, match=rf"c/README.md .* '{name}', which {fault}.* on: a, b\."):
        topics.stack("c")


@pytest.fixture
def stacked(series):
    """The topic `upper` needs `one`, but not `two`."""
    series.commit("topic: upper")
    series.commit("Change c", "c.c", "newer\n")
    series.run("export")
    return series


def round_trip(project):
    program = "from pgseries.verify import testing; testing.check_round_trip()"
    command = [sys.executable, "-P", "-c", program]
    return subprocess.run(command, env=project.env, capture_output=True, text=True, check=False)


def test_round_trip_wants_the_bases_named(stacked):
    assert "If upper needs other topics" in round_trip(stacked).stderr
    (stacked.patches / "upper/README.md").write_text("Builds on: one\n")
    assert round_trip(stacked).returncode == 0


def test_each_bug_fix_must_apply_alone(project):
    project.run("apply")
    project.commit("topic: bugfixes")
    project.commit("Fix a", "a.c", "fixed\n")
    project.commit("Fix b", "b.c", "fixed\n")
    project.run("export")
    assert round_trip(project).returncode == 0
    project.commit("Fix a again", "a.c", "fixed again\n")
    project.run("export")
    cause = "0003-Fix-a-again.patch does not apply alone"
    assert cause in round_trip(project).stderr
    for part in ("bugfixes", "bugfixes/0003"):
        assert cause in project.run("check", part, status=1)


def test_no_patch_lists_a_file_for_the_build_that_a_later_one_adds():
    """Such a patch cannot be built alone, which otherwise only `check commits` would show."""
    mails = {p: p.read_text() for p in topics.patches(*topics.names())}
    creators = {
        name: patch
        for patch, mail in mails.items()
        for name in re.findall(r"(?m)^ create mode \d+ (.*)", mail)
    }
    listed = [
        (patch, f"{folder}/{name}/meson.build" if subdir else f"{folder}/{name}")
        for patch, mail in mails.items()
        for folder, hunks in re.findall(r"(?m)^\+\+\+ b/(.*)/meson\.build\n((?:[-+ @].*\n)*)", mail)
        for subdir, name in re.findall(r"(?m)^\+\s*(subdir\()?'([^']+)'", hunks)
    ]
    ours = [(patch, name) for patch, name in listed if name in creators]
    assert len(ours) > 50
    assert [(patch.name, name) for patch, name in ours if creators[name] != patch] == []
