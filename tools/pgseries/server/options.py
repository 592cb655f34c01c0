"""The options of the commands that start scratch servers."""

from pathlib import Path

import click

from pgseries.server import cluster
from pgseries.system import paths
from pgseries.system.option_types import FILE, FOLDER

DIR_OPTION = click.option(
    "--dir", "directory", type=FOLDER, help="Where to run.  [default: build/scratch]"
)
SETTINGS_OPTION = click.option(
    "--settings", "conf", type=FILE, help="Server settings, written as in postgresql.conf."
)


def usable(directory: Path | None) -> Path:
    directory = directory or paths.build_dir("scratch")
    with cluster.scratch_dir(directory):
        return directory
