"""Building the flavors.

Each has a copy of its sources in build/work/FLAVOR/src, beside its objects. The equal
relative paths let the flavors share one ccache, and postgres/ stays free for editing.
"""

import fcntl
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pgseries.series import git, patchset, topics
from pgseries.system import account, deadline, packages, paths, shell
from pgseries.system.ui import Failure, console

BARE = "--libdir=lib -Ddebug=false -Dc_args=-g1 -Dauto_features=disabled"
COMMON = (
    f"{BARE} -Dreadline=enabled -Dzlib=enabled -Dicu=enabled -Dlz4=enabled -Dzstd=enabled "
    "-Dliburing=enabled -Dssl=openssl"
)
TESTED = "-Doptimization=g -Dcassert=true -Dinjection_points=true -Dtap_tests=enabled -Dwerror=true"
OPTIMIZED = f"{COMMON} -Doptimization=2 -Dtap_tests=disabled"
TEST = f"{COMMON} {TESTED}"
INSTALL = ["meson", "install", "--no-rebuild", "--only-changed", "--quiet"]
VERSION_C = "src/backend/utils/adt/version.c"


@dataclass(frozen=True)
class Flavor:
    summary: str
    options: str = OPTIMIZED


FLAVORS = {
    "patched": Flavor("The release with the series, as postgres/ has it now"),
    "stock": Flavor("The pristine release, with the same options"),
    "classic": Flavor("Stock with the older algorithms of bench/baselines put back"),
    "plain": Flavor(
        "Patched without its AVX2 code, as other CPUs run it",
        OPTIMIZED.replace("-g1", "'-g1 -DNO_AVX2_PAGECOMPACT'"),
    ),
    "test": Flavor("Patched with assertions, injection points and -Werror", TEST),
}


@dataclass(frozen=True)
class Install:
    """A finished build, and what a benchmark records of it."""

    bin: Path
    tree: str = ""
    compiler: str = ""
    options: str = ""
    origin: str = ""  # of an install that the user named


def work_dir(flavor: str) -> Path:
    return paths.build_dir("work", flavor)


def partial_flavors() -> dict[str, list[Path]]:
    """Stock with a topic up to one patch, on the topics that it builds on, as TOPIC/NNNN."""
    found = {}
    for topic in topics.names():
        stack = topics.stack(topic)
        for patch in topics.patches(topic):
            found[f"{topic}/{patch.name[:4]}"] = stack[: stack.index(patch) + 1]
    return found


def source_tree(flavor: str) -> str:
    if flavor not in FLAVORS:
        return git.tree_with(partial_flavors()[flavor])
    if flavor == "stock":
        return git.tree_with([])
    if flavor == "classic":
        return git.tree_with(sorted(paths.BASELINES.glob("*.patch")))
    return git.working_tree()


def with_mark(code: str, tree: str) -> str:
    mark = f'", patched by pgseries {tree[:10]}"'
    code, count = re.subn(r"\((PG_VERSION_STR[\w ]*)\)", rf"(\1 {mark})", code)
    if not count:
        raise Failure(f"Cannot mark version() as patched: {VERSION_C} has no PG_VERSION_STR.")
    return code


def marked(tree: str) -> str:
    """The tree, with its hash at the end of version(), after what the topic `version` adds.

    Upstream's extra_version would change server_version too, which clients parse, and through
    pg_config.h it would keep every file from sharing the ccache with stock.
    """
    code = git.git("show", f"{tree}:{VERSION_C}") + "\n"
    return git.tree_plus(tree, {VERSION_C: with_mark(code, tree).encode()})


def step(title: str, home: str, *commands: shell.Command, **env: str) -> str:
    """Run commands among the objects of build/work/HOME."""
    work = work_dir(home)
    env |= {
        "CCACHE_DIR": str(account.give(paths.build_dir("ccache"))),
        "CCACHE_BASEDIR": str(work),
        "CCACHE_DEPEND": "1",  # or ccache would run the preprocessor before each compilation
        "CCACHE_NOHASHDIR": "1",
    }
    log = f"{title.split()[0]}-{home}".lower()
    return shell.logged(title, log, *commands, cwd=work / "obj", env=env, unprivileged=True)


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(home: str) -> Iterator[Path]:
    """Take turns with other commands in build/work/HOME."""
    what = f"another pgseries command to finish with {work_dir(home)}"
    with (work_dir(home) / "lock").open("w") as lock:
        if not try_lock(lock):
            console.print(f"Waiting for {what}.")
            deadline.until(lambda: try_lock(lock), what, shell.LONG, every=0.05)
        yield work_dir(home)


def compiler(cc: str = "") -> str:
    command = [*(cc or account.environment().get("CC", "cc")).split(), "--version"]
    return shell.output(command, unprivileged=True, timeout=shell.QUICK).splitlines()[0]


def configure(home: str, tree: str, options: str, cc: str = "") -> None:
    """Check a tree out in build/work/HOME, and set meson up for it."""
    work, prefix = work_dir(home), account.give(paths.build_root() / home)
    objects, stamp = work / "obj", work / "configured"
    git.check_out(tree, work / "src", work / "index")
    setup = ["meson", "setup", ".", "../src", f"--prefix={prefix}", *shlex.split(options)]
    wanted = repr((setup, compiler(cc)))
    if not (objects.exists() and stamp.exists() and stamp.read_text() == wanted):
        stamp.unlink(missing_ok=True)
        shutil.rmtree(objects, ignore_errors=True)
        account.give(objects)
        step(f"Configuring {home}", home, setup, **({"CC": f"ccache {cc}"} if cc else {}))
        stamp.write_text(wanted)


def build(flavor: str) -> Install:
    packages.require(packages.SOURCE | packages.BUILD | (packages.TEST if flavor == "test" else {}))
    patchset.ensure()
    # Partial flavors take turns in one folder, so each compiles only what its patch touches.
    home = flavor if flavor in FLAVORS else "partial"
    prefix = paths.build_root() / flavor.replace("/", "-")
    options, stamp = FLAVORS.get(flavor, FLAVORS["patched"]).options, prefix / "built"
    with locked(home):
        tree = source_tree(flavor)
        install = Install(prefix / "bin", tree, compiler(), " ".join(shlex.split(options)))
        if stamp.exists() and stamp.read_text() == repr(install):
            return install
        configure(home, marked(tree) if flavor == "patched" else tree, options)
        targets = ["all", "testprep"] if flavor == "test" else ["all"]
        step(f"Building {flavor}", home, ["ninja", *targets], INSTALL)
        if home != flavor:
            shutil.rmtree(prefix, ignore_errors=True)
            shutil.copytree(paths.build_root() / home, prefix, symlinks=True)
            stamp.write_text(repr(install))
    return install
