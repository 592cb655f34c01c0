"""Markdown as the plain text of a mail."""

import posixpath
import textwrap
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

from pgseries.system import paths
from pgseries.system.ui import Failure

WIDTH = 72
MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


def parse(text: str) -> list[Node]:
    return Node(MARKDOWN.parse(text)).children


def words(node: Node, file: Path | None = None) -> str:
    """The text without its markup. Given the file that it is from, links name their targets."""
    if node.type in ("softbreak", "hardbreak"):
        return " "
    if node.type in ("text", "code_inline"):
        return node.content
    text = "".join(words(child, file) for child in node.children)
    if not file or node.type not in ("link", "image"):
        return text
    target = str(node.attrs.get("href") or node.attrs.get("src") or "#")
    if target.startswith("#"):
        return text
    if not urlsplit(target).scheme:
        # A relative link leads nowhere in a mail, so give its path in the repository.
        target = posixpath.normpath(file.parent.relative_to(paths.DATA) / target)
    return text if target.removeprefix("mailto:") in text else f"{text} ({target})"


def wrap(text: str, lead: str = "", indent: str | None = None, width: int = WIDTH) -> str:
    """Fill lines that hang from the lead. Names, paths and options stay in one piece."""
    return textwrap.fill(
        text,
        width,
        initial_indent=lead,
        subsequent_indent=" " * len(lead) if indent is None else indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def heading(text: str) -> str:
    return f"{wrap(text)}\n{'-' * min(len(text), WIDTH)}"


def blocks(nodes: list[Node], file: Path, lead: str = "") -> Iterator[str]:
    """Each paragraph, heading, list or piece of code. The lead is the bullet of the first."""
    for node in nodes:
        if node.type == "paragraph":
            yield wrap(words(node, file), lead)
        elif node.type == "heading":
            yield heading(words(node, file))
        elif node.type in ("fence", "code_block"):
            yield textwrap.indent(node.content.rstrip(), " " * (len(lead) + 2))
        elif node.type in ("bullet_list", "ordered_list"):
            lines: list[str] = []
            for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
                bullet = "- " if node.type == "bullet_list" else f"{number}. "
                lines += blocks(item.children, file, " " * len(lead) + bullet)
            yield "\n".join(lines)
        else:
            what = {"hr": "rule"}.get(node.type, node.type)
            raise Failure(
                f"{file}, line {node.map[0] + 1 if node.map else 1}: a mail cannot show a {what}. "
                "Use paragraphs, headings and lists."
            )
        lead = " " * len(lead)
