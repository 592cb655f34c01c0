"""The benchmarks of restores, and of a standby under a steady load."""

import re
import sys
import time

import pytest
from msgspec.structs import replace

from bench_runs import run, tiny
from pgseries.bench.instruments import pacer, slow_fsync
from pgseries.bench.kinds import trial
from pgseries.bench.kinds.restore import Restore
from pgseries.bench.reports import report
from pgseries.system import shell
from pgseries.system.ui import Failure

pytest_plugins = ["bench_fixtures"]


def test_restore_is_cold_slow_and_split(monkeypatch, quick_bin, open_dir):
    def look(trial, flavor, server):
        verify(trial, flavor, server)
        seen.append((server.sql("SHOW fsync"), server.log.read_text()))

    def evict(data):
        files.append(len(list(data.glob("pg_wal/0*"))))

    seen, files, verify = [], [], Restore.verify
    monkeypatch.setattr(Restore, "verify", look)
    monkeypatch.setattr(trial, "drop_from_cache", evict)
    chosen = replace(tiny("restore-old-wal"), recycled_wal=500, fetch_delay=0.1, overlap_limit=1.15)
    (folder := open_dir / "100%f it's").mkdir()
    results = run(chosen, quick_bin, folder, ["patched"])
    (sample,) = results["workloads"][chosen.name]["samples"]["patched"]

    assert files == [3, 3 + sample["segments"]]
    (fsync, fetched), (_, local) = seen
    assert fsync == "on"
    assert len(set(re.findall(r'restored log file "(\w+)"', fetched))) == sample["segments"]
    assert "restored log file" not in local
    assert sample["commands"] > sample["segments"]
    assert sample["seconds"] > sample["fetch_seconds"] > 0.1 * sample["segments"]
    phases = [sample[f"{phase}_seconds"] for phase in ("before", "redo", "after")]
    assert sum(phases) == pytest.approx(sample["seconds"], abs=0.003)
    main, overlap = report.tables(results["workloads"])
    assert "restore_command sleeps for 100 ms" in main[1]
    longer = max(sample["fetch_seconds"], sample["replay_seconds"])
    assert overlap[0][1][5] == f"{sample['seconds'] / longer:.2f}"


@pytest.mark.parametrize("fault", ["lost segment", "file left behind"])
def test_faulty_restore_fails_the_run(fault, monkeypatch, quick_bin, open_dir):
    def spoil(trial, data):
        fill(trial, data)
        if fault == "lost segment":
            max(trial.archive.iterdir()).unlink()
        else:
            (data / "base/5/99999").touch()

    fill = Restore.fill_copy
    monkeypatch.setattr(Restore, "fill_copy", spoil)
    with pytest.raises(Failure, match=r"restore-drops\.toml differs"):
        run(replace(tiny("restore-drops"), fsync_delay=0), quick_bin, open_dir, ["stock"])


def test_both_kinds_of_fsync_are_delayed_and_still_fail():
    program = """if True:
        import os, time
        for call in (os.fsync, os.fdatasync):
            began = time.monotonic()
            try:
                call(99)
            except OSError as error:
                print(error.strerror, time.monotonic() - began >= 0.1)
    """
    printed = shell.output([sys.executable, "-c", program], env=slow_fsync.environment(0.1))
    assert printed.splitlines() == ["Bad file descriptor True"] * 2


def test_delay_that_is_not_loaded_fails_the_run(monkeypatch, quick_bin, open_dir):
    monkeypatch.setattr(slow_fsync, "environment", lambda _: {})
    with pytest.raises(Failure, match="fsync was not delayed"):
        run(tiny("restore-drops"), quick_bin, open_dir, ["stock"])


def test_wal_is_passed_on_whole_and_never_early():
    pace, wal = pacer.Pacer(1100, 41100, 0.2), bytes(range(256)) * 170
    received = b""
    for piece in pace.pieces(pacer.XLOG_DATA.pack(b"w", 1000, 9999, 7) + wal):
        _, position, end, _ = pacer.XLOG_DATA.unpack_from(piece)
        assert position == 1000 + len(received)
        received += piece[pacer.XLOG_DATA.size :]
        assert end == 1000 + len(received)
        assert end % 8192 == 0 or received == wal
        assert time.time() >= pace.due(end) - 1e-6
    assert received == wal
    assert pace.due(21100) == pytest.approx(pace.started + 0.1, abs=1e-4)


def test_lag_of_a_standby_that_cannot_keep_up_grows(quick_bin, open_dir):
    chosen = tiny("standby-drops")
    chosen = replace(chosen, sweep={}, fsync_delay=0.05)
    results = run(replace(chosen, scaled={"rate": 50_000}), quick_bin, open_dir, ["stock"])
    (sample,) = results["workloads"][chosen.name]["samples"]["stock"]
    assert sample["slope"] > 100
    assert sample["lag"][-1][0] == pytest.approx(0.3 + sample["last_seconds"], abs=0.002)
    assert "adds a sleep of 50 ms to each fsync" in next(report.tables(results["workloads"]))[1]


@pytest.mark.parametrize(
    ("slopes", "cells"),
    [
        ([0, 5, 20, 900], ["600", "800", "3.00", "3.00 met"]),
        ([0, 0, 21, 0], ["200", "600", "1.00", "3.00 missed"]),
        ([50, 0, 0, 0], ["none", "100", "0.00", "3.00 missed"]),
    ],
)
def test_rates_are_compared(slopes, cells):
    workloads = {
        rate: {
            "kind": "lag",
            "target": 3,
            "sweep": {"series": "w", "value": rate},
            "samples": {"stock": [{"slope": rate - 100}], "patched": [{"slope": slope}]},
        }
        for rate, slope in zip((100, 200, 600, 800), slopes, strict=True)
    }
    _, stock, patched = report.rate_rows(workloads)
    assert (stock[2:], patched[2:]) == (["100", "200"], cells)
