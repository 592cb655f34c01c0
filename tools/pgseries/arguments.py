"""The arguments that several commands take."""

from pathlib import Path

import click

from pgseries import cluster, layout

FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
DIR_OPTION = click.option(
    "--dir", "directory", type=FOLDER, help="Where to run.  [default: build/scratch]"
)
SETTINGS_OPTION = click.option(
    "--settings", "conf", type=FILE, help="Server settings, written as in postgresql.conf."
)


def split(values: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))


def usable(directory: Path | None) -> Path:
    directory = directory or layout.build_dir("scratch")
    with cluster.scratch_dir(directory):
        return directory
