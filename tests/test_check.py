"""The matrix, on a made-up release that meson can build."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import TOOLS, Project, mock_program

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


def saved(output):
    return re.findall(r"(?m)^ (\S+) +ok +\d+ s +saved", output)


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
    assert saved(output) == []

    again = buildable.run("check", "commits", "topics", status=1)
    assert results(again) == results(output)
    assert saved(again) == ["one/0001", "one/0004", "one"]
    assert again.count("Building commits ...") == 2  # the two that failed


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


def test_an_interrupted_run_goes_on_where_it_stopped(buildable):
    command = buildable.command("check", "one/0001", "one/0004")
    with subprocess.Popen(
        command,
        env=buildable.env,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL),
    ) as first:
        assert "== one/0004\n" in first.stdout
        first.terminate()
        first.communicate()
    assert first.returncode == 130
    output = buildable.run("check", "one/0001", "one/0004")
    assert results(output) == [("one/0001", "ok"), ("one/0004", "ok")]
    assert saved(output) == ["one/0001"]


def test_each_result_goes_by_its_own_tree(buildable):
    parts = ("one/0001", "one/0004", "one")
    buildable.run("check", *parts)
    (buildable.postgres / "b.c").write_text("amended\n")
    buildable.git("commit", "--all", "--amend", "--no-edit")
    buildable.run("export")
    assert saved(buildable.run("check", *parts)) == ["one/0001"]


def test_fresh_forgets_only_the_parts_that_are_named(buildable):
    buildable.run("check", "one/0001", "one/0004")
    assert saved(buildable.run("check", "--fresh", "one/0001")) == []
    assert saved(buildable.run("check", "one/0001", "one/0004")) == ["one/0001", "one/0004"]


def test_no_result_outlives_what_it_depends_on(buildable, open_dir):
    tools = shutil.copytree(TOOLS, open_dir / "tools")
    mock_program(open_dir / "mocks", "compiler", "echo 1")
    buildable.env |= {"PYTHONPATH": str(tools), "PATH": f"{open_dir}/mocks:{buildable.env['PATH']}"}
    script = tools / "pgseries/verify/switch.sh"
    changes = {
        "the tool": lambda: script.write_text("# edited\n"),
        "a program": lambda: mock_program(open_dir / "mocks", "compiler", "echo 2"),
        "the environment": lambda: buildable.env.update(PKG_CONFIG_PATH=str(open_dir)),
        "a cut file": lambda: [f.write_text("{") for f in buildable.root.glob("build/checked/*/*")],
    }
    buildable.run("check", "one")
    (tools / "pgseries/bench/unused.py").write_text("# which no part reads\n")
    for what, change in changes.items():
        assert saved(buildable.run("check", "one")) == ["one"]
        change()
        assert saved(buildable.run("check", "one")) == [], what


def test_a_whole_part_depends_on_its_tree_and_its_other_inputs(buildable):
    """The fuzzer is replaced by a part that edits its own source whenever it is told to."""
    fuzzer = buildable.root / "tests/fuzz_pagecompact.c"
    fuzzer.parent.mkdir()
    fuzzer.write_text("one")

    def is_saved(part="'found'"):
        program = (
            "from pgseries.verify import check; from pgseries.system.paths import FUZZER\n"
            f"check.PARTS['fuzz'] = lambda: str({part}); check.PACKAGES.clear()\n"
            "check.run(['fuzz'], False)"
        )
        command = [sys.executable, "-P", "-c", program]
        return saved(subprocess.check_output(command, env=buildable.env, text=True)) == ["fuzz"]

    assert [is_saved(), is_saved()] == [False, True]
    fuzzer.write_text("two")
    assert not is_saved("FUZZER.write_text('three')")
    fuzzer.write_text("two")
    assert [is_saved(), is_saved()] == [False, True]
    buildable.commit("More", "b.c", "more\n")
    buildable.run("export")
    assert not is_saved()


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
    assert "build/fuzz/corpus" in project.run("check", "--list", "fuzz")
    assert "Unknown part 'valgrind'" in project.run("check", "--list", "valgrind", status=1)
