"""The reviewer's matrix: the series built and tested in many ways.

A part is a function that returns what it found, or raises Failure. Its docstring is its help.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from time import monotonic

from rich.table import Table

from pgseries.build import dist, flavors, root
from pgseries.series import git, patchset, topics
from pgseries.server import cluster
from pgseries.system import account, packages, paths, shell
from pgseries.system.ui import Failure, console
from pgseries.verify import switch, testing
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


def own_suites(tree: str, base: str = git.UPSTREAM) -> list[str]:
    return testing.modules(testing.changed_files(tree, base))


@contextmanager
def built(home: str, options: str, cc: str = "", tree: str = "", /, **env: str) -> Iterator[Path]:
    with flavors.locked(home) as work:
        flavors.configure(home, tree or whole_series(), options, cc)
        flavors.step(f"Building {home}", home, ["ninja", "all", "testprep"], **env)
        yield work


def test(home: str, suites: list[str] | None = None, /, **env: str) -> str:
    """By default, run the regression suite and the series' own."""
    counts = testing.test_postgres(home, suites or ["regress", *own_suites(whole_series())], **env)
    return f"{counts['passed']} passed, {counts['skipped']} skipped"


def take_turn(home: str, name: str, tree: str, suites: list[str]) -> str:
    """Build and test in a folder that the next tree will use, so save the logs of a failure."""
    try:
        with built(home, TEST, "", tree):
            return test(home, suites)
    except Failure as error:
        logs, message = paths.build_dir("logs"), str(error)
        shutil.rmtree(logs / name, ignore_errors=True)
        for path in [*logs.glob(f"*-{home}.log"), *flavors.work_dir(home).glob("obj/testrun")]:
            saved = path.rename(paths.build_dir("logs", name) / path.name)
            message = message.replace(str(path), str(saved))
        raise Failure(message) from error


def commit(name: str) -> str:
    """Each patch on top of those that it builds on: no warning, and its own tests"""
    patches = flavors.partial_flavors()[name]
    tree, before = git.tree_with(patches), git.tree_with(patches[:-1])
    suites = own_suites(tree, before) or own_suites(tree) or ["regress"]
    return take_turn("commits", name.replace("/", "-"), tree, suites)


def topic(name: str) -> str:
    """Each topic with only those that it builds on: the regression suite and their tests"""
    tree = git.tree_with(topics.stack(name))
    return take_turn("topics", name, tree, ["regress", *own_suites(tree)])


def autoconf() -> str:
    """The source tarball of `dist`: ./configure, make check, and the series' modules"""
    with flavors.locked("autoconf") as work:
        shutil.rmtree(work / "obj", ignore_errors=True)
        dist.pack_source("postgresql", work / "source.tar.gz")
        options = ["--enable-cassert", "--enable-injection-points", "--enable-tap-tests"]
        configure = ["./configure", *options, "CC=ccache cc", "CFLAGS=-Og"]
        make = ["make", "-s", "COPT=-Werror", f"PROVE_FLAGS={JOBS}"]
        checks = [[*make, "-C", f"src/test/modules/{name}", "check"] for name in own_suites("HEAD")]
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
    names = [name for name in testing.changed_files(whole_series()) if name.endswith(".h")]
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
    """A minute of libFuzzer on page compaction, against the reference, with both sanitizers"""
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
    """Built for i686"""
    with built("32-bit", NO_LIBRARIES, "i686-linux-gnu-gcc"):
        return test("32-bit")


def segments() -> str:
    """With relation segments of six blocks"""
    with built("segments", f"{TEST} -Dsegsize_blocks=6"):
        return test("segments")


def blocks() -> str:
    """With blocks of 32 kB; without the regression suite, whose plans assume 8 kB"""
    with built("blocks", f"{TEST} -Dblocksize=32"):
        return test("blocks", own_suites(whole_series()))


def io_uring() -> str:
    """With io_method=io_uring"""
    with built("test", TEST):
        return test("test", PG_TEST_INITDB_EXTRA_OPTS="-c io_method=io_uring")


def forced_workers() -> str:
    """The tests of recovery, upstream's too, with 1, 2, 3 and 8 replay workers that pause"""
    ours = [
        name for name in own_suites(whole_series()) if re.search("recovery|re(play|store)", name)
    ]
    suites = ["recovery", *(name for name in ours if name != "test_replay_workers")]
    found = []
    with built("test", TEST) as work:
        config = work / "workers.conf"
        for count in (1, 2, 3, 8):
            config.write_text(
                f"pgseries.replay_workers = {count}\npgseries.debug_replay_workers = delay\n"
                "autovacuum_worker_slots = 16\n"
            )
            found.append(f"{count}: {test('test', suites, TEMP_CONFIG=str(config))}")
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
    files = "\n".join(testing.changed_files(whole_series()))
    modules = [f"{m[1]}.dll" for m in re.finditer(r"(src/test/modules/(\w+)/\2)\.c\b", files)]
    with flavors.locked("mingw"):
        configure_for("mingw", "windows", "x86_64", "x86_64-w64-mingw32", options)
        flavors.step("Building mingw", "mingw", ["ninja", "src/backend/postgres.exe", *modules])
    return "no warning"


def tools() -> str:
    """Restores and standbys with pgBackRest, pg_receivewal and Barman; a failover under Patroni"""
    return trials.run(flavors.build("patched").bin)


GROUPS = {"commits": commit, "topics": topic}
PARTS = {
    "packages": switch.packages,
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


def describe() -> None:
    for name, function in (GROUPS | PARTS).items():
        console.print(f"{name:14} {function.__doc__}")


def select(names: list[str]) -> dict[str, Callable[[], str]]:
    """A group stands for its members, each of which can also be named."""
    members = {"commits": list(flavors.partial_flavors()), "topics": topics.names()}
    known = {n: partial(GROUPS[group], n) for group in GROUPS for n in members[group]} | PARTS
    names = [each for name in names or list(known) for each in members.get(name, [name])]
    if unknown := [name for name in names if name not in known]:
        raise Failure(
            f"Unknown part {unknown[0]!r}. Choose from: {', '.join([*GROUPS, *PARTS])}; "
            "or name a topic, or a patch as TOPIC/0001."
        )
    return {name: known[name] for name in names}


def install_packages(names: list[str]) -> dict[str, Failure]:
    """Ask any questions now, not hours into the run. Return why some parts cannot run."""
    obstacles = {}
    for name in names:
        try:
            packages.require(PACKAGES.get(name, {}))
        except Failure as error:
            obstacles[name] = error
            console.print(f"The part {name} cannot run; the others go on.")
    return obstacles


def run(names: list[str]) -> None:
    """Run every part, also after a failure."""
    parts = select(names)
    packages.require(packages.SOURCE | packages.BUILD | packages.TEST)
    patchset.ensure()
    patchset.require_exported()
    whole_series()
    obstacles = install_packages(list(parts))
    table, failed = Table("Part", "Result", "Time", "Details", box=None), []
    for name, part in parts.items():
        console.print(f"== {name}")
        start = monotonic()
        try:
            if name in obstacles:
                raise obstacles[name]
            details = part()
        except (Failure, OSError) as error:
            console.print(str(error))
            details = str(error).partition("\n")[0]
            failed.append(name)
        result = "FAILED" if name in failed else "ok"
        table.add_row(name, result, f"{monotonic() - start:.0f} s", details)
    console.print(f"\nThe series' tree is {whole_series()[:10]}.", table)
    if failed:
        raise Failure(f"These parts failed, for the reasons above: {' '.join(failed)}")
