"""The matrix, on a made-up release that meson can build."""

import re
from pathlib import Path

import pytest

from conftest import Project, mock_program

OPTIONS = "readline zlib icu lz4 zstd liburing ssl cassert injection_points tap_tests"
MESON = """
project('tiny', 'c', default_options: ['warning_level=1'])
program = executable('a', 'a.c')
alias_target('testprep', program)
add_test_setup('tmp_install', is_default: true)
test('setup', find_program('true'), suite: 'setup')
test('regress/regress', program, suite: 'regress')
test('regress/skipped', find_program('sh'), args: ['-c', 'exit 77'], suite: 'regress')
"""


@pytest.fixture(scope="session")
def model(models, model_tarball):
    """The second patch draws a warning, the third fails its test, and the fourth mends both."""
    project = Project(models / "buildable")
    project.pin(model_tarball, model_tarball.as_uri())
    project.run("apply")
    options = "".join(f"option('{name}', type: 'string')\n" for name in OPTIONS.split())
    project.commit("topic: one")
    (project.postgres / "meson_options.txt").write_text(options)
    (project.postgres / "meson.build").write_text(MESON)
    for number, body in enumerate(["return 0;", "int unused; return 0;", "return 1;", ""]):
        project.commit(f"Step {number}", "a.c", f"int main(void) {{ {body} }}\n")
    project.run("export")
    return project


@pytest.fixture
def buildable(project, model):
    return project.copy_from(model)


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
    output = buildable.run("check", "one/0004")
    assert results(output) == [("one/0004", "ok")]
    assert "1 passed, 1 skipped" in output


def test_a_topic_without_tests_is_checked_on_its_base(buildable):
    buildable.commit("topic: two")
    buildable.commit("Say it", "a.c", "int main(void) { return 0; }\n")
    buildable.run("export")
    (buildable.patches / "two/README.md").write_text("Builds on: one\n")
    output = buildable.run("check", "two/0001", "two")
    assert results(output) == [("two/0001", "ok"), ("two", "ok")]


def test_parts_go_on_beside_a_package_that_conflicts(buildable, open_dir):
    mocks = open_dir / "mocks"
    mock_program(mocks, "i686-linux-gnu-gcc", "exit 1")
    mock_program(mocks, "apt-get", 'echo "Remv gcc-multilib [4:12.2.0-3]"')
    mock_program(mocks, "sudo", '[ "$1" != -n ] || shift; exec "$@"')
    buildable.env["PATH"] = f"{mocks}:{buildable.env['PATH']}"
    output = buildable.run("check", "32-bit", "one", status=1)
    assert results(output) == [("32-bit", "FAILED"), ("one", "ok")]
    assert "conflicts with gcc-multilib" in output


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
