"""What the tests of bench and of scratch servers share."""

import json
import os
from pathlib import Path

import pytest

from conftest import install
from pgseries.bench.commands import bench_command
from pgseries.build import flavors
from pgseries.server import cluster


@pytest.fixture(scope="session")
def template():
    with cluster.scratch_dir(Path("/tmp")) as folder:
        cluster.initdb(install("TEST"), folder / "data")
        yield folder / "data"


@pytest.fixture
def quick_bin(patched_bin, template, monkeypatch):
    """The build under test, whose new clusters are copies of one, as initdb is slow."""
    monkeypatch.setattr(cluster, "initdb", lambda _, data: cluster.copy(template, data))
    monkeypatch.setattr(cluster, "sync", lambda _: None)
    return patched_bin


@pytest.fixture
def mine(open_dir):
    """A folder with an awkward name, which the servers' account cannot read under root."""
    (folder := open_dir / "my {files}, @home").mkdir(mode=0o700)
    return folder


@pytest.fixture
def command(quick_bin, open_dir, monkeypatch):
    """Run bench with the build under test for every flavor, and return its results."""
    monkeypatch.setattr(flavors, "build", lambda _: flavors.Install(quick_bin))
    before = os.umask(0o022)

    def run(*args):
        places = ["--dir", open_dir / "scratch", "--output", open_dir / "out"]
        bench_command.main(list(map(str, ["--pairs=1", *places, *args])), standalone_mode=False)
        return json.loads((open_dir / "out/results.json").read_text())

    yield run
    os.umask(before)
