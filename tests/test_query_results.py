"""Generated queries give the same bytes on stock and patched: sliding min and max, and NOT IN."""

import os
import random
from contextlib import ExitStack

import pytest

from pgseries.server import cluster
from pgseries.system import account

pytestmark = pytest.mark.world

# PGSERIES_SEEDS=1000 searches for longer.
SEEDS = range(int(os.environ.get("PGSERIES_SEEDS", "3")))
SETTINGS = {"work_mem": "64kB", "hash_mem_multiplier": "1", "fsync": "off", "autovacuum": "off"}
BLIND = "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"

# Expressions of an integer v, and of a coin k that changes only how the value prints. Those of
# one family can be compared with each other.
FAMILIES = [
    ["{v}", "{v}::int8", "round({v}, {k})", "({v} % 30000)::int2"],
    ["({v} % 3 * (0.5 - {k})::float8 * ({v} / 3))", "nullif({v}, 1)::float4", "{v}"],
    ["CASE {v} % 5 WHEN 0 THEN 'NaN'::float8 WHEN 1 THEN '-Infinity' ELSE {v} END"],
    ["md5({v}::text)", "md5({v}::text)::varchar", "md5({v}::text)::name"],
    [f"(chr(65 + 32 * {{k}}) || {{v}})::{kind} COLLATE blind" for kind in ("text", "text", "name")],
    ["({v} || repeat(' ', {k}))::bpchar"],
    ["make_interval(days => {v} - {k}, hours => 24 * {k})"],
    ["date '2000-01-01' + {v}", "timestamp '2000-01-01' + {v} * interval '1 day'"],
    ["ARRAY[round({v}, {k}), nullif({v} % 3, 0)]"],
    ["coalesce(ROW(round({v}, {k}), nullif({v} % 3, 0))::pair)"],
    ["repeat({v}::text, 300)"],
]


@pytest.fixture
def servers(stock_bin, patched_bin, open_dir):
    account.give(open_dir)
    with ExitStack() as stack:
        started = []
        for name, bin_dir in (("stock", stock_bin), ("patched", patched_bin)):
            cluster.initdb(bin_dir, data := open_dir / name)
            log = data.with_suffix(".log")
            started.append(stack.enter_context(cluster.start(bin_dir, data, SETTINGS, log)))
            started[-1].wait_for()
            started[-1].sql(BLIND, "CREATE TYPE pair AS (a numeric, b int)")
        yield started


def table(rng, name, rows):
    """A table whose columns u and v are sorted, random or full of ties, and may have NULLs."""

    def column():
        spread = rng.choice([3, 50, rows, 3 * rows])
        value = rng.choice(["i", f"{rows} - i", "i % 97", *[f"random(0, {spread})"] * 3])
        return f"CASE WHEN random() >= {rng.choice([0, 0, 0.001, 0.05, 0.9])} THEN {value} END"

    return (
        f"DROP TABLE IF EXISTS {name}; SELECT setseed({rng.random()}); CREATE TABLE {name} AS "
        f"SELECT i, {column()} u, {column()} v, random(0, 1) k FROM generate_series(1, {rows}) i; "
        f"ANALYZE {name}"
    )


def window_query(rng):
    bounds = [f"{rng.choice([0, 1, 3, 10, 200])} {side}" for side in ("PRECEDING", "FOLLOWING") * 2]
    start, end = rng.choice(
        [
            bounds[:2],
            bounds[::2],
            bounds[1::2],
            (bounds[0], "CURRENT ROW"),
            ("CURRENT ROW", bounds[1]),
            (bounds[0], "UNBOUNDED FOLLOWING"),
        ]
    )
    calls = [
        f"{rng.choice(['min', 'max'])}({rng.choice(rng.choice(FAMILIES)).format(v='v', k='k')}) "
        f"{rng.choice(['', '', 'FILTER (WHERE u % 3 <> 0)'])} OVER w"
        for _ in range(rng.randint(1, 3))
    ] + rng.choice([[], [], ["sum(v) OVER w"], ["bit_or(v) OVER w"], ["lag(v, 7) OVER w"]])
    window = (
        f"{rng.choice(['', 'PARTITION BY i / 150'])} ORDER BY i / {rng.choice([1, 1, 4])} "
        f"{rng.choice(['', 'DESC'])} {rng.choice(['ROWS', 'RANGE', 'GROUPS'])} "
        f"BETWEEN {start} AND {end} {rng.choice(['', '', '', 'EXCLUDE CURRENT ROW'])}"
    )
    return f"SELECT i, {', '.join(calls)} FROM a WINDOW w AS ({window})"


def subquery_query(rng):
    sides = [
        [rng.choice(family).format(v=name, k="k") for _ in range(2)]
        for name in rng.choice(["u", "v", "uv", "uv", "ivu"])
        for family in [rng.choice(FAMILIES[:-1])]
    ]
    outer, inner = (", ".join(side) for side in zip(*sides, strict=True))
    rest = rng.choice(["", "", "WHERE i % 5 <> 0", "ORDER BY k, i"])
    test = f"({outer}) {rng.choice(['NOT IN', 'IN'])} (SELECT {inner} FROM b {rest})"
    return rng.choice([f"SELECT i, {test} FROM a", f"SELECT i FROM a WHERE {test} OR i = 1"])


def compare(servers, seed, tables, make_query):
    """Yield each query, having checked that it gives the same rows on both."""
    rng = random.Random(seed)
    setup = [table(rng, name, rows) for name, rows in tables.items()]
    for server in servers:
        server.sql(*setup)
    for _ in range(10):
        query = make_query(rng)
        digest = f"SELECT count(*), md5(string_agg(s::text, '' ORDER BY i)) FROM ({query}) s"
        stock, patched = (server.sql(digest) for server in servers)
        assert stock == patched, f"seed {seed}: {query}"
        yield query


def test_sliding_min_and_max(servers):
    for seed in SEEDS:
        assert list(compare(servers, seed, {"a": 500}, window_query))


def test_not_in(servers):
    plans = [
        servers[1].sql(f"EXPLAIN ANALYZE {query}")
        for seed in SEEDS
        for query in compare(servers, seed, {"a": 300, "b": 3000}, subquery_query)
    ]
    assert sum("Hash Lookups" in plan for plan in plans) > len(plans) / 2
