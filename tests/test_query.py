import pytest

from pgseries.bench import runner
from pgseries.bench.options import Rounds
from pgseries.bench.reports import report
from pgseries.bench.workloads.workload import Workload
from pgseries.build.flavors import Install
from pgseries.system.ui import Failure

pytest_plugins = ["bench_fixtures"]

WORK_MEM = {"work_mem": ["64MB", "64kB"]}


@pytest.fixture
def bench(quick_bin, open_dir):
    def run(query, pairs=1, **keys):
        (open_dir / "workloads").mkdir()
        path = open_dir / "workloads" / "w.toml"
        keys |= {"settings": {"shared_buffers": "16MB"}, "flavors": ["stock"]}
        keys |= {"description": "d", "kind": "query", "setup": [], "queries": {"q": query}}
        chosen, place = Workload(path=path, **keys), runner.Place(open_dir, open_dir)
        return runner.run([chosen], {"stock": Install(quick_bin)}, Rounds(1, pairs), place)

    return run


def test_spill_is_measured(bench):
    query = "WITH c AS MATERIALIZED (SELECT repeat('x', 1000) FROM generate_series(1, 4000)) "
    results = bench(query + "SELECT count(*), pg_sleep(0.1) FROM c", sweep=WORK_MEM)["workloads"]
    memory, spilled = (results[f"w.q@{x}"]["samples"]["stock"][0] for x in WORK_MEM["work_mem"])
    assert memory["temp_mb"] == 0
    assert 3900 < memory["storage_kb"] < 9000
    assert memory["memory_mb"] > spilled["memory_mb"] + 2 > 3
    assert 3.8 < spilled["temp_mb"] < 8


def test_other_answer_fails_the_run(bench):
    with pytest.raises(
        Failure, match=r"Different results: stock on w.q gave 64kB, but the first .* 64MB"
    ):
        bench("SHOW work_mem", sweep=WORK_MEM)


@pytest.mark.parametrize(
    ("query", "message"), [("SELECT WHERE false", "returns nothing"), ("SELECT 1/0", "by zero")]
)
def test_query_without_an_answer_fails_the_run(bench, query, message):
    with pytest.raises(Failure, match=message):
        bench(query)


def test_slow_query_is_cancelled_and_not_repeated(bench, open_dir):
    results = bench("SELECT pg_sleep(600)", pairs=3, timeout=0.2)
    assert "| w.q | stock | 1 | >200 |" in report.write(results, open_dir).read_text()
