import pytest

from pgseries.bench.reports.stats import speedup


@pytest.mark.parametrize(
    ("pairs", "interval"), [(5, None), (6, (1, 6)), (10, (2, 9)), (20, (6, 15)), (100, (40, 61))]
)
def test_interval_matches_the_sign_test_tables(pairs, interval):
    result = speedup(list(range(pairs, 0, -1)), [1] * pairs)
    assert result.interval == interval
    assert result.median == (pairs + 1) / 2
    assert result.range == (1, pairs)


@pytest.mark.parametrize(("target", "verdict"), [(1, "met"), (3, "undecided"), (7, "missed")])
def test_verdict(target, verdict):
    assert speedup([1, 2, 3, 4, 5, 6], [1] * 6).verdict(target) == verdict


def test_few_pairs_decide_nothing():
    assert speedup([9] * 5, [1] * 5).verdict(1) == "undecided"
