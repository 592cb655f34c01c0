"""One topic as attachments for the mailing list. Nothing is sent."""

import posixpath
import re
import shutil
from pathlib import Path

from pgseries.series import patchset, source
from pgseries.series.git import UPSTREAM, git, scratch
from pgseries.system import paths, user_files, write_guard
from pgseries.system.ui import Failure


def without_links(letter: str, topic: str) -> str:
    """A link into the repository leads nowhere in a mail, so name the file instead."""

    def plain(link: re.Match[str]) -> str:
        path = posixpath.normpath(f"patches/{topic}/{link[2]}")
        return link[1] if path in link[1] else f"{link[1]} ({path})"

    return re.sub(r"!?\[([^]]+)\]\((?!\w+:)([^)\s]+)\)", plain, letter)


def write(topic: str, version: int, output: Path | None) -> list[Path]:
    patches = patchset.read_patches()
    names = [name for name in patches if Path(name).parent.name == topic]
    if not names:
        topics = sorted({Path(name).parent.name for name in patches})
        raise Failure(f"Unknown topic {topic!r}. Choose from: {', '.join(topics)}.")
    title, _, body = user_files.read(paths.PATCHES / topic / "README.md").strip().partition("\n")
    output = output or paths.build_root() / "mail" / f"{topic}-v{version}"
    write_guard.require_new(output)
    patchset.ensure()
    patchset.require_exported()

    head = patchset.assemble(UPSTREAM, names)  # alone, as its readers will apply it
    commits = f"{head}~{len(names)}..{head}"
    parts = [
        f"Subject: [PATCH v{version} 0/{len(names)}] {title.lstrip('# ')}",
        without_links(body.strip(), topic),
        git("log", "--reverse", "--format=* %s", commits),
        " " + git("diff", "--stat=72", "--summary", "--no-renames", commits),
        f"The patches apply to {source.read_pin()}.",
    ]
    with scratch() as folder:
        numbered = ["--numbered", f"--reroll-count={version}"]
        git("format-patch", *patchset.FORMAT.split(), *numbered, "-o", folder, commits)
        # Not .patch, or `git am *.patch` would stop at it.
        (folder / f"v{version}-0000-cover-letter.txt").write_text("\n\n".join(parts) + "\n")
        output.mkdir(parents=True, exist_ok=True)
        return [Path(shutil.copy(file, output)) for file in sorted(folder.iterdir())]
