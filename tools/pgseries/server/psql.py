"""psql on a scratch server."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import paths, shell


def run(bin_dir: Path, directory: Path, settings: Mapping[str, str], args: Sequence[str]) -> int:
    """Return psql's exit status. It runs as the user, with their files and their terminal."""
    log = paths.build_dir("logs") / f"run-{os.getpid()}.log"
    with cluster.scratch_dir(directory) as folder:
        cluster.initdb(bin_dir, folder / "data")
        with cluster.start(bin_dir, folder / "data", settings, log, shell.QUICK) as server:
            server.wait_for()
            print(
                f"This server and its data end with psql. Log: {log}\n"
                f"For other clients: -h {server.private_dir} -U postgres",
                flush=True,
            )
            # PGHOSTADDR or PGSERVICE would lead psql to a real server.
            env = {key: value for key, value in os.environ.items() if not key.startswith("PG")}
            with subprocess.Popen([bin_dir / "psql", *args], env=env | server.env) as psql:
                handler = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for psql
                try:
                    return psql.wait()  # as long as the user likes
                finally:
                    psql.terminate()
                    signal.signal(signal.SIGINT, handler)
