"""Power cuts that tear pages.

A loop volume loses a write wholly or not at all, while a real device can keep any of its sectors.
"""

import random
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

PAGE, SECTOR = 8192, 512
PAGED = re.compile(r"\d+(_fsm|_vm)?(\.\d+)?|[0-9A-F]{4,24}|xlogtemp\..*")  # files, by name


def tear(path: Path, cached: bytes, rng: random.Random) -> int:
    """In some pages that a file has lost, put some sectors back. Returns the pages."""
    torn = 0
    with suppress(FileNotFoundError), path.open("r+b") as file:
        kept = file.read()
        for page in range(0, min(len(kept), len(cached)) - PAGE + 1, PAGE):
            if kept[page : page + PAGE] != cached[page : page + PAGE] and rng.random() < 0.5:
                torn += 1
                for sector in rng.sample(range(page, page + PAGE, SECTOR), PAGE // SECTOR // 2):
                    file.seek(sector)
                    file.write(cached[sector : sector + SECTOR])
    return torn


def cut_and_tear(data: Path, cut_power: Callable[[], None], rng: random.Random) -> int:
    """Cut the power under a stopped server, and return how many pages that has torn."""
    files = (p for p in sorted(data.rglob("*")) if PAGED.fullmatch(p.name) and p.is_file())
    cached = {path: path.read_bytes() for path in files}
    cut_power()
    return sum(tear(path, contents, rng) for path, contents in cached.items())
