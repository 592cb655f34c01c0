"""Building the flavors.

Each has a copy of its sources in build/work/FLAVOR/src, beside its objects. The equal
relative paths let the flavors share one ccache, and postgres/ stays free for editing.
"""

import fcntl
import shutil
from dataclasses import dataclass
from pathlib import Path

from pgseries import account, git, layout, packages, series, shell
from pgseries.ui import Failure

COMMON = (
    "--libdir=lib -Ddebug=false -Dc_args=-g1 -Dauto_features=disabled -Dreadline=enabled "
    "-Dzlib=enabled -Dicu=enabled -Dlz4=enabled -Dzstd=enabled -Dliburing=enabled -Dssl=openssl"
)
OPTIMIZED = f"{COMMON} -Doptimization=2 -Dtap_tests=disabled"
FLAVORS = {
    "stock": OPTIMIZED,
    "patched": OPTIMIZED,
    "classic": OPTIMIZED,
    "plain": OPTIMIZED.replace("-g1", "-g1,-DNO_AVX2_PAGECOMPACT"),
    "test": f"{COMMON} -Doptimization=g -Dcassert=true -Dinjection_points=true "
    "-Dtap_tests=enabled -Dwerror=true",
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
    return layout.build_dir("work", flavor)


def partial_flavors() -> dict[str, list[Path]]:
    """Stock with a topic's patches up to one of them, by names such as recovery/0005."""
    patches = sorted(layout.PATCHES.glob("*/*.patch"))
    return {
        f"{last.parent.name}/{last.name[:4]}": [
            patch for patch in patches if patch.parent == last.parent and patch <= last
        ]
        for last in patches
    }


def source_tree(flavor: str) -> str:
    if patches := partial_flavors().get(flavor):
        return git.tree_with(patches)
    if flavor == "stock":
        return git.tree_with([])
    if flavor == "classic":
        return git.tree_with(sorted(layout.BASELINES.glob("*.patch")))
    return git.working_tree()


def marked(tree: str) -> str:
    """The tree, with its hash at the end of version().

    Upstream's extra_version would change server_version too, which clients parse, and through
    pg_config.h it would keep every file from sharing the ccache with stock.
    """
    name, old = "src/backend/utils/adt/version.c", "(PG_VERSION_STR)"
    code = git.git("show", f"{tree}:{name}") + "\n"
    if old not in code:
        raise Failure(f"Cannot mark version() as patched: {name} has no {old}.")
    code = code.replace(old, f'(PG_VERSION_STR ", patched by pgseries {tree[:10]}")')
    return git.tree_plus(tree, {name: code.encode()})


def build(flavor: str) -> Install:
    packages.require(packages.SOURCE | packages.BUILD | (packages.TEST if flavor == "test" else {}))
    series.ensure()
    # Partial flavors take turns in one folder, so each compiles only what its patch touches.
    home = flavor if flavor in FLAVORS else "partial"
    work, prefix = work_dir(home), layout.build_root() / home
    objects, stamp = work / "obj", work / "configured"
    options = [o.replace(",", " ") for o in FLAVORS.get(flavor, OPTIMIZED).split()]
    setup = ["meson", "setup", ".", "../src", f"--prefix={prefix}", *options]
    cc = account.environment().get("CC", "cc").split()
    compiler = shell.output([*cc, "--version"], unprivileged=True).splitlines()[0]

    def run(title: str, *commands: shell.Command) -> None:
        env = {
            "CCACHE_DIR": str(account.give(layout.build_dir("ccache"))),
            "CCACHE_BASEDIR": str(work),
            "CCACHE_NOHASHDIR": "1",
        }
        log = f"{title}-{home}".lower()
        shell.logged(f"{title} {flavor}", log, *commands, cwd=objects, env=env, unprivileged=True)

    with (work / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tree = source_tree(flavor)
        git.check_out(marked(tree) if flavor == "patched" else tree, work / "src", work / "index")
        account.give(prefix)

        wanted = repr((setup, compiler))
        if not (objects.exists() and stamp.exists() and stamp.read_text() == wanted):
            stamp.unlink(missing_ok=True)
            shutil.rmtree(objects, ignore_errors=True)
            account.give(objects)
            run("Configuring", setup)
            stamp.write_text(wanted)

        targets = ["all", "testprep"] if flavor == "test" else ["all"]
        install = ["meson", "install", "--no-rebuild", "--only-changed", "--quiet"]
        run("Building", ["ninja", *targets], install)
        if home != flavor:
            own = layout.build_root() / flavor.replace("/", "-")
            shutil.rmtree(own, ignore_errors=True)
            prefix = shutil.copytree(prefix, own, symlinks=True)

    return Install(prefix / "bin", tree, compiler, " ".join(options))
