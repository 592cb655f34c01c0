"""Getting files from the user's WAL archive: a folder, or a restore command."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from pgseries.bench.backup import compression, sandbox
from pgseries.system import account, shell
from pgseries.system.ui import Failure

# As cp, pg_receivewal, Barman and pgBackRest name them.
NAME = re.compile(
    r"([0-9A-F]{24}|[0-9A-F]{8}\.history)(-[0-9a-f]{40})?"
    rf"(\.partial|{compression.ENDING})*"
)


def quoted(path: Path) -> str:
    """For a restore_command."""
    return shlex.quote(str(path)).replace("%", "%%")


def fill_in(command: str, values: dict[str, str]) -> str:
    return re.sub(r"%.", lambda found: values.get(found[0], found[0]), command)


def refuse(error: OSError) -> None:
    raise error


class Folder:
    def __init__(self, path: Path) -> None:
        self.title = str(path)
        found = [
            Path(folder, name)
            for folder, _, names in os.walk(path, onerror=refuse)
            for name in names
            if NAME.fullmatch(name)
        ]
        found.sort(key=lambda file: (".partial" in file.name, len(file.parts), file), reverse=True)
        self.files = {NAME.sub(r"\1", file.name): file for file in found}  # the last one wins
        if not self.files:
            raise Failure(f"{path} has no WAL files.")

    def fetch(self, name: str, target: Path, segment_size: int) -> bool:
        if not (path := self.files.get(name)):
            return False
        unfinished = ".partial" in path.name
        with compression.reading(path, unfinished) as file, target.open("wb") as copy:
            shutil.copyfileobj(file, copy)
            if unfinished:
                copy.truncate(segment_size)
        return True


@dataclass
class Command:
    text: str
    data: Path  # the private copy that it runs in
    patience: float
    network: bool = False
    title: str = "the archive"
    complaint: str = ""  # of the latest run that failed

    def __post_init__(self) -> None:
        if not {"%f", "%p"} <= set(re.findall("%.", self.text)):
            raise Failure("--restore-command needs both %f and %p.")
        # Some commands delete what precedes %r. This is its value when nothing may go.
        self.text = sandbox.confined(fill_in(self.text, {"%r": "0" * 24}), self.network)

    @property
    def env(self) -> dict[str, str]:
        """The user's, for credentials, unless the command runs under another account."""
        own = {} if account.IS_ROOT else os.environ
        return {k: v for k, v in own.items() if not re.match(r"PG(?!BACKREST)|LC_ALL", k)}

    def fetch(self, name: str, target: Path, segment_size: int) -> bool:
        fetched = self.data / (relative := "pg_wal/RECOVERYXLOG")
        fetched.unlink(missing_ok=True)
        line = ["sh", "-c", fill_in(self.text, {"%f": name, "%p": relative, "%%": "%"})]
        try:
            shell.output(
                line, timeout=self.patience, unprivileged=True, cwd=self.data, env=self.env
            )
        except shell.ExitStatus as error:
            who = f", run as {account.NAME}," if account.IS_ROOT else ""
            what = f"--restore-command{who} for {name}"
            self.complaint = f"{shell.failure(what, error.printed)}\n{sandbox.limits(self.network)}"
            if not 0 < error.status <= 125:  # as the server judges it
                raise Failure(self.complaint) from error
            fetched.unlink(missing_ok=True)
            return False
        if not fetched.exists():
            self.complaint = f"--restore-command ended with 0 for {name}, but wrote no %p."
            return False
        if fetched.is_symlink():  # a hard link cannot cross the sandbox's mounts
            raise Failure(
                "--restore-command makes links, through which a server could write to the "
                "archive. Let it copy."
            )
        fetched.rename(target)
        return True

    def limited_to(self, known: Path, pinned: Path) -> str:
        """The command, but it delivers only the files in `known`, and `pinned`'s in their place."""
        return (
            f"{self.text} && if [ -e {quoted(pinned)}/%f ]; then cp -f {quoted(pinned)}/%f %p; "
            f"elif [ ! -e {quoted(known)}/%f ]; then rm -f %p; false; fi"
        )
