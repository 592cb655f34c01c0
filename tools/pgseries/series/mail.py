"""One topic as a letter and attachments for the mailing list. Nothing is sent."""

import email
import email.policy
import re
import shutil
from pathlib import Path

from pgseries.series import headline, patchset, plain_text, source, topics
from pgseries.series.git import UPSTREAM, git, scratch
from pgseries.series.plain_text import WIDTH, heading, wrap
from pgseries.system import paths, user_files, write_guard
from pgseries.system.ui import Failure

WORDS = 700  # a letter has fewer, as `wc -w` counts them
PREREQUISITES = "prerequisites"


def command_lines(command: str) -> str:
    """Indented and continued, so that a shell takes it as it stands."""
    text = wrap(command, "  ", "    ", WIDTH - 2).replace("\n", " \\\n")
    # A list that fills more than a line goes on after a comma, where no space may follow.
    return re.sub(rf"(?m)^(?=.{{{WIDTH + 1}}})(.{{,{WIDTH - 2}}},)", "\\1\\\\\n", text)


def title_and_body(topic: str) -> tuple[str, list[str]]:
    file = topics.cover_letter(topic)
    nodes = plain_text.parse(topics.LABELLED_LINE.sub("", user_files.read(file)))
    if not nodes or nodes[0].tag != "h1":
        raise Failure(f"{file} must start with the topic's title, as in '# Faster WAL replay'.")
    return plain_text.words(nodes[0]), list(plain_text.blocks(nodes[1:], file))


def figure(topic: str) -> list[str]:
    if not (found := headline.find(topic)):
        return []
    return [
        heading("Result"),
        wrap("This is of the whole series. The brackets hold the 95% interval."),
        "\n".join(wrap(cell, f"  {column + ':':12}") for column, cell in found.cells.items()),
        "To reproduce it, in a checkout of pgseries:",
        command_lines(found.command),
    ]


def instructions(topic: str) -> list[str]:
    pin, bases = source.read_pin(), topics.bases(topic)
    base = f"The patches apply to {pin}"
    base += f", after those of {', '.join(bases)} in {PREREQUISITES}/." if bases else "."
    if not pin.commit:
        base += (
            " The base-commit below is an import of the release's tarball, so PostgreSQL's "
            "repository does not have it."
        )
    first = f"$DIR/{PREREQUISITES}/*.patch " if bases else ""
    return [
        heading("Applying and testing"),
        wrap(f"{base} With the attachments in $DIR:"),
        command_lines(f"git am {first}$DIR/*.patch"),
        "To run just this topic's tests, in a checkout of pgseries:",
        command_lines(f"./pgseries test {topic}"),
    ]


def subject(patch: Path) -> str:
    message = email.message_from_bytes(patch.read_bytes(), policy=email.policy.default)
    return str(message["Subject"]).removeprefix("[PATCH] ")


def draft(topic: str, version: int) -> list[str]:
    """The letter's paragraphs, up to those that come from git."""
    (title, body), patches = title_and_body(topic), topics.patches(topic)
    return [
        wrap(f"Subject: [PATCH v{version} 0/{len(patches)}] {title}", indent=" "),
        *body,
        *figure(topic),
        *instructions(topic),
        heading("Patches"),
        "\n".join(wrap(subject(patch), f"  {n:04} ") for n, patch in enumerate(patches, 1)),
    ]


def base_lines(first: str) -> str:
    """What `git format-patch --base` records for a series that starts with this commit."""
    mail = git("format-patch", "--stdout", "--no-signature", f"--base={UPSTREAM}", "-1", first)
    commit, *others = mail.rpartition("\nbase-commit: ")[2].splitlines()
    # The empty commits that start the topics have an ID of zeros, and are not mailed.
    prerequisites = [line for line in others if int(line.split()[-1], 16)]
    # The import of a pinned commit has that commit's tree, so the letter can name the real one.
    return "\n".join([f"base-commit: {source.read_pin().commit or commit}", *prerequisites])


def within_limits(topic: str, paragraphs: list[str]) -> str:
    text, file = "\n\n".join(paragraphs) + "\n", topics.cover_letter(topic)
    if (count := len(text.split())) >= WORDS:
        raise Failure(
            f"The letter of {topic} would have {count} words, and must have under {WORDS}. "
            f"Shorten {file} by at least {count - WORDS + 1}."
        )
    if len(line := max(text.splitlines(), key=len)) > WIDTH:
        raise Failure(
            f"The letter of {topic} would have a line of {len(line)} columns that cannot be "
            f"broken, and the limit is {WIDTH}. Shorten this in {file}, or where the letter has "
            f"it from:\n{line}"
        )
    return text


def write(topic: str, version: int, output: Path | None) -> list[Path]:
    """Return the letter, the patches and the folder of the prerequisites, if there are any."""
    topics.require(topic)
    paragraphs = draft(topic, version)
    output = output or paths.build_root() / "mail" / f"{topic}-v{version}"
    write_guard.require_new(output)
    patchset.ensure()
    patchset.require_exported()

    # Without the other topics, as its readers will apply it.
    stack, count = topics.stack(topic), len(topics.patches(topic))
    head = patchset.assemble(UPSTREAM, [str(patch.relative_to(paths.PATCHES)) for patch in stack])
    commits = f"{head}~{count}..{head}"
    paragraphs.append("  " + git("diff", "--shortstat", "--no-renames", commits))
    paragraphs.append(base_lines(f"{head}~{count - 1}"))
    with scratch() as folder:
        # Not .patch, or `git am *.patch` would stop at it.
        letter = folder / f"v{version}-0000-cover-letter.txt"
        letter.write_text(within_limits(topic, paragraphs), "utf-8")
        numbered = ["--numbered", f"--reroll-count={version}"]
        git("format-patch", *patchset.FORMAT.split(), *numbered, "-o", folder, commits)
        for number, patch in enumerate(stack[:-count], 1):
            (folder / PREREQUISITES).mkdir(exist_ok=True)
            name = f"{number:04}-{patch.parent.name}-{patch.name}"
            shutil.copyfile(patch, folder / PREREQUISITES / name)
        output.mkdir(parents=True, exist_ok=True)
        return [Path(shutil.move(path, output)) for path in sorted(folder.iterdir())]
