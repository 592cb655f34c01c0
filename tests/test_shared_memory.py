"""A host that has reserved stock's shared memory has enough for the patched server."""

import pytest

from pgseries.server import cluster

pytestmark = pytest.mark.world

SEGMENT = "SELECT sum(allocated_size) FROM pg_shmem_allocations"


@pytest.mark.parametrize("pool", ["1MB", "128MB", "1GB"])
def test_the_main_segment_has_stock_s_size_to_the_byte(pool, stock_bin, optimized_bin, open_dir):
    settings = {"shared_buffers": pool, "pgseries.replay_workers": 3, "fsync": "off"}
    found = []
    with cluster.scratch_dir(open_dir) as folder:
        cluster.initdb(stock_bin, data := folder / "data")
        for bin_dir in (stock_bin, optimized_bin):
            with cluster.start(bin_dir, data, settings, folder / f"{len(found)}.log") as server:
                server.wait_for()
                found.append(server.sql(SEGMENT, "SHOW shared_memory_size_in_huge_pages"))
                server.shut_down()
    assert found[0] == found[1]
