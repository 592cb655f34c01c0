"""Sweeps and each patch's share, with made-up times in place of runs."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from pgseries.bench import runner
from pgseries.bench.kinds.recovery import Recovery
from pgseries.bench.options import Rounds
from pgseries.bench.reports import report
from pgseries.bench.workloads import workload_file
from pgseries.build import flavors
from pgseries.system import paths


@pytest.fixture
def bench(monkeypatch, open_dir):
    """Run a workload whose seconds are a function of the trial and the side."""

    def run(name, seconds, max_pairs=0, **changes):
        def fake_run(trial, flavor, bin_dir):
            return {"seconds": float(seconds(trial, flavor))}

        monkeypatch.setattr(Recovery, "prepare", lambda trial, _: prepared.append(trial.folder))
        monkeypatch.setattr(Recovery, "run", fake_run)
        chosen = replace(workload_file.select([name])[0], **changes)
        installs = dict.fromkeys(chosen.flavors, flavors.Install(Path()))
        rounds = Rounds(0.5, 1 if max_pairs else 6, max_pairs)
        results = runner.run([chosen], installs, rounds, runner.Place(open_dir, open_dir))
        return report.write(results, open_dir).read_text()

    run.prepared = prepared = []
    return run


def by_pool(trial, flavor):
    large = trial.settings(flavor)["shared_buffers"] == "16GB"
    return {"stock": (1, 50), "patched": (2, 2.5)}[flavor][large]


def test_swept_setting_shares_the_data_and_meets_its_limit(bench):
    page = bench("drop-empty", by_pool)
    assert len(bench.prepared) == 1
    assert "| stock | 16GB | stock at 128MB | 50.00 | 50.00-50.00 | 50.00-50.00 |  |" in page
    assert "| patched | 16GB | patched at 128MB | 1.25 | 1.25-1.25 | 1.25-1.25 | 1.50 met |" in page


def test_limit_may_stand_against_stock(bench):
    page = bench("drop-empty", by_pool, limit_base="stock")
    assert "| stock at 128MB | 2.50 | 2.50-2.50 | 2.50-2.50 | 1.50 missed |" in page


def test_swept_variable_is_scaled_and_gets_its_own_data(bench):
    page = bench("long-wal", lambda trial, _: trial.workload.variables(trial.scale)["updates"])
    assert len(set(bench.prepared)) == 2
    assert "| patched | 1000000 | patched at 100000 | 10.00 |" in page


def test_pairs_are_added_until_the_limit_is_decided(bench):
    page = bench("drop-empty", by_pool, max_pairs=20)
    assert "| drop-empty@128MB | stock | 6 |" in page
    assert "| drop-empty@16GB | stock | 6 |" in page


def test_each_patch_is_compared_with_the_one_before(bench):
    seconds = {"stock": 12, "a/0002": 2, "a/0001": 6, "b/0001": 3}
    page = bench("hot", lambda _, flavor: seconds[flavor], flavors=list(seconds))
    assert "| hot | a/0001 | stock | 2.00 |" in page
    assert "| hot | a/0002 | a/0001 | 3.00 |" in page
    assert "| hot | b/0001 | stock | 4.00 |" in page


def test_partial_flavor_has_its_topic_up_to_its_patch(monkeypatch, tmp_path):
    names = ["a/0001-x.patch", "b/0001-x.patch", "b/0002-y.patch", "b/0003-z.patch"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(paths, "PATCHES", tmp_path)
    assert flavors.partial_flavors()["b/0002"] == [tmp_path / name for name in names[1:3]]
