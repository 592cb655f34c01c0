"""Git on postgres/, shut off from the user's configuration so that results repeat."""

import atexit
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pgseries.system import paths, shell
from pgseries.system.ui import Failure

GIT_DIR = paths.POSTGRES / ".git"
UPSTREAM = "refs/tags/upstream"
DEADLINE = 3600  # seconds; enough to fetch a release over a slow line

FIXED = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "XDG_CONFIG_HOME": os.devnull,
    "LC_ALL": "C",
    **{
        f"GIT_{who}_{field}": value
        for who in ("AUTHOR", "COMMITTER")
        for field, value in (
            ("NAME", "pgseries"),
            ("EMAIL", "pgseries@example.invalid"),
            ("DATE", "2000-01-01T00:00:00Z"),
        )
    },
}


@cache
def configuration() -> str:
    """A file with the one setting of the user's that we keep: safe.directory.

    Git advises to set it when a repository belongs to someone else. It has to be in a file,
    since git passes no `-c` option on to the process that reads a clone for a fetch.
    """
    query = ["git", "config", "--null", "--get-all", "safe.directory"]
    try:
        # Outside any repository, as none may vouch for itself.
        env = os.environ | {"GIT_DIR": os.devnull}
        trusted = shell.output(query, env=env, timeout=shell.QUICK)
    except shell.ExitStatus as error:
        if error.status == 1:  # it is not set
            return os.devnull
        raise
    descriptor, file = tempfile.mkstemp(prefix="pgseries-")
    os.close(descriptor)
    atexit.register(os.unlink, file)
    for folder in trusted.split("\0")[:-1]:
        add = ["git", "config", "--file", file, "--add", "safe.directory", folder]
        shell.output(add, env=env, timeout=shell.QUICK)
    return file


def git(*args: str | Path, cwd: Path = paths.POSTGRES, **variables: str | Path) -> str:
    env = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    # The ceiling keeps git from mistaking the outer checkout for a missing postgres/.git.
    env |= FIXED | {"GIT_CEILING_DIRECTORIES": str(paths.ROOT)}
    env |= {"GIT_CONFIG_GLOBAL": configuration()}
    env |= {key: str(value) for key, value in variables.items()}
    return shell.output(["git", "-c", "gc.auto=0", *args], cwd=cwd, env=env, timeout=DEADLINE)


def resolve(name: str, cwd: Path = paths.POSTGRES) -> str | None:
    """The object of that name, or None if there is none. Any other trouble is a Failure."""
    try:
        return git("rev-parse", "--verify", "--quiet", "--end-of-options", name, cwd=cwd)
    except shell.ExitStatus as error:
        if error.status == 1 and not error.printed:
            return None
        raise


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pgseries-", dir=GIT_DIR) as folder:
        yield Path(folder)


class Conflict(Failure):
    """A patch does not apply. `causes` lists the files that did not merge, or what git said."""

    def __init__(self, patch: Path, causes: list[str]) -> None:
        self.causes = "\n".join(f"  {cause}" for cause in dict.fromkeys(causes))
        super().__init__(f"Cannot apply {patch}:\n{self.causes}")


def tree_with(patches: list[Path], *options: str, base: str = UPSTREAM) -> str:
    """The tree that the patches make of another. The options are those of `git apply`."""
    with scratch() as folder:
        index = folder / "index"
        git("read-tree", base, GIT_INDEX_FILE=index)
        for patch in patches:
            try:
                git(
                    "apply",
                    "--cached",
                    "--whitespace=nowarn",
                    *options,
                    patch,
                    GIT_INDEX_FILE=index,
                )
            except shell.ExitStatus as error:
                unmerged = git("ls-files", "--unmerged", GIT_INDEX_FILE=index).splitlines()
                files = [line.partition("\t")[2] for line in unmerged]
                raise Conflict(patch, files or error.printed.splitlines()) from error
        return git("write-tree", GIT_INDEX_FILE=index)


def tree_plus(tree: str, files: dict[str, bytes]) -> str:
    """A tree with these files added or replaced."""
    with scratch() as folder:
        index, content = folder / "index", folder / "content"
        git("read-tree", tree, GIT_INDEX_FILE=index)
        for name in files:
            content.write_bytes(files[name])
            blob = git("hash-object", "-w", "--no-filters", content)
            git("update-index", "--add", "--cacheinfo", "100644", blob, name, GIT_INDEX_FILE=index)
        return git("write-tree", GIT_INDEX_FILE=index)


def working_tree() -> str:
    """The tree of postgres/ as it is now, committed or not."""
    with scratch() as folder:
        index = folder / "index"
        os.link(GIT_DIR / "index", index)  # git replaces an index, and never writes into it
        git("add", "--all", GIT_INDEX_FILE=index)
        return git("write-tree", GIT_INDEX_FILE=index)


def check_out(tree: str, folder: Path, index: Path) -> None:
    """Make a folder match a tree, and touch only the files that differ."""
    folder.mkdir(parents=True, exist_ok=True)
    git("read-tree", "--reset", "-u", tree, GIT_INDEX_FILE=index, GIT_WORK_TREE=folder)
