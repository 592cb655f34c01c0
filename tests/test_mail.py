import re
import shlex
import subprocess
import tomllib

import pytest

from conftest import TOOLS
from pgseries.series import headline, mail, topics
from pgseries.system import paths
from pgseries.system.ui import Failure

RESULTS = """\
| Work | Conditions | Stock | Patched | Speedup | Report |
| --- | --- | --- | --- | --- | --- |
| **Outage** after `COPY` | Disk, `fsync` on | 9.3 s | 3.1 s | **3.21** (2.66-4.25) | [outages] |
| Outage of a standby | The same | 4 s | 2 s | 2.00 (1.90-2.10) | [shapes] |
| Outage of a restore | The same, cold | 4 s | 2 s | 2.00 (1.90-2.10) | [outages] |
| Redo | In memory | 2 s | 1 s | 2.00 (1.90-2.10) | [outages] |
| Vague | In memory | 2 s | 1 s | 2.00 (1.90-2.10) | [prose] |

| Work | Conditions | Stock | Patched | Speedup | Report |
| --- | --- | --- | --- | --- | --- |
| Redo | Disk | 2 s | 1 s | 2.00 (1.90-2.10) | [outages] |
| Lost | Disk | 2 s | 1 s | 2.00 (1.90-2.10) | [lost] |

| Report | Command, after `./pgseries bench` |
| --- | --- |
| [idle], [outages] | `-w bank,files --scale 1` |
| [shapes] | `-w {} --scale 0.3 --client-pairs 0` |
| [prose] | The same with `--pairs 14` |

[outages]: results/outages/report.md
""".format(WORKLOADS := ",".join(f"workload-{n}" for n in range(9)))

SOURCE = """\
# Better `a`

Headline: **Outage** after `COPY`

Stock is *slow* at `a_b_c`, as [the figures](../../docs/b.md#a) show, and as
[a thread](https://example.invalid/1) said long before these patches were written.

## Design

- One step, which is described at such a length that a single line cannot hold all of it.
  - A detail for <N> blocks.
- Another, in [`tests/x.py`](../../tests/x.py).
"""

LETTER = """\
Subject: [PATCH v3 0/2] Better a

Stock is slow at a_b_c, as the figures (docs/b.md#a) show, and as a
thread (https://example.invalid/1) said long before these patches were
written.

Design
------

- One step, which is described at such a length that a single line
  cannot hold all of it.
  - A detail for <N> blocks.
- Another, in tests/x.py.

Result
------

This is of the whole series. The brackets hold the 95% interval.

  Work:       Outage after COPY
  Conditions: Disk, fsync on
  Stock:      9.3 s
  Patched:    3.1 s
  Speedup:    3.21 (2.66-4.25)

To reproduce it, in a checkout of pgseries:

  ./pgseries bench -w bank,files --scale 1

Applying and testing
--------------------

The patches apply to PostgreSQL 1.0. The base-commit below is an import
of the release's tarball, so PostgreSQL's repository does not have it.
With the attachments in $DIR:

  git am $DIR/*.patch

To run just this topic's tests, in a checkout of pgseries:

  ./pgseries test one

Patches
-------

  0001 Change a
  0002 Add c

  2 files changed, 2 insertions(+), 1 deletion(-)

base-commit: {}
"""


@pytest.fixture
def topic(series):
    (series.root / "docs").mkdir()
    (series.root / "docs/results.md").write_text(RESULTS)
    (series.patches / "one/README.md").write_text(SOURCE)
    return series


def mailed(project, name, version=1):
    """The folder, and the letter in it."""
    project.run("mail", name, "-v", version)
    folder = project.root / f"build/mail/{name}-v{version}"
    return folder, (folder / f"v{version}-0000-cover-letter.txt").read_bytes().decode()


def apply_as_told(project, folder, letter):
    project.git("switch", "--detach", "upstream")
    command = re.search(r"git am .*", letter)[0]
    env = project.env | {"DIR": str(folder)}
    subprocess.run(["sh", "-c", command], cwd=project.postgres, env=env, check=True)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_letter(topic, encoding, newline):
    (topic.patches / "one/README.md").write_text(SOURCE, encoding, newline=newline)
    (topic.root / "docs/results.md").write_text(RESULTS, encoding, newline=newline)
    assert mailed(topic, "one", 3)[1] == LETTER.format(topic.git("rev-parse", "upstream"))


def test_attachments_apply_alone(topic):
    folder, letter = mailed(topic, "one", 3)
    _, *patches = sorted(folder.iterdir())
    assert [p.name for p in patches] == ["v3-0001-Change-a.patch", "v3-0002-Add-c.patch"]
    assert "Subject: [PATCH v3 2/2] Add c" in patches[1].read_text()
    apply_as_told(topic, folder, letter)
    assert topic.git("diff", "--name-only", "upstream").split() == ["a.c", "c.c"]


def test_the_folder_holds_the_prerequisites_that_git_records(topic):
    for name, text in (("upper", "newer\n"), ("utmost", "newest\n")):
        topic.commit(f"topic: {name}")
        topic.commit("Change c", "c.c", text)
    topic.run("export")
    (topic.patches / "upper/README.md").write_text("Builds on: one\n")
    (topic.patches / "utmost/README.md").write_text("# Utmost\nBuilds on: upper\nText.\n")
    folder, letter = mailed(topic, "utmost")
    assert letter.startswith("Subject: [PATCH v1 0/1] Utmost\n\nText.\n\nApplying and testing\n")
    assert "after those of one, upper in prerequisites/" in " ".join(letter.split())
    assert [patch.name for patch in folder.glob("*.patch")] == ["v1-0001-Change-c.patch"]
    apply_as_told(topic, folder, letter)
    assert topic.git("diff", "--name-only", "upstream").split() == ["a.c", "c.c"]
    assert (topic.postgres / "c.c").read_text() == "newest\n"
    recorded = topic.git("format-patch", "--stdout", "--no-signature", "--base=upstream", "-1")
    assert letter.endswith(recorded[recorded.index("base-commit: ") :] + "\n")
    assert letter.count("prerequisite-patch-id: ") == 3


def test_a_pinned_commit_is_named_as_the_base(topic):
    commit = topic.git("commit-tree", "-m", "Upstream's own", "upstream^{tree}")
    topic.git("branch", "theirs", commit)
    pin = f'version = "1.0"\nurl = "{topic.postgres}"\ncommit = "{commit}"\n'
    (topic.root / "upstream.toml").write_text(pin)
    _, letter = mailed(topic, "one")
    assert letter.endswith(f"\nbase-commit: {commit}\n")
    assert "tarball" not in letter


def test_edited_letter_is_kept(topic):
    topic.run("mail", "one", "-v", 1)
    letter = topic.root / "build/mail/one-v1/v1-0000-cover-letter.txt"
    letter.write_text("precious")
    assert "is not empty" in topic.run("mail", "one", "-v", 1, status=1)
    assert letter.read_text() == "precious"


def test_what_cannot_be_mailed(topic):
    assert "Choose from: one, two" in topic.run("mail", "three", "-v", 1, status=1)
    assert "two/README.md" in topic.run("mail", "two", "-v", 1, status=1)
    topic.commit("More", "b.c", "more\n")
    assert "not exported" in topic.run("mail", "one", "-v", 1, status=1)


def test_the_limit_counts_the_whole_letter(topic):
    room = 699 - len(LETTER.split())
    (topic.patches / "one/README.md").write_text(f"{SOURCE}\n{'word ' * (room + 1)}")
    assert "would have 700 words" in topic.run("mail", "one", "-v", 1, status=1)
    assert not (topic.root / "build/mail/one-v1").exists()
    (topic.patches / "one/README.md").write_text(f"{SOURCE}\n{'word ' * room}")
    assert len(mailed(topic, "one")[1].split()) == 699


@pytest.fixture
def letter_of(monkeypatch, tmp_path):
    """A function from a cover letter to the part of the mail that needs no git."""
    monkeypatch.setattr(paths, "DATA", tmp_path)
    monkeypatch.setattr(paths, "PATCHES", tmp_path / "patches")
    monkeypatch.setattr(headline, "RESULTS", tmp_path / "results.md")
    headline.RESULTS.write_text(RESULTS)
    (folder := paths.PATCHES / "one").mkdir(parents=True)
    (folder / "0001-x.patch").write_text("Subject: [PATCH] =?UTF-8?q?F=C3=BCr?=\n the rest\n")

    def letter(text):
        (folder / "README.md").write_text(text)
        return mail.within_limits("one", mail.draft("one", 1))

    return letter


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must start with the topic's title"),
        ("Text.\n\n# A", "must start with the topic's title"),
        ("# A\n\nHeadline: Outage after INSERT", "unknown.* closest is 'Outage after COPY'"),
        ("# A\n\nHeadline:", "'' of .* is unknown"),
        ("# A\n\nHeadline: Redo", "ambiguous: 2 rows"),
        ("# A\n\nHeadline: Lost\nHeadline: Vague", "has 2 lines"),
        ("# A\n\nHeadline: Lost", "one row for the report 'lost'.* has 0"),
        ("# A\n\nHeadline: Vague", "'prose' .* one piece of code"),
        ("# A\n\n| a |\n| --- |\n| b |", "README.md, line 3: a mail cannot show a table"),
        (f"# A\n\nSee {'x' * 73}.", "a line of 74 columns"),
    ],
)
def test_bad_letter(letter_of, text, cause):
    with pytest.raises(Failure, match=cause):
        letter_of(text)


@pytest.mark.parametrize(
    "line", ["Headline: Outage after COPY ", "**Headline:** **Outage** after `COPY`"]
)
def test_the_headline_as_people_write_it(letter_of, line):
    assert "  Speedup:    3.21 (2.66-4.25)\n" in letter_of(f"# A\n{line}\nText.")


def test_conditions_that_refer_to_rows_above_are_spelled_out(letter_of):
    assert "Conditions: Disk, fsync on, cold\n" in letter_of("# A\nHeadline: Outage of a restore")


def test_a_long_command_is_continued_as_a_shell_reads_it(letter_of):
    letter = letter_of("# A\nHeadline: Outage of a standby")
    command = re.search(r"\./pgseries bench(.*\\\n)+.*", letter)[0]
    read = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
    options = f"-w {WORKLOADS} --scale 0.3 --client-pairs 0"
    assert read.splitlines() == shlex.split(f"./pgseries bench {options}")


def test_subjects_are_folded_and_decoded(letter_of):
    letter = letter_of(f"# {'Long ' * 12}title")
    assert letter.startswith(f"Subject: [PATCH v1 0/1]{' Long' * 9}\n Long Long Long title\n\n")
    assert "  0001 Für the rest\n" in letter


@pytest.mark.parametrize("name", topics.names())
def test_each_real_letter_is_within_the_limits(name):
    """What git adds has a fixed shape, so this needs no release."""
    from_git = ["  100 files changed, 10000 insertions(+), 1000 deletions(-)"]
    from_git += [f"base-commit: {'0' * 40}"]
    from_git += [f"prerequisite-patch-id: {'0' * 40}" for _ in topics.patches(*topics.bases(name))]
    letter = mail.within_limits(name, [*mail.draft(name, 10), *from_git])
    assert len(letter.split()) < 700
    assert max(map(len, letter.splitlines())) <= 72


def test_the_installed_tool_carries_the_figures():
    wheel = tomllib.loads((TOOLS.parent / "pyproject.toml").read_text())
    carried = wheel["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    page = headline.RESULTS.relative_to(paths.DATA)
    assert carried[str(page)] == f"pgseries/data/{page}"
