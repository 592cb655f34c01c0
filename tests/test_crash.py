import itertools
import random
from collections import Counter
from pathlib import Path

import pytest

from conftest import mock_program
from pgseries.server import cluster
from pgseries.system import volume
from pgseries.system.ui import Failure
from pgseries.verify import crash, crash_phases
from pgseries.verify.crash_phases import Phase


def test_kills_lose_nothing(patched_bin, open_dir):
    builds, cuts = {"one": patched_bin, "other": patched_bin}, []
    tally = crash.run(builds, crash.Options(open_dir, rounds=8, seed=1), lambda: cuts.append(1))
    assert tally.commits > 0
    assert tally.checkpoints > 0
    assert Counter(build for build, _ in tally.hits.elements()) == {"one": 4, "other": 4}
    assert len(cuts) == 8
    assert not list(open_dir.iterdir())


def test_eight_rounds_aim_at_every_phase():
    aims = list(itertools.islice(crash_phases.aims(random.Random()), 8))
    assert aims[0] == Phase.WORK
    assert set(aims) == set(Phase)


CRASHED = "database system was not properly shut down; automatic recovery in progress\n"
REDONE = f"{CRASHED}redo starts at 0/1\nredo done at 0/2\n"


@pytest.mark.parametrize(
    ("log", "phase"),
    [
        ("", Phase.BEFORE_REDO),
        (CRASHED, Phase.BEFORE_REDO),
        (f"{CRASHED}redo starts at 0/1", Phase.REDO),
        (f"{CRASHED}redo is not required", Phase.AFTER_REDO),
        (f"{REDONE}checkpoint starting", Phase.AFTER_REDO),
        (f"{REDONE}checkpoint starting\n{cluster.READY}", Phase.OPENING),
        (f"{REDONE}{cluster.READY}\ncheckpoint complete", Phase.WORK),
        (f"{REDONE}checkpoint complete\n{cluster.READY}", Phase.WORK),
        (f"database system was shut down\n{cluster.READY}", Phase.WORK),
    ],
)
def test_phase_is_read_from_the_log(log, phase):
    assert crash_phases.phase_of(log) == phase


def test_summary_counts_each_phase_and_build():
    hits = Counter({("stock", Phase.REDO): 2, ("patched", Phase.WORK): 3})
    lines = crash_phases.describe(hits, Phase).splitlines()
    assert len(lines) == len(Phase)
    assert "  in redo: 0 on patched, 2 on stock" in lines


def test_stock_cannot_alternate_with_itself(tmp_path):
    with pytest.raises(Failure, match="choose another --flavor"):
        crash.command(crash.Options(tmp_path, rounds=1, seed=1), "stock", alternate=True)


def test_lost_commits_are_caught(monkeypatch, patched_bin, open_dir):
    choose = crash.choose_settings
    lazy = {"synchronous_commit": "off", "wal_writer_delay": "10s", "wal_writer_flush_after": "1GB"}
    monkeypatch.setattr(crash, "choose_settings", lambda *args: choose(*args) | lazy)
    with pytest.raises(Failure, match=r"seed 1: Client \d of round \d+ had \d+ commits"):
        crash.run({"patched": patched_bin}, crash.Options(open_dir, rounds=20, seed=1))


@pytest.mark.parametrize("stage", ["start", "client", "shutdown"])
def test_hung_server_fails_the_run(monkeypatch, open_dir, stage):
    monkeypatch.setattr(crash, "DEADLINE", 0.5)
    mocks, hang = open_dir / "bin", "exec sleep 1000"
    ready = "" if stage == "start" else cluster.READY
    mock_program(mocks, "initdb", "true")
    mock_program(mocks, "postgres", f"trap '' INT; echo {ready}; {hang}")
    mock_program(mocks, "psql", hang if stage == "client" else "true")
    with pytest.raises(Failure, match="Gave up"):
        crash.run({"mock": mocks}, crash.Options(open_dir, rounds=1, seed=1))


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
