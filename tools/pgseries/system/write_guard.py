"""Where we must not write."""

from pathlib import Path

from pgseries.system.ui import Failure


def require_no_cluster(folder: Path) -> None:
    for each in (folder, *folder.parents):
        if (each / "PG_VERSION").exists():
            raise Failure(f"{each} is a data directory. Choose a folder outside it.")


def require_new(output: Path) -> None:
    require_no_cluster(output)
    if output.exists() and any(output.iterdir()):
        raise Failure(f"{output} is not empty. Name a new folder with --output.")
