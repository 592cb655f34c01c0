"""The parts of `check`: the ways in which the series is built and tested.

A part is a function that returns what it found, or raises Failure. Its docstring is its help.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pgseries.build import dist, flavors, root
from pgseries.series import git, topics
from pgseries.server import cluster
from pgseries.system import account, packages, paths, shell
from pgseries.system.ui import Failure
from pgseries.verify import selection, switch, testing
from pgseries.verify.tools import trials

TEST = flavors.TEST
NO_LIBRARIES = f"{flavors.BARE} {flavors.TESTED}"  # for targets of which only the C library is here
JOBS = f"-j{len(os.sched_getaffinity(0))}"
FUZZER_FLAGS = (
    "-O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -fwrapv "
    "-fno-strict-aliasing -D_GNU_SOURCE -Isrc/include -I../src/src/include -I../src "
    "-Wall -Werror -Wno-ignored-attributes"  # pg_config.h names gcc's printf attribute
)
FUZZER_OPTIONS = "-max_total_time=60 -max_len=8197 -len_control=0 -use_value_profile=1"


@cache
def whole_series() -> str:
    """Its tree, as at the start: postgres/ may be edited meanwhile."""
    return git.git("rev-parse", "HEAD^{tree}")


@contextmanager
def built(home: str, options: str, cc: str = "", tree: str = "", /, **env: str) -> Iterator[Path]:
    with flavors.locked(home) as work:
        flavors.configure(home, tree or whole_series(), options, cc)
        flavors.step(f"Building {home}", home, ["ninja", "all", "testprep"], **env)
        yield work


def test(home: str, names: list[str] | None = None, /, **env: str) -> str:
    """By default, run the regression suite and the series' modules."""
    names = names or ["regress", *selection.modules(whole_series())]
    counts = testing.test_postgres(home, names, **env)
    return f"{counts['passed']} passed, {counts['skipped']} skipped"


def take_turn(home: str, name: str, tree: str, choose: Callable[[], list[str]]) -> str:
    """Build and test in a folder that the next tree will use, so save the logs of a failure."""
    try:
        with built(home, TEST, "", tree):
            return test(home, choose())
    except Failure as error:
        logs, message = paths.build_dir("logs"), str(error)
        shutil.rmtree(logs / name, ignore_errors=True)
        for path in [*logs.glob(f"*-{home}.log"), *flavors.work_dir(home).glob("obj/testrun")]:
            saved = path.rename(paths.build_dir("logs", name) / path.name)
            message = message.replace(str(path), str(saved))
        raise Failure(message) from error


def trees_of_commit(name: str) -> tuple[str, ...]:
    """With the patch, and before it."""
    *below, patch = flavors.partial_flavors()[name]
    if patch.parent.name == topics.BUGFIXES:
        return testing.tree_of_bugfix(patch), git.tree_with([])
    return git.tree_with([*below, patch]), git.tree_with(below)


def commit(name: str, tree: str, before: str) -> str:
    """Each patch on top of those that it builds on: no warning, and its own tests

    A patch is built on those before it in its topic, and on the topics that this builds on. A
    patch of bugfixes is built alone on the release. The tests are those whose files the patch
    touches; if there are none, those of the patches under it, or else the regression suite.
    """

    def tests_since(base: str) -> list[str]:
        return selection.tests_of("commits", selection.changed_files(tree, base))

    def choose() -> list[str]:
        return tests_since(before) or tests_since(git.UPSTREAM) or ["regress"]

    return take_turn("commits", name.replace("/", "-"), tree, choose)


def topic(name: str, tree: str) -> str:
    """Each topic with only those that it builds on: the regression suite and their tests

    Each patch of bugfixes must also apply alone to the release.
    """

    def choose() -> list[str]:
        return ["regress", *selection.tests_of("topics", selection.changed_files(tree))]

    return take_turn("topics", name, tree, choose)


def debian_packages() -> str:
    """The Debian packages in a throwaway root: from stock to ours, a crash, and back; lintian

    Ours and stock's are built without Debian's tests, and stock is installed. Its cluster uses
    XML, JIT with inlining, PL/pgSQL, PL/Python, and pg_rational built against stock. The steps
    restart stock, upgrade to ours with apt, kill the server, and go back with apt, and the data
    changes between them. After each, the right version must run, amcheck must pass, and a query
    and a dump must give what they gave before it. lintian must find no error that stock lacks.

    The log is build/logs/testing-switch.log. After a failed step, the root stays in
    build/work/switch/.
    """
    return switch.packages()


def autoconf() -> str:
    """The source tarball of `dist`: ./configure, make check, and the series' modules"""
    with flavors.locked("autoconf") as work:
        shutil.rmtree(work / "obj", ignore_errors=True)
        dist.pack_source("postgresql", work / "source.tar.gz")
        options = ["--enable-cassert", "--enable-injection-points", "--enable-tap-tests"]
        configure = ["./configure", *options, "CC=ccache cc", "CFLAGS=-Og"]
        make = ["make", "-s", "COPT=-Werror", f"PROVE_FLAGS={JOBS}"]
        checks = [[*make, "-C", folder, "check"] for folder in selection.module_folders("HEAD")]
        account.give(work / "obj")
        unpack = ["tar", "-xf", "../source.tar.gz", "--strip-components=1"]
        flavors.step("Building autoconf", "autoconf", unpack, configure, [*make, JOBS])
        try:
            output = flavors.step("Testing autoconf", "autoconf", [*make, "check"], *checks)
        finally:
            cluster.stop_servers_under(work / "obj")
    return f"{len(re.findall(r'# All [0-9]+ tests passed|Result: PASS', output))} suites passed"


def headers() -> str:
    """Upstream's headerscheck, as C and as C++, on the headers that the series touches"""
    names = [name for name in selection.changed_files(whole_series()) if name.endswith(".h")]
    with built("test", TEST) as work, cluster.scratch_dir(paths.build_dir("scratch")) as ours:
        src = work / "src"
        (ours / "contrib").mkdir()
        shell.output(["cp", "--parents", *names, ours], cwd=src)
        script = src / "src/tools/pginclude/headerscheck"
        runs: list[shell.Command] = [[script, ours], [script, "--cplusplus", ours]]
        # Without LLVM, meson looks at no C++ compiler, and leaves this macro undefined.
        flags = f"-Werror -I{src}/src/include -DPG_CXX_PRINTF_ATTRIBUTE=gnu_printf"
        flavors.step("Checking headers", "test", *runs, EXTRAFLAGS=flags)
    return f"{len(names)} headers"


def manual() -> str:
    """The SGML manual, validated and built as HTML"""
    with flavors.locked("manual") as work:
        flavors.configure("manual", whole_series(), f"{flavors.BARE} -Ddocs=enabled")
        flavors.step("Building the manual", "manual", ["ninja", "html"])
    return f"{len(list(work.glob('obj/doc/src/sgml/html/*.html')))} pages"


def clang() -> str:
    """Built with clang"""
    with built("clang", TEST, "clang"):
        return test("clang")


def sanitizers() -> str:
    """With AddressSanitizer and UndefinedBehaviorSanitizer"""
    env = {
        # The server frees its memory by exiting, and measures its depth by stack addresses.
        "ASAN_OPTIONS": "abort_on_error=1:detect_leaks=0:detect_stack_use_after_return=0",
        "UBSAN_OPTIONS": "abort_on_error=1:halt_on_error=1:print_stacktrace=1",
    }
    with built("sanitizers", f"{TEST} -Db_sanitize=address,undefined -Db_lundef=false", **env):
        return test("sanitizers", **env)


def fuzz() -> str:
    """A minute of libFuzzer on page compaction, against the reference, with both sanitizers

    tests/fuzz_pagecompact.c gives arbitrary page bytes to each planner, and compares the page or
    the error with test_pagecompact's reference. A failing input is saved as build/fuzz/crash-HASH.
    `build/fuzz/fuzzer FILE` repeats that, and `build/fuzz/fuzzer build/fuzz/corpus` goes on from
    the kept corpus until it is stopped.
    """
    findings = account.give(paths.build_dir("fuzz"))
    corpus, program = account.give(findings / "corpus"), findings / "fuzzer"
    with built("test", TEST) as work:
        pages = work.glob("src/src/backend/storage/page/*page*.c")
        sources = [shutil.copyfile(paths.FUZZER, findings / "fuzzer.c"), *sorted(pages)]
        # The server's objects supply elog() and palloc(). Of two definitions, the first counts.
        inputs = flavors.step("Listing", "test", ["ninja", "-t", "query", "src/backend/postgres"])
        objects = re.findall(r"(?m)\bsrc/\S+\.[oa]$|/\S+\.so$", inputs)
        server = ["-Wl,-zmuldefs,--start-group", *objects, "-Wl,--end-group"]
        output = flavors.step(
            "Fuzzing page compaction",
            "test",
            ["clang", *FUZZER_FLAGS.split(), "-o", program, *sources, *server],
            [program, *FUZZER_OPTIONS.split(), f"-artifact_prefix={findings}/", corpus],
        )
    runs, planners = re.findall(r"Done (\d+) runs", output), re.findall("Planners: (.*)", output)
    return f"{int(runs[0]):,} pages; {planners[0]}"


def thirty_two_bit() -> str:
    """Built for i686

    It has no optional libraries, and the tests that trace the server's system calls are skipped.
    """
    with built("32-bit", NO_LIBRARIES, "i686-linux-gnu-gcc"):
        return test("32-bit")


def segments() -> str:
    """With relation segments of six blocks

    Tests that need a table or an extent within one segment are skipped.
    """
    with built("segments", f"{TEST} -Dsegsize_blocks=6"):
        return test("segments")


def blocks() -> str:
    """With blocks of 32 kB; without the regression suite, whose plans assume 8 kB

    The test of writeback batches is skipped.
    """
    with built("blocks", f"{TEST} -Dblocksize=32"):
        return test("blocks", selection.modules(whole_series()))


def io_uring() -> str:
    """With io_method=io_uring"""
    with built("test", TEST):
        return test("test", PG_TEST_INITDB_EXTRA_OPTS="-c io_method=io_uring")


def forced_workers() -> str:
    """The tests of recovery, upstream's too, with 1, 2, 3 and 8 replay workers that pause

    The tests that the topic workers adds are left out, since they choose their own workers.
    """
    modules = selection.modules(whole_series())
    suites = [name for name in modules if re.search("recovery|re(play|store)", name)]
    added = selection.files_of_topic("workers", "A")
    found = []
    with built("test", TEST) as work:
        theirs = selection.tests_of("test", added)
        ours = [each.name for each in selection.listed("test") if each.suite in suites]
        names = ["recovery", *(name for name in ours if name not in theirs)]
        config = work / "workers.conf"
        for count in (1, 2, 3, 8):
            config.write_text(
                f"pgseries.replay_workers = {count}\npgseries.debug_replay_workers = delay\n"
                "autovacuum_worker_slots = 16\n"
            )
            found.append(f"{count}: {test('test', names, TEMP_CONFIG=str(config))}")
    return "; ".join(found)


def configure_for(home: str, system: str, cpu: str, triplet: str, options: str) -> None:
    machine = flavors.work_dir(home) / "machine.ini"
    machine.write_text(
        f"[binaries]\nc = ['ccache', '{triplet}-gcc']\nar = '{triplet}-ar'\n"
        f"windres = '{triplet}-windres'\ndlltool = '{triplet}-dlltool'\n"
        f"[host_machine]\nsystem = '{system}'\ncpu_family = '{cpu}'\ncpu = '{cpu}'\n"
        "endian = 'little'\n"
    )
    flavors.configure(home, whole_series(), f"{options} --cross-file={machine}")


def aarch64() -> str:
    """The compaction tests on aarch64, under qemu-user"""
    with flavors.locked("aarch64") as work:
        prefix, logs = paths.build_root() / "aarch64", work / "obj" / "testrun"
        for folder in (prefix, logs):
            shutil.rmtree(folder, ignore_errors=True)
        configure_for("aarch64", "linux", "aarch64", "aarch64-linux-gnu", NO_LIBRARIES)
        everything = ["ninja", "all", "install-test-files"]
        flavors.step("Building aarch64", "aarch64", everything, flavors.INSTALL)
        # The programs start each other. Scripts in their place spare the system a binfmt rule.
        pg_regress = next(prefix.rglob("pg_regress"))
        for program in [*prefix.glob("bin/*"), pg_regress]:
            real = program.rename(f"{program}.aarch64")
            emulate = f'qemu-aarch64 -L /usr/aarch64-linux-gnu -0 {program} {real} "$@"'
            program.write_text(f"#!/bin/sh\nexec {emulate}\n")
            program.chmod(0o755)
        tests = sorted(work.glob("src/src/test/modules/test_pagecompact/t/*.pl"))
        try:
            output = flavors.step(
                "Testing aarch64",
                "aarch64",
                ["prove", JOBS, "-I../src/src/test/perl", *tests],
                PATH=f"{prefix}/bin:{account.environment()['PATH']}",
                PG_REGRESS=str(pg_regress),
                TESTDATADIR=str(account.give(logs)),
                TESTLOGDIR=str(logs / "log"),
            )
        finally:
            cluster.stop_servers_under(logs)
    if "Result: PASS" not in output:
        raise Failure("prove ran no test.")
    return f"{len(tests)} passed"


def mingw() -> str:
    """The server and the series' modules, compiled and linked for Windows but not run"""
    options = NO_LIBRARIES.replace("-Doptimization=g", "-Doptimization=0 -Db_pch=true")
    files = "\n".join(selection.changed_files(whole_series()))
    sources = re.finditer(r"((?:src/test/modules|contrib)/(\w+)/\2)\.c\b", files)
    modules = [f"{source[1]}.dll" for source in sources]
    with flavors.locked("mingw"):
        configure_for("mingw", "windows", "x86_64", "x86_64-w64-mingw32", options)
        flavors.step("Building mingw", "mingw", ["ninja", "src/backend/postgres.exe", *modules])
    return "no warning"


def tools() -> str:
    """Restores and standbys with pgBackRest, pg_receivewal and Barman; a failover under Patroni

    Standbys and restores run with pgseries.restore_workers at 1 and at 4, under the load of
    `crash --standby`. Each copy's dump must equal the primary's, and each must have restored at
    least six segments. Logs are in build/logs/tools/.

    The tools come from Debian's unstable release, since Debian 12's pgBackRest refuses PostgreSQL
    18. They are unpacked into build/tools with their libraries, about 240 MB, and nothing is
    installed. Delete that folder to get newer versions. Patroni, etcd and their two servers listen
    on free ports of 127.0.0.1, and etcd has no password.
    """
    return trials.run(flavors.build("patched").bin)


GROUPS: dict[str, Callable[..., str]] = {"commits": commit, "topics": topic}
PARTS = {
    "autoconf": autoconf,
    "headers": headers,
    "manual": manual,
    "clang": clang,
    "sanitizers": sanitizers,
    "fuzz": fuzz,
    "32-bit": thirty_two_bit,
    "segments": segments,
    "blocks": blocks,
    "io_uring": io_uring,
    "forced-workers": forced_workers,
    "aarch64": aarch64,
    "mingw": mingw,
    "tools": tools,
    "packages": debian_packages,  # last, since its result is not saved
}
PACKAGES = {
    "autoconf": packages.AUTOCONF,
    "headers": packages.HEADERS,
    "manual": packages.MANUAL,
    "clang": packages.CLANG,
    "fuzz": packages.FUZZ,
    "32-bit": packages.I386,
    "aarch64": packages.AARCH64,
    "mingw": packages.MINGW,
    "packages": root.TOOLS,
}
