"""The types of the command line's values: files, folders and lists."""

from pathlib import Path

import click

FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


def split(values: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))
