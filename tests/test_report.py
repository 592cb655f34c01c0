"""Reports from saved or made-up results."""

import json
import re
from pathlib import Path

import pytest

from pgseries.bench.kinds import KINDS
from pgseries.bench.reports import charts, report
from pgseries.system import paths

# One workload of each kind that the first release had, and the report that it made of them.
RELEASED = Path(__file__).with_name("released_results") / "results.json"
PUBLISHED = paths.ROOT / "docs" / "results.md"


@pytest.fixture
def results():
    return json.loads(RELEASED.read_text())


@pytest.fixture
def page(results, tmp_path, monkeypatch):
    """The report of some workloads of `results`, without the slow charts."""
    for name in [name for name in vars(charts) if name.startswith("draw_")]:
        monkeypatch.setattr(charts, name, lambda *_: None)
    return lambda: report.write(results, tmp_path).read_text()


def test_released_results_give_the_released_report(results, page):
    with report.loaded(RELEASED) as loaded:
        results.clear()
        results |= loaded
    assert page() == RELEASED.with_name("report.md").read_text()


@pytest.mark.parametrize(
    "saved", sorted(paths.ROOT.glob("docs/results/*/results.json")), ids=lambda p: p.parent.name
)
def test_published_speedups_are_those_of_their_saved_results(saved, results, page):
    with report.loaded(saved) as loaded:
        results.clear()
        results |= loaded
    measured = re.findall(r"\| ([\d.]+) \| ([\d.]+)-([\d.]+) \|", page())
    rows = re.findall(rf"(?m)\| ([^|]*) \| \[{saved.parent.name}\] \|$", PUBLISHED.read_text())
    assert rows
    for figures in re.findall(r"([\d.]+) \(([\d.]+)-([\d.]+)\)", " ".join(rows)):
        digits = len(figures[0].partition(".")[2])
        assert figures in {tuple(f"{float(n):.{digits}f}" for n in row) for row in measured}


def test_only_the_charts_that_the_results_show_are_kept():
    shown = re.findall(r"!\[.*\]\((.*)\)", PUBLISHED.read_text())
    assert {PUBLISHED.parent / name for name in shown} == set(PUBLISHED.parent.rglob("*.png"))


def test_released_results_are_drawn(results, tmp_path):
    kinds = {workload["kind"] for workload in results["workloads"].values()}
    assert kinds == KINDS.keys() - {"service", "outage", "restore", "backup", "lag", "goal", "tail"}
    text = report.write(results, tmp_path).read_text()
    assert text.count(".png)") == len(list(tmp_path.glob("*.png"))) == 14


def test_no_ratio_is_taken_of_times_too_short_to_measure(results, page):
    for name in ("tpcb", "hot", "drop-empty@128MB"):
        for side, runs in results["workloads"][name]["samples"].items():
            for run in runs:
                run["seconds"] = 0.002 if side == "stock" else 0.001
    text = page()
    assert "| 2.00 |" not in text
    assert "| too short |  |  |  |\n" in text.partition("| tpcb | stock")[2].split("\n\n")[0] + "\n"
    assert "| hot | recovery/0002 | recovery/0001 | too short |" in text
    assert "| patched at 128MB | too short |" in text
    assert "raise --scale" in text


def test_a_target_for_the_throttled_volume_has_no_verdict_elsewhere(results, page):
    assert "no verdict" not in page()
    results["workloads"]["tpcb"]["unthrottled"] = True
    assert re.search(r"(?s)\| no verdict \|\n.*has no verdict without --throttle", page())


def test_failed_transactions_are_shown(results, page):
    for side, failed in (("stock", 0), ("patched", 3)):
        results["workloads"]["full-speed"]["samples"][side][0]["failed"] = failed
    results["workloads"]["tpcb"]["failed"] = 2
    text = page()
    assert "| Failed |" in text
    assert "of full-speed failed, from deadlocks or serialization failures: 3 on patched." in text
    assert "2 while it was prepared." in text


def test_legend_names_a_side_without_fsync():
    def legend(*sides):
        runs = {side: [{"seconds": 1}] for side in sides}
        return next(report.tables({"w": {"kind": "outage", "samples": runs}}))[1]

    assert "exception" not in legend("patched", "patched+jit=off", "patched+fsync=on")
    assert "patched+FSYNC=off is an exception: it runs with fsync=off" in legend(
        "patched", "patched+FSYNC=off"
    )


def test_query_workload_with_the_name_of_a_kind(results, page):
    query = results["workloads"]["window-narrow.lag-varying@1GB"]
    query["workload"] = "recovery"
    del query["sweep"], results["workloads"]["window-narrow.lag-varying@64kB"]
    assert "## Recovery-queries\n" in page()


def test_other_json_is_refused(project):
    (project.root / "other.json").write_text("{}")
    assert "not a results file" in project.run("report", project.root / "other.json", status=1)
