"""Moving the series to another base.

Git rebases a copy of the branch, and the new pin waits in a file. Until that has succeeded,
the branch itself, patches/ and upstream.toml stay as they were.
"""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path

from pgseries.series import download, patchset, source
from pgseries.series.git import GIT_DIR, UPSTREAM, git, resolve, tree_with
from pgseries.series.source import Pin
from pgseries.system import paths
from pgseries.system.ui import Failure, console

BRANCH = "rebasing"
PENDING = GIT_DIR / "pgseries-rebase.json"
SITE = "https://ftp.postgresql.org/pub/source/v{0}/postgresql-{0}.tar{1}"
WAYS_ON = "Go on with ./pgseries rebase --continue, or go back with ./pgseries rebase --abort."


def version_of(tree: str, origin: object) -> str:
    script = git("show", f"{tree}:configure.ac") if resolve(f"{tree}:configure.ac") else ""
    if not (match := re.search(r"AC_INIT\(\[PostgreSQL\], \[([\w.]+)\]", script)):
        raise Failure(f"{origin} is not PostgreSQL's source: no configure.ac gives its version.")
    return match[1]


def import_tarball(tarball: Path) -> Pin:
    tree = patchset.tree_of_tarball(tarball)
    version = version_of(tree, tarball)
    url = SITE.format(version, ".gz" if tarball.suffix == ".gz" else ".bz2")
    pin = Pin(version, url, download.sha256(tarball), f"postgresql-{version.partition('.')[0]}")
    patchset.tag_release(pin, tree)
    return pin


def import_branch(clone: Path, branch: str) -> Pin:
    if not (commit := resolve(f"{branch}^{{commit}}", clone)):
        raise Failure(f"Found no branch {branch!r} in the clone at {clone}.")
    pin = Pin("", str(clone), commit=commit)
    tree = patchset.tree_of_commit(pin)
    pin = replace(pin, version=version_of(tree, f"{branch} in {clone}"))
    patchset.tag_release(pin, tree)
    return pin


def is_stopped() -> bool:
    return (GIT_DIR / "rebase-merge").exists()


def run_git(*args: str) -> None:
    try:
        git("rebase", *args, GIT_EDITOR="true")
    except Failure as error:
        if not (files := git("diff", "--name-only", "--diff-filter=U").splitlines()):
            raise Failure(f"{error}\n{WAYS_ON}") from error
        lines = [
            f"Conflict in the patch {git('log', '-1', '--format=%s', 'REBASE_HEAD')!r}:",
            *(f"  postgres/{name}" for name in files),
            "patches/ and upstream.toml are unchanged. Mend those files and mark them with",
            "git -C postgres add FILE; or drop the patch with git -C postgres rebase --skip.",
            WAYS_ON,
        ]
        raise Failure("\n".join(lines)) from error


def start(origin: Path, branch: str | None) -> None:
    """Rebase onto a tarball, or onto a branch of a clone."""
    if PENDING.exists():
        raise Failure(f"A rebase is under way.\n{WAYS_ON}")
    patchset.ensure()
    patchset.require_exported()
    pin = import_tarball(origin) if branch is None else import_branch(origin, branch)
    git("switch", "--create", BRANCH)
    PENDING.write_text(json.dumps({"pin": asdict(pin), "patches": patchset.fingerprint()}))
    run_git("--onto", pin.tag, UPSTREAM)
    finish()


def read_pending() -> tuple[Pin, str]:
    if not PENDING.exists():
        raise Failure("No rebase is under way.")
    pending = json.loads(PENDING.read_text())
    return Pin(**pending["pin"]), pending["patches"]


def leave() -> None:
    git("switch", patchset.BRANCH)
    git("update-ref", "-d", f"refs/heads/{BRANCH}")
    PENDING.unlink()


def finish() -> None:
    pin, fingerprint = read_pending()
    if is_stopped():
        run_git("--continue")
    patchset.require_clean()
    if resolve("HEAD") != resolve(BRANCH) or not git("tag", "--merged=HEAD", "-l", pin.tag):
        raise Failure(f"postgres/ is not on {pin}. Run ./pgseries rebase --abort.")
    if git("diff", "--name-only", "-G^(<{7}|>{7}) ", pin.tag, "HEAD"):
        raise Failure(
            "A commit in postgres/ has conflict markers. Mend it with\n"
            f"git -C postgres rebase -i {pin.tag}\n{WAYS_ON}"
        )
    old, new = patchset.read_patches(), patchset.render("HEAD", pin.tag)
    if old != new and patchset.fingerprint() != fingerprint:
        raise Failure(
            "patches/ or upstream.toml has changed since the rebase began. Restore it, or run\n"
            "./pgseries rebase --abort, which keeps your commits on a branch of their own."
        )

    patchset.write_patches(new)
    source.write_pin(pin)
    git("branch", "--force", patchset.BRANCH, "HEAD")
    git("update-ref", UPSTREAM, pin.tag)
    patchset.write_state(head=resolve("HEAD"), patches=patchset.fingerprint())
    leave()

    if dropped := len(old) - len(new):
        console.print(f"The series had {len(old)} patches; {dropped} were skipped or are upstream.")
    try:
        tree_with(sorted(paths.BASELINES.glob("*.patch")))
    except Failure as error:
        console.print(f"The flavor classic needs mending. {error}")
    console.print(f"The series is on {pin}. Run ./pgseries test --world, then commit.")


def abort() -> None:
    pin, _ = read_pending()
    head = git("rev-parse", "HEAD")
    if is_stopped():
        git("rebase", "--abort")
    patchset.require_clean()
    for commit in {head, resolve(BRANCH) or head} - {resolve(pin.tag), resolve(patchset.BRANCH)}:
        patchset.save(commit)
    leave()
    console.print(f"The series stays on {source.read_pin()}.")
