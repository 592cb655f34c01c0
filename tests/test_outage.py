"""The outage benchmark, and the clients that follow it."""

import re
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from bench_runs import run, tiny
from pgseries.bench import plan, runner
from pgseries.bench.commands import bench_command
from pgseries.bench.instruments import pgbench
from pgseries.bench.kinds import outage, recovery, trial
from pgseries.bench.options import Rounds
from pgseries.bench.reports import report
from pgseries.bench.workloads import workload_file
from pgseries.build.flavors import Install
from pgseries.system.ui import Failure

pytest_plugins = ["bench_fixtures"]


def assert_phases_add_up(sample):
    phases = [sample[f"{phase}_seconds"] for phase in ("before", "redo", "after")]
    assert min(phases) >= 0
    assert sum(phases) == pytest.approx(sample["seconds"], abs=0.003)


def test_outage_is_durable_cold_unpinned_and_split(monkeypatch, quick_bin, open_dir):
    def look(trial, flavor, server):
        seen.append(server.sql("SHOW fsync", "SHOW checkpoint_timeout"))
        control = server.run("pg_controldata", trial.master)
        start = re.search(r"REDO location: +(\S+)", control)[1]
        wal = ["-p", trial.folder / "copy", "-s", start, "-r", "LogicalMessage", "-n1"]
        seen.append(server.run("pg_waldump", *wal))

    seen = []
    monkeypatch.setattr(outage.Outage, "verify", look)
    monkeypatch.setattr(recovery, "pin", lambda _: seen.append("pinned"))
    monkeypatch.setattr(trial, "drop_from_cache", lambda _: seen.append("cold"))
    volume = SimpleNamespace(unmount=lambda: seen.append("off"), mount=lambda: seen.append("on"))
    chosen = tiny("scattered")
    settings = {"fsync": "off", "synchronous_commit": 0, "wal_keep_size": "1GB"}
    chosen = replace(chosen, settings=chosen.settings | settings, flavors=["stock"])
    place = runner.Place(open_dir, open_dir, volume=volume)
    results = runner.run([chosen], {"stock": Install(quick_bin)}, Rounds(0.002, 1), place)
    assert seen[:4] == ["cold", "off", "on", "on\n5min"]
    assert re.search(r"tx: +[1-9].* transactional", seen[4])
    (sample,) = results["workloads"]["scattered"]["samples"]["stock"]
    assert_phases_add_up(sample)
    assert 0 < sample["memory_mb"] < 100


@pytest.mark.parametrize(("name", "crashed"), [("idle", True), ("clean-start", False)])
def test_nothing_to_replay(name, crashed, monkeypatch, quick_bin, open_dir):
    logs = []
    monkeypatch.setattr(outage.Outage, "verify", lambda _, __, s: logs.append(s.log.read_text()))
    results = run(tiny(name), quick_bin, open_dir, ["stock"])
    assert_phases_add_up(results["workloads"][name]["samples"]["stock"][0])
    assert ("automatic recovery in progress" in logs[0]) == crashed
    places = [int(x, 16) for x in re.findall(r"redo (?:starts|done) at 0/(\w+)", logs[0])]
    assert max(places, default=0) - min(places, default=0) < 1000


def test_outage_without_wal_is_refused(quick_bin, open_dir):
    chosen = replace(tiny("idle"), setup=[], work=["psql -c ''"], check="SELECT 1")
    with pytest.raises(Failure, match="writes no WAL"):
        run(chosen, quick_bin, open_dir)


def test_clients_run_unchecked_and_for_one_span(monkeypatch, quick_bin, open_dir):
    def result(trial, server):
        checked.append(trial.span)
        return server.sql(trial.workload.check)

    checked = []
    monkeypatch.setattr(outage.Outage, "result", result)
    results = run(tiny("scattered"), quick_bin, open_dir, client_pairs=1, client_seconds=2)
    assert checked == [0, 0]
    workload = results["workloads"]["scattered"]
    span = workload["clients"]["span"]
    assert 2 <= span - workload["samples"]["stock"][0]["seconds"] < 3
    for (sample,) in workload["clients"]["samples"].values():
        assert len(sample["commits_by_second"]) == span
        assert sum(sample["commits_by_second"]) == sample["commits"] > 0
    assert "(scattered-clients.png)" in report.write(results, open_dir).read_text()
    assert (open_dir / "scattered-clients.png").stat().st_size > 0


def test_only_commits_within_the_span_count():
    log = [(101.0, 1.0), (101.9, 1.0), (101.5, "deadlock"), (102.99, 1.0), (103.0, 1.0)]
    assert pgbench.commits_by_second(log, 100, 3) == [0, 2, 1]


@pytest.mark.parametrize(
    ("stock", "patched", "cells"),
    [
        (100, [110, 120, 120, 120, 120, 130], ["1.20", "1.10-1.30", "1.10-1.30", "1.00 met"]),
        (100, [0, 90, 90, 90, 90, 99], ["0.90", "0.00-0.99", "0.00-0.99", "1.00 missed"]),
        (0, [5] * 6, ["too short", "", ""]),
    ],
)
def test_commits_are_compared_with_stocks(stock, patched, cells):
    samples = {"stock": [{"commits": stock}] * 6, "patched": [{"commits": n} for n in patched]}
    *_, row = report.client_rows({"w": {"clients": {"span": 9, "samples": samples}}})
    assert row[5:] == cells


@pytest.mark.parametrize(
    ("args", "names", "client_pairs"),
    [
        ([], ["service-crash", "bank"], 2),
        (["--client-seconds=0"], ["service-crash", "bank"], 0),
        (["--script", __file__, "--measure=outage"], ["test_outage"], 0),
        (["--script", __file__, "--measure=outage", "--client-pairs=1"], ["test_outage"], 1),
    ],
)
def test_what_runs_by_default(args, names, client_pairs, monkeypatch):
    calls = []
    monkeypatch.setattr(plan, "bench", lambda *given: calls.append(given))
    bench_command.main(args, standalone_mode=False)
    ((workloads, _, _, rounds),) = calls
    assert [each.name for each in workloads] == names
    assert rounds.client_pairs == client_pairs


def test_checkpoints_keep_out_of_the_work_unless_asked_for():
    (bank,) = workload_file.select(["bank"])
    own = replace(bank, settings={"checkpoint_timeout": "30s"})
    assert bank.load_settings["checkpoint_timeout"] == "1h"
    assert (
        own.load_settings["checkpoint_timeout"] == own.all_settings["checkpoint_timeout"] == "30s"
    )
