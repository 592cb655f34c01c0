"""The test command: lint, the tooling's tests, and PostgreSQL's suites."""

import json
import os
import re
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from pgseries.build import flavors
from pgseries.series import git, patchset, topics
from pgseries.server import cluster
from pgseries.system import account, packages, paths, shell
from pgseries.system.ui import Failure, console
from pgseries.verify import selection

PYTHON = [sys.executable, "-m"]
CPUS = len(os.sched_getaffinity(0))
# Tests spend part of their time waiting. PostgreSQL's own CI runs two of its tests on each CPU.
PYTEST_JOBS, MESON_JOBS = CPUS + 1, 2 * CPUS


def lint_tooling() -> None:
    shell.logged(
        "Linting the tooling",
        "lint-tooling",
        [*PYTHON, "ruff", "check"],
        [*PYTHON, "ruff", "format", "--check"],
        [*PYTHON, "mypy"],
        ["shellcheck", "pgseries", ".ci/run", *Path(__file__).parent.rglob("*.sh")],
        cwd=paths.ROOT,
    )


def tree_of_bugfix(patch: Path) -> str:
    try:
        return git.tree_with([patch])
    except Failure as error:
        raise Failure(
            f"{patch.name} does not apply alone to the release, as each patch of "
            f"{topics.BUGFIXES} must.\n{error}"
        ) from error


def tree_of_topic(topic: str) -> str:
    """The release with the topic and those that it builds on. Fails if they do not apply so."""
    for patch in topics.patches(topic) if topic == topics.BUGFIXES else []:
        tree_of_bugfix(patch)
    stack, letter = topics.stack(topic), topics.cover_letter(topic)
    try:
        return git.tree_with(stack)
    except Failure as error:
        advice = f"If {topic} needs other topics, name them in {letter}: 'Builds on: one, two'."
        raise Failure(f"{error}\n{advice}") from error


def check_round_trip() -> None:
    """The patches must be just what an export writes, and each topic must name its bases."""
    patches = patchset.read_patches()
    again = patchset.render(patchset.assemble(git.UPSTREAM, list(patches)))
    if differing := [n for n in sorted(patches | again) if patches.get(n) != again.get(n)]:
        raise Failure(
            f"Apply and export would change {', '.join(differing)}. Run ./pgseries export."
        )
    for topic in topics.names():
        tree_of_topic(topic)
    console.print(
        "The round trip changes no byte, each topic applies on those that it names, "
        "and each bug fix applies alone."
    )


def our_hunks(wanted: str, series: str) -> list[str]:
    """The hunks of pgindent's diff, less those that would only change upstream's own lines."""
    added = set(re.findall(r"(?m)^\+(.*)", series))
    hunks = re.findall(r"(?m)^@@ .*\n(?:(?!--- )[-+ ].*\n)*", f"{wanted}\n")
    changed = {hunk: set(re.findall(r"(?m)^-(.*)", hunk)) for hunk in hunks}
    return [hunk for hunk, lines in changed.items() if not lines or lines & added]


def lint_patches(tree: str, changed: list[str]) -> None:
    git.git("diff", "--check", git.UPSTREAM, tree)
    work = flavors.work_dir("test")
    indent = f"--indent={work}/obj/src/tools/pg_bsd_indent/pg_bsd_indent"
    pgindent = ["src/tools/pgindent/pgindent", indent, "--diff"]
    commands = [[*pgindent, "--check", str(paths.FUZZER)]]
    if c_files := [name for name in changed if name.endswith((".c", ".h"))]:
        commands.append([*pgindent, *c_files])
    if perl := [name for name in changed if name.endswith((".pl", ".pm"))]:
        commands.append(
            ["perlcritic", "--quiet", "--profile=src/tools/perlcheck/perlcriticrc", *perl]
        )
    wanted = shell.logged("Linting the patches", "lint-patches", *commands, cwd=work / "src")
    if hunks := our_hunks(wanted, git.git("diff", git.UPSTREAM, tree, "--", *c_files)):
        raise Failure("pgindent would change this:\n" + "".join(hunks))


def test_tooling(installs: dict[str, flavors.Install], world: bool) -> Counter[str]:
    env = {f"PGSERIES_{name.upper()}_BIN": str(i.bin) for name, i in installs.items()}
    report = paths.build_dir("logs") / "pytest.xml"
    command = [*PYTHON, "pytest", "-q", f"-n{PYTEST_JOBS}", "--dist=worksteal", "--durations=10"]
    command += [f"--junit-xml={report}", *([] if world else ["-m", "not world"])]
    shell.logged(
        "Testing the tooling",
        "pytest",
        command,
        cwd=paths.ROOT,
        env=os.environ | env,
        stop=signal.SIGINT,  # lets the tests stop their servers
    )
    return pytest_counts(report)


def pytest_counts(report: Path) -> Counter[str]:
    """Of a run without failures."""
    cases = ElementTree.parse(report).iter("testcase")
    return Counter("passed" if case.find("skipped") is None else "skipped" for case in cases)


def meson_results(objects: Path) -> list[tuple[str, str]]:
    """The name and the result of each test in meson's last run, without those of the set-up.

    PostgreSQL names its tests "SUITE/TEST". Meson puts the project and the suite before that.
    """
    with (objects / "meson-logs" / "testlog.json").open() as log:
        tests = [(re.split("[ :]", t["name"])[-1], t["result"]) for t in map(json.loads, log)]
    return [(name, result) for name, result in tests if "/" in name]


def failed_tests(objects: Path) -> list[str]:
    """The folder of each, and how it failed or died: in CI, the folder is soon gone."""
    lines = []
    for mark in sorted(objects.glob("testrun/*/*/test.fail")):
        lines.append(str(mark.parent))
        for log in mark.parent.glob("log/regress_log_*"):
            text = log.read_text(errors="replace")
            found = re.findall(r"(?m)\bnot ok .*|^.* at \S+ line \d+\.$", text)
            lines += [f"  {line}" for line in found[:4]]
    return lines


def test_postgres(home: str, ours: list[str], world: bool = False, /, **env: str) -> Counter[str]:
    """Run the named suites and tests, or all. A suite that is named must pass a test."""
    tests = selection.listed(home)
    names = [test.name for test in tests if {test.name, test.suite} & {"setup", *ours}]
    objects = flavors.work_dir(home) / "obj"
    shutil.rmtree(objects / "testrun", ignore_errors=True)  # so that every log is this run's
    # Some upstream tests write beside their scripts.
    for folder in (flavors.work_dir(home) / "src").rglob("t/"):
        account.give(folder)
    command = ["meson", "test", "--no-rebuild", f"--num-processes={MESON_JOBS}"]
    command += [] if world else names
    try:
        flavors.step("Testing PostgreSQL", home, command, **env)
    except Failure as error:
        failed = failed_tests(objects)
        raise Failure("\n".join([str(error), "Files of the failed tests:", *failed])) from error
    finally:
        cluster.stop_servers_under(objects / "testrun")

    # Meson counts a TAP test as passed even if it skipped a part, such as a vector path.
    for log in sorted(objects.glob("testrun/*/*/log/regress_log_*")):
        if (name := f"{log.parents[2].name}/{log.parents[1].name}") in names:
            text = log.read_text(errors="replace")
            for reason in sorted(set(re.findall(r"# (?:skip|SKIP) (.*)", text))):
                console.print(f"Skipped in {name}: {reason}")
    results = meson_results(objects)
    passed = {name.partition("/")[0] for name, result in results if result == "OK"}
    if idle := [suite for suite in ours if "/" not in suite and suite not in passed]:
        raise Failure(f"No test of {idle[0]} ran.")
    return Counter("skipped" if result == "SKIP" else "passed" for _, result in results)


def print_counts(counts: Counter[str]) -> None:
    console.print(f"{counts['passed']} passed, 0 failed, {counts['skipped']} skipped")


def run_topic(topic: str) -> None:
    """The tests are those of the exported patches. They run on postgres/ as it is now."""
    topics.require(topic)
    packages.require(packages.SOURCE | packages.BUILD | packages.TEST)
    patchset.ensure()
    files = selection.files_of_topic(topic)
    flavors.build("test")
    with flavors.locked("test"):
        if names := selection.tests_of("test", files):
            console.print(f"The tests of {topic}: {' '.join(names)}")
        else:
            console.print(f"{topic} has no tests of its own, so the regression suite runs.")
        print_counts(test_postgres("test", names or ["regress"]))


def run(world: bool) -> None:
    needed = packages.SOURCE | packages.BUILD | packages.TEST
    packages.require(needed | packages.DIST if world else needed)
    lint_tooling()
    patchset.ensure()
    check_round_trip()

    names = ["test", "stock", "patched"] if world else ["test"]
    installs = {name: flavors.build(name) for name in names}
    tree = installs["test"].tree
    lint_patches(tree, selection.changed_files(tree))

    counts = test_tooling(installs, world)
    with flavors.locked("test"):
        counts += test_postgres("test", ["regress", "isolation", *selection.modules(tree)], world)
    print_counts(counts)
