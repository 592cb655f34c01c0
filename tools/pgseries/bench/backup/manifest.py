"""Checking the private copy of a backup against the backup's manifest."""

import json
import re
from pathlib import Path

from pgseries.bench.backup.source import COPIED, Source
from pgseries.system import shell, user_files
from pgseries.system.ui import Failure

HARMLESS = "is present on disk but not in the manifest"


def verify(source: Source, data: Path, bin_dir: Path) -> None:
    """A directory keeps its manifest once it has been started, though not its backup_label."""
    first = source.parts[""]
    manifest = (first if first.is_dir() else first.parent) / "backup_manifest"
    if not (manifest.exists() and (label := data / "backup_label").exists()):
        return
    try:
        listed = json.loads(user_files.read(manifest))
        starts = [each["Start-LSN"] for each in listed["WAL-Ranges"]]
        names = [
            f.get("Path") or bytes.fromhex(f["Encoded-Path"]).decode(errors="replace")
            for f in listed["Files"]
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise Failure(f"{manifest} is damaged: {error!r}. Remove it to go on without.") from error
    if not set(starts) & set(re.findall(r"START WAL LOCATION: (\S+)", label.read_text("latin-1"))):
        return  # it is that of an earlier backup, from which this server was restored

    ignored = [f"--ignore={top}" for top in {name.split("/")[0] for name in names} - COPIED]
    program = [str(bin_dir / "pg_verifybackup"), "--no-parse-wal", f"--manifest-path={manifest}"]
    try:
        shell.output([*program, *ignored, data], env={"LC_ALL": "C"})
    except shell.ExitStatus as error:
        if faults := [line for line in error.printed.splitlines() if HARMLESS not in line]:
            causes = "\n".join(faults[:10]).replace(str(data), str(source.path))
            raise Failure(f"{source.path} does not match {manifest}:\n{causes}") from error
