"""The model of parallel replay, on WAL whose outcome is plain."""

import pytest

from pgseries.bench.projection import ALONE, ANYWHERE, ENTRY, Record, sample, simulate

MICRO = 1e-6


def records(pages, kind=ANYWHERE):
    return [Record(MICRO, 9 * MICRO, kind, True, [page]) for page in pages]


@pytest.mark.parametrize(("lanes", "each"), [(2, 5), (5, 2), (64, 1)])
def test_independent_pages_scale_down_to_the_floor(lanes, each):
    seconds = simulate(records(range(10_000)), lanes, handover=0)
    assert seconds == pytest.approx(10_000 * each * MICRO, rel=0.02)


def test_one_page_or_a_barrier_does_not_scale():
    assert simulate(records([7] * 1000), 64, 0) == pytest.approx(9000 * MICRO, rel=0.01)
    assert simulate(records(range(1000), ALONE), 64, 0) == pytest.approx(10_000 * MICRO)


def test_traced_costs_are_scaled_to_the_measured_times():
    trace = (ENTRY.pack(300, ANYWHERE, 1, 5, 0, 0, 0, 0) + ENTRY.pack(50, 1, 1, *[0] * 5)) * 500
    found, movable = sample(trace, serial=3, floor=1)
    assert movable == 500
    assert sum(record.leader for record in found) == pytest.approx(1)
    assert sum(record.redo for record in found) == pytest.approx(2)
