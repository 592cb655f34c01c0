"""A topic's headline figure, which stands only in docs/results.md.

The cover letter's line "Headline: TEXT" gives the first cell of a row in a table of figures. That
row names a report, and the table of commands has the report's options.
"""

from dataclasses import dataclass
from difflib import get_close_matches
from itertools import pairwise

from markdown_it.tree import SyntaxTreeNode as Node

from pgseries.series import topics
from pgseries.series.plain_text import parse, words
from pgseries.system import paths, user_files
from pgseries.system.ui import Failure

RESULTS = paths.DATA / "docs" / "results.md"
FIGURES = ["Work", "Conditions", "Stock", "Patched", "Speedup", "Report"]
COMMANDS = ["Report", "Command, after ./pgseries bench"]
DITTO = "The same"


@dataclass(frozen=True)
class Headline:
    cells: dict[str, str]  # by column
    command: str


def rows(page: list[Node], columns: list[str]) -> list[list[Node]]:
    """The cells of each row, of all tables that have these columns."""
    found: list[list[Node]] = []
    for table in (node for node in page if node.type == "table"):
        head, *body = (row.children for row in table.walk() if row.type == "tr")
        if [words(cell) for cell in head] == columns:
            found += body
    return found


def figures(page: list[Node]) -> list[dict[str, str]]:
    """Conditions that refer to the row above are spelled out, since a letter has only one row."""
    found = [dict(zip(FIGURES, map(words, row), strict=True)) for row in rows(page, FIGURES)]
    for above, row in pairwise(found):
        if row["Conditions"].startswith(DITTO):
            row["Conditions"] = above["Conditions"] + row["Conditions"].removeprefix(DITTO)
    return found


def command(page: list[Node], report: str) -> str:
    cells = [
        options
        for reports, options in rows(page, COMMANDS)
        if report in (name.strip("[] ") for name in words(reports).split(","))
    ]
    if len(cells) != 1:
        raise Failure(
            f"{RESULTS} must have one row for the report {report!r} in its table of commands "
            f"({' | '.join(COMMANDS)}), but has {len(cells)}."
        )
    options = words(cells[0])
    if [node.content for node in cells[0].walk() if node.type == "code_inline"] != [options]:
        raise Failure(
            f"The command of the report {report!r} in {RESULTS} must be one piece of code and "
            f"nothing else, so that a letter can quote it. It is: {options}"
        )
    return f"./pgseries bench {options}"


def find(topic: str) -> Headline | None:
    letter, lines = topics.cover_letter(topic), topics.labelled(topic, "Headline")
    if not lines:
        return None
    if len(lines) > 1:
        raise Failure(f"{letter} has {len(lines)} lines that start with 'Headline:'. Keep one.")
    work = "".join(map(words, parse(lines[0].strip()))).strip("* ")
    page = parse(user_files.read(RESULTS))
    known = figures(page)
    matches = [row for row in known if row["Work"] == work]
    if len(matches) > 1:
        raise Failure(
            f"The headline {work!r} of {letter} is ambiguous: {len(matches)} rows of {RESULTS} "
            "start so. Give each row a name of its own."
        )
    if not matches:
        close = get_close_matches(work, [row["Work"] for row in known], n=1)
        raise Failure(
            f"The headline {work!r} of {letter} is unknown. It must be the first cell of a row in "
            f"{RESULTS}, under the columns {' | '.join(FIGURES)}."
            + (f" The closest is {close[0]!r}." if close else "")
        )
    report = matches[0].pop("Report").strip("[]")
    return Headline(matches[0], command(page, report))
