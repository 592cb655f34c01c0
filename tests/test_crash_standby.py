import itertools
import random
import struct
from collections import Counter

import pytest

from pgseries.system import account
from pgseries.system.ui import Failure
from pgseries.verify import churn, crash, crash_opening, crash_standby
from pgseries.verify.crash_standby import Phase


def test_killed_standby_opens_consistent(patched_bin, open_dir):
    builds = {"one": patched_bin, "other": patched_bin}
    tally = crash_standby.run(builds, crash.Options(open_dir, rounds=2, seed=1))
    assert Counter(build for build, _ in tally.hits.elements()) == {"one": 1, "other": 1}
    assert tally.restored + tally.streams > 0
    assert not list(open_dir.iterdir())


def test_damage_at_the_opening_is_caught(patched_bin, open_dir):
    data, log = account.give(open_dir) / "standby", open_dir / "opening.log"
    with crash_standby.make_pair(patched_bin, open_dir, data, open_dir / "primary.log") as pair:
        table = data / pair.primary.sql("SELECT pg_relation_filepath('churn.t5')")
        table.write_bytes(b"")
        with pytest.raises(Failure, match=r"lack their committed rows.*\nt5\|0\|"):
            crash_opening.check(patched_bin, data, open_dir / "emptied", pair.scripts, log)
        table.unlink()
        with pytest.raises(Failure, match=f"without these files .*/{table.name}$"):
            crash_opening.check(patched_bin, data, open_dir / "dropped", pair.scripts, log)

        expected = churn.contents(pair.primary)
        pair.primary.sql("UPDATE tellers SET balance = 1 WHERE id = 100")
        with pytest.raises(Failure, match=r"has '100\\t1' where the primary's has '100\\t0'"):
            churn.compare(pair.primary, expected)


def test_page_from_the_future_is_caught(tmp_path):
    (tmp_path / "base/5").mkdir(parents=True)
    pages = [struct.pack("=II8184x", *lsn) for lsn in [(0, 0xFFFF), (1, 0x20)]]
    (tmp_path / "base/5/16384_vm").write_bytes(b"".join(pages) + b"torn")
    crash_opening.check_pages(tmp_path, 8192, "1/20")
    with pytest.raises(Failure, match="block 1 of base/5/16384_vm has the LSN 1/20"):
        crash_opening.check_pages(tmp_path, 8192, "1/1F")


def test_orphaned_file_is_caught(tmp_path):
    (tmp_path / "base/5").mkdir(parents=True)
    for name in ("100", "100.1", "100_fsm", "1000_vm", "PG_VERSION"):
        (tmp_path / "base/5" / name).touch()
    with pytest.raises(Failure, match=r"no relation: base/5/1000$"):
        churn.require_no_orphans(tmp_path, {"base/5/100"})


@pytest.mark.parametrize("new_copy", ["RECOVERYXLOG", "xlogtemp.restore.2.tmp"])
def test_only_a_segment_that_was_being_replaced_is_put_back(open_dir, new_copy):
    wal, archive = account.give(open_dir / "pg_wal"), account.give(open_dir / "archive")
    for name in "123":
        (archive / name).write_text("archived")
    (wal / "1").write_text("its own")

    crash_standby.put_back_replaced(wal, archive, {"1", "2"})
    assert [path.name for path in wal.iterdir()] == ["1"]

    (wal / new_copy).touch()
    crash_standby.put_back_replaced(wal, archive, {"1", "2"})
    found = {path.name: path.read_text() for path in wal.iterdir()}
    assert found == {"1": "its own", "2": "archived", new_copy: ""}


def test_five_rounds_aim_at_every_phase():
    aims = list(itertools.islice(crash_standby.aims(random.Random()), 5))
    assert aims[0] != Phase.CLOSED
    assert set(aims) == set(Phase)
