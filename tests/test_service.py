"""The benchmark of the service that an event costs."""

import pytest
from msgspec.structs import replace

from bench_runs import run, tiny
from pgseries.bench import plan
from pgseries.bench.commands import bench_command
from pgseries.bench.instruments import tally
from pgseries.bench.kinds import service, trial
from pgseries.bench.reports import report
from pgseries.bench.workloads import workload_file
from pgseries.system.ui import Failure

pytest_plugins = ["bench_fixtures"]


def log_of(seconds):
    """Ten transactions in each second from 102 on, of which so many are late and skipped."""
    lines = []
    for second, (late, skipped) in enumerate(seconds, 102):
        outcomes = [1000] * (10 - late - skipped) + [200_000] * late + ["skipped"] * skipped
        lines += [f"0 1 {x} 0 {second} {501_000 + n} 0\n" for n, x in enumerate(outcomes)]
    return "".join(lines)


def test_lost_seconds_are_the_closed_time_and_the_late_share(tmp_path):
    text = log_of([(0, 9), (0, 0), (2, 3), *[(0, 0)] * 6])
    counts, cut = tally.Tally(tmp_path, began=100), len(text) * 3 // 4
    (tmp_path / "pgbench.1").write_text(text[:cut])  # in the middle of a line
    counts.update()
    assert not counts.is_steady()
    (tmp_path / "pgbench.1").write_text(text)
    counts.update()
    assert counts.is_steady()
    assert counts.summary(rate=10) == {
        "seconds": 2.5 + 1.4,
        "closed_seconds": 2.5,
        "back_seconds": 5,
        "served_by_second": [0, 0, 5, 100, 50, 100, 100, 100, 100, 100],
    }


def test_a_second_without_answers_is_not_served(tmp_path):
    counts = tally.Tally(tmp_path, began=0)
    for second in (0, 1, 2, 4, 5, 6):
        counts.add(second + 0.5, 1.0)
    assert not counts.is_steady()
    with pytest.raises(Failure, match="completed no transaction"):
        tally.Tally(tmp_path, began=0).summary(rate=1)


@pytest.mark.parametrize(
    ("event", "logged", "cold"),
    [
        ("crash", "automatic recovery in progress", True),
        ("kill", "was terminated by signal 9", False),
        ("move", "database system was shut down", True),
        ("restart", "database system was shut down", False),
        ("failover", "selected new timeline ID: 2", True),
    ],
)
def test_each_event_happens(event, logged, cold, monkeypatch, quick_bin, open_dir):
    def look(_, __, server):
        seen.extend([server.log.read_text(), server.sql("SHOW fsync")])

    seen, evicted = [], []
    monkeypatch.setattr(service.Service, "verify", look)
    monkeypatch.setattr(trial, "drop_from_cache", evicted.append)
    chosen = replace(tiny("service-crash"), event=event, timeout=0.3)
    results = run(chosen, quick_bin, open_dir, ["stock"])
    assert logged in seen[0]
    assert seen[1] == "on"
    assert bool(evicted) == cold
    (sample,) = results["workloads"]["service-crash"]["samples"]["stock"]
    assert 0 < sample["closed_seconds"] <= sample["seconds"]
    assert sample["capped"]


def test_report_compares_with_autoprewarm_and_draws_each_second(quick_bin, open_dir):
    sides = ["autoprewarm", "patched"]
    results = run(tiny("service-restart"), quick_bin, open_dir, sides)
    page = report.write(results, open_dir).read_text()
    assert "| service-restart | patched | autoprewarm |" in page
    assert "(service-restart-seconds.png)" in page
    assert (open_dir / "service-restart-seconds.png").stat().st_size > 0


def test_own_script_goes_through_an_event(monkeypatch, quick_bin, open_dir):
    (script := open_dir / "own.sql").write_text("UPDATE pgbench_branches SET bbalance = 1;\n")
    calls = []
    monkeypatch.setattr(plan, "bench", lambda *given: calls.append(given))
    options = ["--measure=service", "--event=restart", "--rate=50", "--seconds=1", "--clients=1"]
    bench_command.main([f"--script={script}", *options], standalone_mode=False)
    (((chosen,), *_),) = calls
    assert chosen.flavors == ["stock", "autoprewarm", "patched"]
    chosen = replace(chosen, timeout=1, settings={"shared_buffers": "16MB"})
    result = run(chosen, quick_bin, open_dir, ["patched"])["workloads"]["own"]
    assert (result["event"], result["variables"]["rate"]) == ("restart", 50)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rate=5"], "--rate needs --script"),
        ([f"--script={__file__}", "--event=kill"], "--event needs --measure service"),
        ([f"--script={__file__}", "--measure=service"], "needs --rate"),
    ],
)
def test_options_that_do_not_fit(arguments, message):
    with pytest.raises(Failure, match=message):
        bench_command.main(arguments, standalone_mode=False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate = 5000", "rate = 0", "needs a positive variable rate"),
        (", seconds = 20", "", "needs a variable seconds"),
        ('event = "crash"', "", "event is missing"),
        ('event = "crash"', 'event = "fire"', "event must be crash or kill"),
        ("-c 16", "-c 16 -R 10", "clients must have no rate"),
    ],
)
def test_bad_workloads_are_explained(old, new, message, tmp_path):
    (bundled,) = workload_file.find("service-crash")
    (path := tmp_path / "own.toml").write_text(bundled.read_text().replace(old, new))
    with pytest.raises(Failure, match=message):
        workload_file.read(path)
