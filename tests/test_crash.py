from collections import Counter
from pathlib import Path

import pytest

from conftest import mock_program
from pgseries.server import cluster
from pgseries.system import volume
from pgseries.system.ui import Failure
from pgseries.verify import crash


def test_kills_lose_nothing(patched_bin, open_dir):
    tally = crash.run(patched_bin, crash.Options(open_dir, rounds=6, seed=1))
    assert tally["commits"] > 0
    assert tally["checkpoints"] > 0
    assert not list(open_dir.iterdir())


def test_lost_commits_are_caught(monkeypatch, patched_bin, open_dir):
    choose = crash.choose_settings
    lazy = {"synchronous_commit": "off", "wal_writer_delay": "10s", "wal_writer_flush_after": "1GB"}
    monkeypatch.setattr(crash, "choose_settings", lambda *args: choose(*args) | lazy)
    with pytest.raises(Failure, match=r"seed 1: Client \d of round \d+ had \d+ commits"):
        crash.run(patched_bin, crash.Options(open_dir, rounds=20, seed=1))


@pytest.mark.parametrize("stage", ["start", "client", "shutdown"])
def test_hung_server_fails_the_run(monkeypatch, open_dir, stage):
    monkeypatch.setattr(crash, "DEADLINE", 0.5)
    mocks, hang = open_dir / "bin", "exec sleep 1000"
    ready = "" if stage == "start" else cluster.READY
    mock_program(mocks, "initdb", "true")
    mock_program(mocks, "postgres", f"trap '' INT; echo {ready}; {hang}")
    mock_program(mocks, "psql", hang if stage == "client" else "true")
    with pytest.raises(Failure, match="Gave up"):
        crash.run(mocks, crash.Options(open_dir, rounds=1, seed=1))


@pytest.mark.parametrize("stored", ["1|0|5|5", "1|0|6|6", "1|0|5|5\n1|1|1|1"])
def test_commit_in_flight_may_be_stored(stored):
    crash.check_commits(Counter({(1, 0): 5}), stored)


@pytest.mark.parametrize("stored", ["", "1|0|4|4", "1|0|5|6", "1|0|7|7", "1|0|5|5\n1|1|2|2"])
def test_other_differences_are_errors(stored):
    with pytest.raises(Failure, match="acknowledged"):
        crash.check_commits(Counter({(1, 0): 5}), stored)


def test_commit_that_was_seen_must_stay():
    acknowledged = Counter({(1, 0): 5})
    crash.check_commits(acknowledged, "1|0|6|6")
    with pytest.raises(Failure, match="had 6 commits"):
        crash.check_commits(acknowledged, "1|0|5|5")


def test_power_is_cut_only_on_the_scratch_device(monkeypatch, tmp_path):
    monkeypatch.setattr(volume.fcntl, "ioctl", lambda *_: pytest.fail("the guard let it through"))
    with pytest.raises(Failure, match="is not on"):
        volume.Volume(Path("/dev/null"), tmp_path).cut_power()
