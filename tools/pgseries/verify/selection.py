"""Which of PostgreSQL's tests belong to a change.

Meson knows a test as SUITE/NAME. Each TAP file is a test, while a folder's SQL files together are
the test SUITE/regress, and its specs SUITE/isolation. Topics share folders, so a change gets the
tests whose files it touches. Only if it touches a module and none of its tests, it gets them all.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from pgseries.build import flavors
from pgseries.series import git, topics
from pgseries.system.ui import Failure

TEST_FILE = re.compile(r"(.+)/(t/[^/]+\.pl|sql/[^/]+\.sql|specs/[^/]+\.spec|expected/[^/]+\.out)")
MODULE = re.compile(r"(src/test/modules|contrib)/\w+(?=/)")


@dataclass(frozen=True)
class Test:
    name: str
    suite: str
    folder: Path | None  # of its sources; the tests of the suite "setup" have none


def changed_files(tree: str, base: str = git.UPSTREAM, kinds: str = "d") -> list[str]:
    """By default, all but the deleted ones. The kinds are those of git's --diff-filter."""
    options = ["--name-only", "--no-renames", f"--diff-filter={kinds}"]
    return git.git("diff", *options, base, tree).splitlines()


def files_of_topic(topic: str, kinds: str = "d") -> list[str]:
    below = git.tree_with(topics.patches(*topics.bases(topic)))
    return changed_files(git.tree_with(topics.stack(topic)), below, kinds)


def module_folders(tree: str) -> list[str]:
    """Of the test and contrib modules that the tree changes, if they have tests."""
    touched = {match[0] for name in changed_files(tree) if (match := MODULE.match(name))}
    files = git.git(
        "ls-tree", "-r", "--name-only", tree, "src/test/modules", "contrib"
    ).splitlines()
    tested = {match[1] for name in files if (match := TEST_FILE.fullmatch(name))}
    return sorted(touched & tested)


def modules(tree: str) -> list[str]:
    """The suites of those modules."""
    return sorted(Path(folder).name for folder in module_folders(tree))


def listed(home: str) -> list[Test]:
    """The tests of build/work/HOME, in the order in which meson would start them."""
    tests = []
    for test in json.loads(
        (flavors.work_dir(home) / "obj/meson-info/intro-tests.json").read_text()
    ):
        suite, command = test["suite"][0].rpartition(":")[2], test["cmd"]
        folder = command[command.index("--srcdir") + 1] if "--srcdir" in command else None
        if not suite.endswith("-running"):  # these need a server that is up already
            tests.append(Test(test["name"], suite, Path(folder).resolve() if folder else None))
    return tests


def name_within_suite(file: Path) -> str:
    if file.suffix == ".pl":
        return file.stem
    stems = (file.stem, re.sub(r"_\d$", "", file.stem))  # NAME_1.out is another output of NAME
    has_spec = any((file.parents[1] / "specs" / f"{stem}.spec").exists() for stem in stems)
    return "isolation" if has_spec and file.suffix != ".sql" else "regress"


def tests_of(home: str, files: list[str]) -> list[str]:
    """The names of the tests in build/work/HOME that belong to a change of these files."""
    src, tests = (flavors.work_dir(home) / "src").resolve(), listed(home)
    by_place = {(test.folder, test.name.rpartition("/")[2]): test for test in tests}
    chosen = set()
    # A later patch may have removed a file.
    for name in (name for name in files if TEST_FILE.fullmatch(name) and (src / name).exists()):
        place = (src / name).parents[1], name_within_suite(src / name)
        if place not in by_place:
            raise Failure(f"Meson has no test that runs {name}. List it in its meson.build.")
        chosen.add(by_place[place])
    whole = {src / match[0] for name in files if (match := MODULE.match(name))}
    whole -= {test.folder for test in chosen}
    return [test.name for test in tests if test in chosen or test.folder in whole]
