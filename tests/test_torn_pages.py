"""Tearing the pages that a power cut has lost."""

import random

from pgseries.verify import torn_pages


def test_only_lost_pages_are_torn_and_by_whole_sectors(tmp_path):
    table, control = tmp_path / "16384", tmp_path / "pg_control"
    for path in (table, control):
        path.write_bytes(b"s" * 8192 + b"n" * 8192 * 20)

    def cut_power():
        for path in (table, control):
            path.write_bytes(b"s" * 8192 + b"o" * 8192 * 19)

    torn = torn_pages.cut_and_tear(tmp_path, cut_power, random.Random(0))
    data = table.read_bytes()
    pages = [data[at : at + 8192] for at in range(0, len(data), 8192)]
    assert len(pages) == 20
    assert pages[0] == b"s" * 8192
    assert 0 < torn == sum(page.count(b"n") == 4096 for page in pages) < 19
    assert all(len(set(data[at : at + 512])) == 1 for at in range(0, len(data), 512))
    assert b"n" not in control.read_bytes()
