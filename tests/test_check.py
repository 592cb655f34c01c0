"""The matrix, on a made-up release that meson can build."""

import re
from pathlib import Path

import pytest

OPTIONS = "readline zlib icu lz4 zstd liburing ssl cassert injection_points tap_tests"
MESON = """
project('tiny', 'c', default_options: ['warning_level=1'])
program = executable('a', 'a.c')
alias_target('testprep', program)
test('setup', find_program('true'), suite: 'setup')
test('regress/regress', program, suite: 'regress')
"""


@pytest.fixture
def buildable(project):
    """The second patch draws a warning, the third fails its test, and the fourth mends both."""
    project.run("apply")
    options = "".join(f"option('{name}', type: 'string')\n" for name in OPTIONS.split())
    project.commit("topic: one")
    (project.postgres / "meson_options.txt").write_text(options)
    (project.postgres / "meson.build").write_text(MESON)
    for number, body in enumerate(["return 0;", "int unused; return 0;", "return 1;", ""]):
        project.commit(f"Step {number}", "a.c", f"int main(void) {{ {body} }}\n")
    project.run("export")
    return project


def results(output):
    return re.findall(r"(?m)^ (\S+) +(ok|FAILED) +\d+ s", output)


def test_each_commit_is_judged_alone(buildable):
    output = buildable.run("check", "commits", "topics", status=1)
    assert results(output) == [
        ("one/0001", "ok"),
        ("one/0002", "FAILED"),
        ("one/0003", "FAILED"),
        ("one/0004", "ok"),
        ("one", "ok"),
    ]
    assert "unused variable" in output
    log = re.findall(r"Log: (.*)", output)[0]
    assert "unused variable" in Path(log).read_text()  # though later commits were built since
    assert "These parts failed, for the reasons above: one/0002 one/0003" in output


def test_one_part_by_name(buildable):
    assert results(buildable.run("check", "one/0004")) == [("one/0004", "ok")]


def test_a_module_whose_tests_do_not_run_fails(buildable):
    (buildable.postgres / "src/test/modules/forgotten").mkdir(parents=True)
    buildable.commit("Add a module", "src/test/modules/forgotten/meson.build", "\n")
    buildable.run("export")
    assert "No test of forgotten ran" in buildable.run("check", "one", status=1)


def test_commits_must_be_exported(buildable):
    buildable.commit("More", "b.c", "more\n")
    assert "not exported" in buildable.run("check", "commits", status=1)


def test_unknown_part_is_refused_before_any_work(series):
    output = series.run("check", "one", "valgrind", status=1)
    assert "Unknown part 'valgrind'" in output
    assert "sanitizers" in output
    assert "== one" not in output


def test_list(project):
    names = [line.split()[0] for line in project.run("check", "--list").splitlines()]
    assert {"commits", "topics", "autoconf", "32-bit", "aarch64", "mingw"} <= set(names)
