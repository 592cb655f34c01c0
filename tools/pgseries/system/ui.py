"""What the user sees: progress, and failures that say what to do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.text import Text

console = Console(highlight=False, markup=False, soft_wrap=True)

HEARTBEAT_SECONDS = 30


class Failure(Exception):
    """Ends the command with a message and no traceback."""


@contextmanager
def step(title: str) -> Iterator[Callable[[str], None]]:
    """Show a long step, and yield a function that takes its latest news."""
    start = shown = monotonic()
    if not console.is_terminal:
        console.print(f"{title} ...")

    with console.status(Text(title)) as status:

        def update(news: str) -> None:
            nonlocal shown
            status.update(Text(f"{title}: {news}", no_wrap=True, overflow="ellipsis"))
            if not console.is_terminal and monotonic() - shown > HEARTBEAT_SECONDS:
                shown = monotonic()
                console.print(f"  {news[:100]}")

        yield update

    console.print(f"{title}: done in {monotonic() - start:.0f} s")
