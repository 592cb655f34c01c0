"""Which tests belong to a topic or a patch, on a made-up release with upstream's layout."""

import json
import re
import shutil
import tarfile

import pytest

from conftest import Project
from pgseries.verify import selection, testing
from test_check import OPTIONS

SHARED, MIXED = "src/test/modules/shared", "src/test/modules/mixed"
MESON = f"""
project('tiny', 'c')
alias_target('testprep', executable('a', 'a.c'))
sh = find_program('sh')
test('tmp_install', sh, args: ['-c', 'true'], suite: 'setup')
foreach folder : ['src/test/regress', 'src/test/recovery', '{SHARED}', '{MIXED}']
  subdir(folder)
  suite = folder.split('/')[-1]
  place = meson.current_source_dir() / folder
  foreach name : names
    script = 'test ! -f "$2/t/$0.pl" || . "$2/t/$0.pl"'
    test(suite / name, sh, args: ['-c', script, name, '--srcdir', place], suite: suite)
    running = suite + '-running'
    test(running / name, sh, args: ['-c', 'false', name, '--srcdir', place], suite: running)
  endforeach
endforeach
add_test_setup('tmp_install', is_default: true)
"""
RELEASE = {
    "a.c": "int main(void) { return 0; }\n",
    "meson.build": MESON,
    "meson_options.txt": "".join(f"option('{name}', type: 'string')\n" for name in OPTIONS.split()),
    "src/test/regress/meson.build": "names = ['regress']\n",
    "src/test/regress/sql/window.sql": "",
    "src/test/recovery/meson.build": "names = ['001_old', '002_other']\n",
    "src/test/recovery/t/001_old.pl": "",
    "src/test/recovery/t/002_other.pl": "",
    f"{SHARED}/meson.build": "names = []\n",
    f"{MIXED}/meson.build": "names = ['regress', 'isolation', '001_tap']\n",
    f"{MIXED}/specs/race.spec": "",
}
SERIES = {
    "base": [{"src/test/perl/Library.pm": "", "src/test/modules/shim/shim.c": ""}],
    "bugfixes": [
        {"src/test/regress/sql/window.sql": "SELECT;\n"},
        {"src/test/recovery/t/001_old.pl": "true\n", f"{MIXED}/expected/race_1.out": ""},
    ],
    "first": [{f"{SHARED}/meson.build": "names = ['001_a']\n", f"{SHARED}/t/001_a.pl": ""}],
    "second": [
        {f"{SHARED}/meson.build": "names = ['001_a', '002_b']\n", f"{SHARED}/t/002_b.pl": ""},
        {f"{SHARED}/t/Helper.pm": ""},
        {"b.c": ""},
    ],
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(scope="session")
def model(models):
    write(release := models / "with-tests", RELEASE)
    with tarfile.open(tarball := models / "with-tests.tar.bz2", "w:bz2") as tar:
        tar.add(release, release.name)
    project = Project(models / "selecting")
    project.pin(tarball, tarball.as_uri())
    project.run("apply")
    for topic, patches in SERIES.items():
        project.commit(f"topic: {topic}")
        for files in patches:
            write(project.postgres, files)
            project.commit("Step")
    project.run("export")
    (project.patches / "second/README.md").write_text("Builds on: base, first\n")
    return project


@pytest.fixture
def tested(project, model):
    shutil.copy(model.root / "upstream.toml", project.root)
    return project.copy_from(model)


def ran(project, home):
    """By meson's own log."""
    log = project.root / f"build/work/{home}/obj/meson-logs/testlog.json"
    names = [
        re.split("[ :]", json.loads(line)["name"])[-1] for line in log.read_text().splitlines()
    ]
    assert names.pop(0) == "tmp_install"
    return sorted(names)


def test_a_topic_gets_the_tests_whose_files_it_touches(tested):
    expected = {
        "bugfixes": ["mixed/isolation", "recovery/001_old", "regress/regress"],
        "first": ["shared/001_a"],
        "second": ["shared/002_b"],
        "base": ["regress/regress"],
    }
    for topic, names in expected.items():
        output = tested.run("test", topic)
        assert ran(tested, "test") == names
        assert f"{len(names)} passed, 0 failed" in output
        assert ("has no tests of its own" in output) == (topic == "base")


def test_a_topic_is_tested_with_uncommitted_edits(tested):
    (tested.postgres / SHARED / "t/002_b.pl").write_text("exit 1\n")
    assert "Testing PostgreSQL failed" in tested.run("test", "second", status=1)
    assert "1 passed" in tested.run("test", "first")


def test_check_chooses_alike(tested):
    expected = {
        "base/0001": ["regress/regress"],
        "bugfixes/0002": ["mixed/isolation", "recovery/001_old"],
        "second/0001": ["shared/002_b"],
        "second/0002": ["shared/001_a", "shared/002_b"],  # it touches only their helper
        "second/0003": ["shared/001_a", "shared/002_b"],  # those of the patches under it
    }
    for patch, names in expected.items():
        tested.run("check", patch)
        assert ran(tested, "commits") == names
    tested.run("check", "second")
    assert ran(tested, "topics") == ["regress/regress", "shared/001_a", "shared/002_b"]


def test_a_bug_fix_is_built_without_the_others(tested):
    tested.run("check", "bugfixes/0002")
    src = tested.root / "build/work/commits/src"
    assert (src / "src/test/recovery/t/001_old.pl").read_text() == "true\n"
    assert (src / "src/test/regress/sql/window.sql").read_text() == ""


def test_a_test_that_meson_does_not_run_is_a_failure(tested):
    tested.commit("Forget to list it", f"{SHARED}/t/003_c.pl", "")
    tested.run("export")
    for command in (["test", "second"], ["check", "second/0004"]):
        assert f"no test that runs {SHARED}/t/003_c.pl" in tested.run(*command, status=1)


def test_a_module_without_tests_is_no_suite(model, monkeypatch):
    monkeypatch.setattr(selection.git, "git", model.git)
    assert selection.modules("HEAD") == ["mixed", "shared"]


def test_what_cannot_be_tested(series):
    assert "Unknown topic 'three'. Choose from: one, two" in series.run("test", "three", status=1)
    assert "not both" in series.run("test", "one", "--world", status=2)


def test_pgindent_judges_only_the_series_lines():
    theirs, ours = "@@ -1 +1 @@\n-int  a;\n+int a;\n", "@@ -9 +9 @@\n-int  b;\n+int b;\n"
    wanted = f"--- x.c\n+++ y\n{theirs}--- z.c\n+++ y\n{ours}"
    assert testing.our_hunks(wanted, " int  a;\n+int  b;\n") == [ours]
