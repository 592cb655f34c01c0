"""Benchmarks of the user's installs, workloads, script and settings."""

import re
from pathlib import Path

import pytest

from conftest import mock_program
from pgseries.bench import sides
from pgseries.bench.instruments import machine
from pgseries.bench.kinds.trial import Trial
from pgseries.bench.workloads import workload_file
from pgseries.build import flavors
from pgseries.system.ui import Failure

pytest_plugins = ["bench_fixtures"]

# Every second transaction fails as a deadlock's victim does.
HALF_FAIL = """
INSERT INTO t VALUES (1);
DO $$ BEGIN IF nextval('s') % 2 = 0 THEN RAISE deadlock_detected; END IF; END $$;
"""


def save(path, content):
    path.write_text(content, "utf-8-sig", newline="\r\n")  # as on Windows
    return path


@pytest.fixture
def bench(command, mine, quick_bin, monkeypatch):
    def run(*args, **files):
        monkeypatch.delattr(flavors, "build")
        for option, content in ({"script": "SELECT 1;"} | files).items():
            args += (f"--{option}", save(mine / option, content))
        own = ["--stock", quick_bin, "--patched", quick_bin]
        return command(*own, "--scale=0.01", "--seconds=1", *args)

    return run


@pytest.mark.parametrize("measure", ["throughput", "recovery"])
def test_own_script_and_settings(bench, open_dir, quick_bin, capsys, measure):
    results = bench(
        f"--measure={measure}",
        setup="CREATE TABLE t (t int, mem text CHECK (mem = '7MB'));\n",
        script="\\set n random(1, 9)\nINSERT INTO t VALUES (:n, current_setting('work_mem'));\n",
        settings=f"work_mem = 7MB\nshared_buffers = 16MB\ndata_directory = '{open_dir}'\n",
    )
    (result,) = results["workloads"].values()
    assert result["kind"] == measure
    assert {side: len(runs) for side, runs in result["samples"].items()} == {
        "stock": 1,
        "patched": 1,
    }
    page = (open_dir / "out/report.md").read_text()
    assert f"stock from {quick_bin}" in page
    assert re.search(r"\| patched \| PostgreSQL \d+.* compiled by .* \| [0-9a-f]{12} \|", page)
    assert "**Warning:** stock and patched are the same program" in page
    assert capsys.readouterr().out.count("WARNING: stock and patched are the same program") == 2


def test_several_scripts_with_weights_variables_and_a_rate(bench, mine, monkeypatch):
    def count(trial, flavor, server):
        counts.append(server.sql("SELECT a, count(*) FROM t GROUP BY 1 ORDER BY 1").split())

    counts = []
    monkeypatch.setattr(Trial, "verify", count)
    often = save(mine / "often.sql", "INSERT INTO t SELECT :v FROM pg_prepared_statements LIMIT 1;")
    options = ["--script", f"{often}@9", "-D", "v={7}", "-D", "v=7", "-M", "prepared", "-R", "300"]
    bench(
        *options, "-f", "stock", setup="CREATE TABLE t (a int)", script="INSERT INTO t VALUES (1);"
    )
    (one, rare), (seven, common) = (map(int, row.split("|")) for row in counts[0])
    assert (one, seven) == (1, 7)
    assert 3 * rare < common < 400


def test_outage_replays_a_whole_checkpoint_cycle(command, mine):
    script = "SELECT pg_logical_emit_message(true, '', repeat('x', 100000));"
    script += "SELECT 1 / current_setting('fsync')::bool::int;"
    options = ["--script", save(mine / "a.sql", script), "--setup", save(mine / "none.sql", "")]
    conf = save(mine / "conf", "max_wal_size = 38MB\nmin_wal_size = 32MB\nshared_buffers = 16MB")
    results = command(*options, "--measure=outage", "--settings", conf, "-R", "200", "-f", "stock")
    (sample,) = results["workloads"]["a"]["samples"]["stock"]
    assert 20 <= sample["wal_mb"] < 200
    assert sample["mb_per_second"] > 0


def test_busy_machine_gets_a_warning(bench, open_dir, capsys, monkeypatch):
    monkeypatch.setattr(machine, "STAT", stat := open_dir / "stat")
    stat.write_text("procs_running 1\nprocs_blocked 0\n")
    assert machine.foreign_load() == 0
    stat.write_text("procs_running 999\nprocs_blocked 2\n")
    bench("-f", "stock", setup="", settings="shared_buffers = 16MB")
    assert "busy during script, with 1000 other" in (open_dir / "out/report.md").read_text()
    assert capsys.readouterr().out.count("WARNING: The machine was busy") == 2


def test_workload_in_a_folder_of_ones_own(command, mine):
    save(mine / "schema.sql", "CREATE SEQUENCE s;\n\\i tables.sql\n")
    save(mine / "tables.sql", "CREATE TABLE t (a int);\n")
    save(mine / "order.sql", HALF_FAIL)
    text = """
        description = "Orders"
        kind = "latency"
        setup = ["psql -f schema.sql", "pgbench -n -t 4 -f order.sql"]
        work = ["pgbench -n -t 10 -f order.sql"]
        check = "SELECT 1 / (current_setting('my.list')::int[] = '{1,2}')::int"
        flavors = ["stock"]
        [settings]
        shared_buffers = "16MB"
        log_min_messages = "fatal"
        my.list = "{1,2}"
    """
    result = command("-w", save(mine / "orders.toml", text))["workloads"]["orders"]
    (sample,) = result["samples"]["stock"]
    assert (result["failed"], sample["failed"], sample["skipped"]) == (2, 5, 0)


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("script", "\n\\sleep", "MINE/script:2: missing argument"),
        ("script", "SELECT nope;", 'column "nope" does not exist'),
        ("setup", "\nSELEC;", "MINE/setup:2: ERROR:  syntax error"),
        ("settings", "work_men = 1MB", 'unrecognized configuration parameter "work_men"'),
    ],
)
def test_error_names_the_file_and_the_cause(bench, mine, option, content, cause):
    with pytest.raises(Failure) as raised:
        bench(**{"setup": "", "settings": "shared_buffers = 16MB", option: content})
    message = str(raised.value).replace(str(mine), "MINE")
    assert f"MINE/{option}" in message
    assert cause in message
    assert "/scripts/" not in message


@pytest.mark.parametrize("option", ["--dir", "--output"])
@pytest.mark.parametrize("below", ["", "new/deeper"])
def test_data_directory_is_left_alone(bench, open_dir, option, below):
    (data := open_dir / "data").mkdir()
    (data / "PG_VERSION").write_text("18\n")
    with pytest.raises(Failure, match="is a data directory"):
        bench(option, data / below)
    assert [path.name for path in data.iterdir()] == ["PG_VERSION"]


def test_folder_without_an_install(bench, open_dir):
    with pytest.raises(Failure, match=f"{open_dir} has no postgres"):
        bench("--stock", open_dir)


@pytest.mark.parametrize("measure", ["recovery", "outage"])
def test_replay_needs_one_major_version(bench, open_dir, measure):
    old = open_dir / "old"
    for program in ("postgres", "initdb", "psql", "pgbench"):
        mock_program(old, program, "echo 'postgres (PostgreSQL) 1.0'")
    with pytest.raises(Failure, match="one major version"):
        bench(f"--measure={measure}", "--stock", old)


@pytest.mark.parametrize(
    ("stock", "patched", "expected"),
    [
        ("PostgreSQL", "PostgreSQL, patched by pgseries 1", []),
        ("PostgreSQL", "PostgreSQL 18.6 with pgseries 0.3", []),  # after git am
        ("", "", []),  # the tool built both
        ("", "PostgreSQL", ["--patched /b may be stock"]),
        ("PostgreSQL, patched by pgseries 1", "", ["--stock /a is not stock"]),
    ],
)
def test_side_that_is_not_what_its_name_says(stock, patched, expected):
    known = {
        "stock": sides.Side(Path("/a"), sha256="a", version=stock),
        "patched": sides.Side(Path("/b"), sha256="b", version=patched),
    }
    assert [doubt.partition(":")[0] for doubt in sides.doubts(known)] == expected


def test_outage_in_memory_gets_a_warning():
    workloads = workload_file.select(["hot", "bank"])
    (warning,) = machine.doubts(workloads, Path("/dev/shm"))
    assert "/dev/shm IS IN MEMORY" in warning
    assert "times of bank are" in warning
    assert not machine.doubts(workloads[:1], Path("/dev/shm"))
    assert not machine.doubts(workloads, Path("/proc"))
