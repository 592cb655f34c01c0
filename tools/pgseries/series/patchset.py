"""Moving between patches/ and the branch in postgres/.

The branch is the release, then for each topic an empty commit "topic: NAME" and one commit
a patch. A state file records both sides as they were at the last apply or export, which
tells which side has changed since.
"""

import hashlib
import json
import re
from pathlib import Path

from pgseries.series import source
from pgseries.series.git import DEADLINE, GIT_DIR, UPSTREAM, git, resolve, scratch
from pgseries.system import packages, paths, shell
from pgseries.system.ui import Failure, console, step

BRANCH = "series"
STATE = GIT_DIR / "pgseries.json"
FORMAT = (
    "--zero-commit --no-signature --full-index --no-numbered --no-renames --diff-algorithm=myers"
)

Patches = dict[str, bytes]  # by path under patches/, in the order of application


def read_patches(folder: Path = paths.PATCHES) -> Patches:
    return {str(p.relative_to(folder)): p.read_bytes() for p in sorted(folder.glob("*/*.patch"))}


def fingerprint() -> str:
    pin = source.read_pin()
    return hashlib.sha256(repr((pin.sha256 or pin.commit, read_patches())).encode()).hexdigest()


def read_state() -> dict[str, str]:
    state: dict[str, str] = json.loads(STATE.read_text()) if STATE.exists() else {}
    return state


def write_state(**state: str | None) -> None:
    draft = STATE.with_suffix(".new")
    draft.write_text(json.dumps(state))
    draft.replace(STATE)


def tree_of_tarball(tarball: Path) -> str:
    with step(f"Importing {tarball.name}"), scratch() as folder:
        files = folder / "files"
        files.mkdir()
        try:
            unpack: shell.Command = ["tar", "-xf", tarball, "--strip-components=1", "-o"]
            shell.output([*unpack, "-C", files], timeout=DEADLINE)
        except Failure as error:
            raise Failure(f"Cannot unpack {tarball}: {error}") from error
        private = {"GIT_INDEX_FILE": folder / "index", "GIT_WORK_TREE": files}
        git("add", "--all", "--force", **private)  # the release ships files that it ignores
        return git("write-tree", **private)


def tree_of_commit(pin: source.Pin) -> str:
    with step(f"Importing {pin.commit[:12]} from {pin.url}"):
        git("fetch", "--depth=1", "--no-tags", "--", pin.url, pin.commit)
    return git("rev-parse", f"{pin.commit}^{{tree}}")


def tag_release(pin: source.Pin, tree: str) -> None:
    git("tag", "--force", pin.tag, git("commit-tree", "-m", f"PostgreSQL {pin.version}", tree))


def import_release(tarball: Path | None) -> str:
    """Return the commit that holds the pinned release, and make it if need be."""
    pin = source.read_pin()
    if tarball:
        if pin.commit:
            raise Failure("upstream.toml names a commit, not a tarball. Leave out --tarball.")
        source.fetch(pin, tarball)
    if not resolve(pin.tag):
        tree = tree_of_commit(pin) if pin.commit else tree_of_tarball(tarball or source.fetch(pin))
        tag_release(pin, tree)
    return git("rev-parse", pin.tag)


def assemble(base: str, names: list[str]) -> str:
    """Apply patches with `git am`, away from postgres/, and return the last commit."""
    with scratch() as folder:
        git("worktree", "prune")
        git("worktree", "add", "--detach", folder, base)
        topic = None
        for name in names:
            if topic != Path(name).parent.name:
                topic = Path(name).parent.name
                git("commit", "--allow-empty", "-m", f"topic: {topic}", cwd=folder)
            try:
                # Git's advice would be about the scratch worktree.
                am = ["-c", "advice.amWorkDir=false", "am", "--committer-date-is-author-date"]
                git(*am, "--quiet", "--resolvemsg=", paths.PATCHES / name, cwd=folder)
            except shell.ExitStatus as error:
                causes = [f"  {line}" for line in error.printed.splitlines() if line]
                advice = "postgres/ is unchanged. Mend the patch, or restore it with git restore."
                lines = [f"patches/{name} does not apply.", *causes, advice]
                raise Failure("\n".join(lines)) from error
        return git("rev-parse", "HEAD", cwd=folder)


def render(head: str, base: str = UPSTREAM) -> Patches:
    """The patch files that a branch stands for."""
    topics: list[str] = []
    number = 0
    with scratch() as folder:
        for commit in git("rev-list", "--reverse", f"{base}..{head}").split():
            parents, subject, body = git("log", "-1", "--format=%P%x00%s%x00%b", commit).split("\0")
            empty = not git("diff-tree", "--no-commit-id", commit)
            marker = re.fullmatch(r"topic: ([a-z][a-z0-9]*)", subject)
            problem = None
            if len(parents.split()) != 1:
                problem = "is a merge, or not based on the release. Rebase the branch"
            elif marker and empty and body.strip():
                problem = "has a text that no patch would keep. Move it to the cover letter"
            elif marker and empty:
                topics.append(marker[1])
                number = 0
                if topics == sorted(set(topics)):
                    continue
                problem = "is out of order. Topics apply alphabetically, each once"
            elif empty:
                problem = "changes nothing. Drop it"
            elif not topics:
                problem = "has no topic. Move it after an empty commit 'topic: NAME'"
            elif subject.startswith(("fixup!", "squash!", "amend!")):
                problem = "is not folded in. Run: git rebase -i --autosquash upstream"
            elif re.search(r"^(---\s*$|--- \S|diff -|Index: )", body, re.MULTILINE):
                problem = "has a line such as '---', where git am would cut its message. Reword it"
            if problem:
                raise Failure(f"Commit {commit[:10]} ({subject}) in postgres/ {problem}.")
            number += 1
            target = ["-o", str(folder / topics[-1]), f"--start-number={number}"]
            git("format-patch", *FORMAT.split(), *target, "-1", commit)
        return read_patches(folder)


def require_clean() -> None:
    if any((GIT_DIR / name).exists() for name in ("rebase-merge", "rebase-apply", "MERGE_HEAD")):
        raise Failure("postgres/ is in the middle of a rebase, am or merge. Finish or abort it.")
    if changes := git("status", "--short").splitlines():
        advice = "Commit them and run ./pgseries export, or set them aside with git stash -u."
        raise Failure("\n".join(["postgres/ has uncommitted changes:", *changes[:10], advice]))


def require_exported() -> None:
    require_clean()
    if resolve("HEAD") != read_state().get("head"):
        raise Failure("postgres/ has commits that are not exported. Run ./pgseries export.")


def save(commit: str) -> None:
    git("branch", "--force", f"saved-{commit[:10]}", commit)
    console.print(f"Your commits are on the branch saved-{commit[:10]}.")


def create_repository(tarball: Path | None) -> None:
    """Start postgres/ at the release. HEAD is set last, so that a failed start is repeated."""
    if not (GIT_DIR / "objects").exists():  # the last thing that `git init` makes
        paths.POSTGRES.mkdir(exist_ok=True)
        if set(paths.POSTGRES.iterdir()) - {GIT_DIR}:
            raise Failure("postgres/ holds files but is no git repository. Move it away.")
    elif resolve("HEAD") or git("symbolic-ref", "HEAD") != f"refs/heads/{BRANCH}":
        return  # A damaged branch does not resolve either, but symbolic-ref fails on it.
    git("init", "--initial-branch", BRANCH)
    base = import_release(tarball)
    git("read-tree", "--reset", "-u", base)
    write_state(head=base)
    git("update-ref", "HEAD", base)


def apply(tarball: Path | None = None, force: bool = False) -> None:
    paths.claim_root()
    packages.require(packages.SOURCE)
    create_repository(tarball)
    require_clean()

    unexported = {resolve("HEAD"), resolve(BRANCH)} - {None, read_state().get("head")}
    if unexported and not force:
        raise Failure(
            "postgres/ has commits that are not exported. Run ./pgseries export, or\n"
            "./pgseries apply --force, which keeps them on a branch of their own."
        )

    base = import_release(tarball)
    names = list(read_patches())
    with step(f"Applying {len(names)} patches"):
        head = assemble(base, names)
        for commit in filter(None, unexported):
            save(commit)
        git("update-ref", UPSTREAM, base)
        git("checkout", "--no-overwrite-ignore", "-B", BRANCH, head)
        write_state(head=head, patches=fingerprint())
    for name, text in read_patches().items():
        if re.search(rb"\n---\n(?! )", text.partition(b"\ndiff --git")[0]):
            console.print(f"git am drops the notes after '---' in {name}, and so will an export.")


def ensure() -> None:
    """Bring postgres/ up to date with patches/; work on an up-to-date branch is left alone."""
    # Asking for HEAD lets git say now what it has against the repository, such as its owner.
    if read_state().get("patches") != fingerprint() or not resolve("HEAD"):
        apply()


def export() -> None:
    if "patches" not in read_state():
        raise Failure("There is no branch to export. Run ./pgseries apply first.")
    require_clean()
    if resolve("HEAD") != resolve(BRANCH):
        raise Failure(f"postgres/ is not at its branch. Run: git -C postgres switch {BRANCH}")
    old, new = read_patches(), render("HEAD")
    if old != new and read_state()["patches"] != fingerprint():
        raise Failure(
            "patches/ or upstream.toml has changed since postgres/ was made from it, and an\n"
            "export would undo that. Run ./pgseries apply --force, then cherry-pick your commits\n"
            "from the branch that it names."
        )
    write_patches(new)
    write_state(head=resolve("HEAD"), patches=fingerprint())


def write_patches(new: Patches) -> None:
    """Write everything before replacing anything, in case the disk fills."""
    old = read_patches()
    changed = [name for name in new if old.get(name) != new[name]]
    with scratch() as folder:
        for number, name in enumerate(changed):
            (folder / str(number)).write_bytes(new[name])
        for number, name in enumerate(changed):
            (paths.PATCHES / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / str(number)).replace(paths.PATCHES / name)
    removed = old.keys() - new.keys()
    for name in removed:
        (paths.PATCHES / name).unlink()
    console.print(f"Exported {len(new)} patches: {len(changed)} written, {len(removed)} removed.")
