"""One topic as attachments for the mailing list. Nothing is sent."""

import posixpath
import re
import shutil
from pathlib import Path

from pgseries.series import patchset, source, topics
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
    if topic not in topics.names():
        raise Failure(f"Unknown topic {topic!r}. Choose from: {', '.join(topics.names())}.")
    title, _, body = user_files.read(topics.cover_letter(topic)).strip().partition("\n")
    bases, count = topics.bases(topic), len(topics.patches(topic))
    output = output or paths.build_root() / "mail" / f"{topic}-v{version}"
    write_guard.require_new(output)
    patchset.ensure()
    patchset.require_exported()

    # Without the other topics, as its readers will apply it.
    names = [str(patch.relative_to(paths.PATCHES)) for patch in topics.stack(topic)]
    head = patchset.assemble(UPSTREAM, names)
    commits = f"{head}~{count}..{head}"
    on_top = f", on top of these series: {', '.join(bases)}" if bases else ""
    parts = [
        f"Subject: [PATCH v{version} 0/{count}] {title.lstrip('# ')}",
        without_links(body.strip(), topic),
        git("log", "--reverse", "--format=* %s", commits),
        " " + git("diff", "--stat=72", "--summary", "--no-renames", commits),
        f"The patches apply to {source.read_pin()}{on_top}.",
    ]
    with scratch() as folder:
        numbered = ["--numbered", f"--reroll-count={version}"]
        git("format-patch", *patchset.FORMAT.split(), *numbered, "-o", folder, commits)
        # Not .patch, or `git am *.patch` would stop at it.
        (folder / f"v{version}-0000-cover-letter.txt").write_text("\n\n".join(parts) + "\n")
        output.mkdir(parents=True, exist_ok=True)
        return [Path(shutil.copy(file, output)) for file in sorted(folder.iterdir())]
