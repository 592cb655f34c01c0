"""Copies of a workload's scripts, for the clients to read.

Under root the clients' account may be unable to read the originals, and pgbench takes no byte
order mark. A workload may lie in any folder, such as the user's home, so only the files that it
names are copied. Each copy has its original's whole path below one root, which keeps relative
names right.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pgseries.system import account
from pgseries.system.ui import Failure

# The ways of psql and pgbench to say -f: -f a, -nf a, --file a, -fa and --file=a.
FILE_OPTION = re.compile(r"(?s)(-[a-zA-Z]*?f|--file(?:=|$))(.*)")
WEIGHT = re.compile(r"@\d+$")
META_COMMAND = re.compile(
    r"\\(i|ir|include\w*|copy|lo_import|set\w*|shell|!)\s.*"
)  # may name files
WORD = re.compile(r"""'([^']+)'|([^\s'"=;]+)""")


@dataclass(frozen=True)
class Copies:
    source: Path  # the workload's folder
    root: Path

    def of(self, original: Path) -> Path:
        return self.root / os.path.normpath(original).lstrip("/")

    @property
    def cwd(self) -> Path:
        """Where the clients run."""
        if not (cwd := self.of(self.source)).exists():
            account.give(cwd).chmod(0o755)
        return cwd

    def name_originals(self, message: str) -> str:
        return message.replace(str(self.root), "")

    def copy(self, original: Path, seen: set[Path], is_script: bool = False) -> None:
        """Copy a file, if there is one, and those that its meta-commands name."""
        if not os.path.isfile(original) or (copy := self.of(original)) in seen:
            return
        seen.add(copy)
        copy.parent.mkdir(parents=True, exist_ok=True)
        newline = None if is_script else ""  # data keeps its line ends
        with (
            original.open(encoding="utf-8-sig", errors="surrogateescape", newline=newline) as lines,
            copy.open("w", encoding="utf-8", errors="surrogateescape", newline="") as target,
        ):
            for line in lines:
                if is_script and "\0" in line:
                    raise Failure(f"{original} is not UTF-8 text. Save it as UTF-8.")
                target.write(line)
                if meta := META_COMMAND.search(line):
                    self.copy_named(meta[0], [self.source, original.parent], seen)

    def copy_named(self, text: str, folders: list[Path], seen: set[Path]) -> None:
        """Copy each file whose relative name is the text, or a word of it."""
        for word in (text, *map("".join, WORD.findall(text))):
            for folder in folders if not word.startswith("/") else ():
                with suppress(PermissionError):  # it may be named by chance
                    self.copy(folder / word, seen)

    def stage(self, command: list[str]) -> list[str]:
        """Copy what a command needs, and return it as it is to be run in `cwd`."""
        program, *args = command
        seen = {self.cwd}
        for index, arg in enumerate(args if program in ("psql", "pgbench") else ()):
            if not (option := FILE_OPTION.fullmatch(arg)):
                continue
            at, flag, value = index, option[1], option[2]
            if not value and index + 1 < len(args):
                at, flag, value = index + 1, "", args[index + 1]
            name = WEIGHT.sub("", value) if program == "pgbench" else value
            if os.path.isfile(script := self.source / name):
                self.copy(script, seen, is_script=True)
                if name.startswith("/"):
                    # pgbench takes what follows the last @ for a weight, even in a folder's name.
                    weight = value.removeprefix(name) or ("@1" if program == "pgbench" else "")
                    args[at] = f"{flag}{self.of(script)}{weight}"
        for arg in command[1:]:
            self.copy_named(arg, [self.source], seen)
        return [program, *args]
