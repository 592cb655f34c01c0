import pytest

from pgseries.bench.instruments.pgbench import read_log, summarize
from pgseries.system.ui import Failure


def test_pgbench_log_is_summarized(tmp_path):
    # Three seconds: 97 quick transactions, a stall, then two late ones and a skipped one.
    lines = [f"0 {n} 1000 0 100 {1000 + n * 10000} 0" for n in range(97)]
    lines += [
        "1 1 300000 0 102 100000 9",
        "1 2 skipped 0 102 200000 0",
        "1 2 200000 0 102 990000 9",
    ]
    (tmp_path / "pgbench.1").write_text("\n".join(lines))
    log = (
        "100.500 [1] LOG:  checkpoint starting: time\n"
        "101.500 [1] LOG:  checkpoint complete: wrote 9; write=0.7 s, sync=0.250 s, total=1 s\n"
        "102.000 [1] LOG:  checkpoint starting: time\n"
    )
    sample = summarize(list(read_log(tmp_path)), log)
    assert (sample["p50"], sample["p99"], sample["late"], sample["skipped"]) == (1, 300, 2, 1)
    assert sample["tps_by_second"] == [97, 0, 2]
    assert sample["worst_by_second"] == [1, 0, 300]
    assert sample["checkpoints"] == [[0.5, 1.5], [2, 3]]
    assert sample["sync_seconds"] == 0.25
    assert sample["stalled"] == 66.7
    assert sample["failed"] == 0


def test_failures_are_not_counted_as_skipped(tmp_path):
    outcomes = ["1000", "failed", "deadlock", "serialization", "skipped"]
    (tmp_path / "pgbench.1").write_text("\n".join(f"0 1 {x} 0 100 5000" for x in outcomes))
    transactions = list(read_log(tmp_path))
    sample = summarize(transactions, "")
    assert (sample["failed"], sample["skipped"], sample["tps"]) == (3, 20, 1)
    with pytest.raises(Failure, match="no transaction: 3 failed, 1 were skipped"):
        summarize(transactions[1:], "")
