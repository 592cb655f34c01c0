import re
import signal
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from bench_runs import run, tiny
from conftest import TOOLS
from pgseries.bench import runner
from pgseries.bench.kinds import KINDS, recovery
from pgseries.bench.options import Rounds
from pgseries.bench.reports import report
from pgseries.bench.workloads import workload_file
from pgseries.build.flavors import Install
from pgseries.server import cluster
from pgseries.system import deadline, shell
from pgseries.system.ui import Failure

pytest_plugins = ["bench_fixtures"]

VALID = 'description = "d"\nkind = "recovery"\nsetup = []\nwork = ["psql"]\ncheck = "SELECT 1"\n'


@pytest.mark.parametrize("name", [each.name for each in workload_file.select(["all"])])
def test_every_workload_runs(name, quick_bin, open_dir, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # it is slow
    results = run(tiny(name), quick_bin, open_dir, ["patched"], client_pairs=1)
    with report.loaded(open_dir / "results.json") as saved:
        assert saved == results
    assert len(results["workloads"]) == sum(map(len, tiny(name).series().values()))
    page = report.write(results, open_dir).read_text()
    for case, result in results["workloads"].items():
        assert case.startswith(name)
        assert ("clients" in result) == (result["kind"] == "outage")
        assert f"| {case} | patched | 1 |" in page
    assert not [path for path in open_dir.iterdir() if path.is_dir()]


def test_order_alternates_and_pairs_are_added(monkeypatch, quick_bin, open_dir):
    order = []

    def fake_run(self, flavor, bin_dir):
        order.append(flavor[0])
        return {"seconds": 1 if flavor == "patched" else 2}

    monkeypatch.setattr(KINDS["recovery"], "run", fake_run)
    chosen = replace(tiny("hot"), flavors=["classic", "stock", "patched"])
    installs = {name: Install(quick_bin) for name in chosen.flavors}
    runner.run([chosen], installs, Rounds(0.002, 2, 40), runner.Place(open_dir, open_dir))
    assert "".join(order) == "csp" + "psc" + "sp" + "ps" + "sp" + "ps"


def test_interleaved_replay(quick_bin, open_dir):
    chosen = replace(tiny("hot"), kind="interleaved")
    results = run(chosen, quick_bin, open_dir, ["stock", "recovery/0001"], pairs=2)
    assert [len(runs) for runs in results["workloads"]["hot"]["samples"].values()] == [2, 2]
    assert "Replay CPU" in report.write(results, open_dir).read_text()


def test_replay_reads_are_counted(quick_bin, open_dir):
    def reads(pool):
        settings = {"shared_buffers": pool}
        chosen = replace(tiny("small-pool"), scaled={"rows": 20_000_000, "updates": 500_000})
        results = run(replace(chosen, settings=settings), quick_bin, open_dir, ["stock"])
        return results["workloads"]["small-pool"]["samples"]["stock"][0]["reads"]

    # The large pool gets every page from an image in the WAL.
    assert reads("16MB") < 10 < 500 < reads("256kB")


def test_standby_lag_falls_to_zero_under_readers(quick_bin, open_dir):
    results = run(tiny("standby-reads"), quick_bin, open_dir, ["patched"])
    (sample,) = results["workloads"]["standby-reads"]["samples"]["patched"]
    lag = [megabytes for _, megabytes in sample["lag"]]
    assert lag == sorted(lag, reverse=True)
    assert lag[0] > lag[-1] == 0
    assert sample["read_tps"] > 0


def test_failing_readers_fail_the_run(quick_bin, open_dir):
    chosen = replace(tiny("standby-reads"), readers="pgbench -n -f missing.sql")
    with pytest.raises(Failure, match=r"(?s)readers of .*missing.sql"):
        run(chosen, quick_bin, open_dir)


def test_standby_with_other_rows_fails_the_run(quick_bin, open_dir):
    chosen = replace(tiny("standby"), check="SELECT pg_is_in_recovery()")
    with pytest.raises(
        Failure, match=r"(?s)standby.toml differs on both sides.*stock gave t, not f"
    ):
        run(chosen, quick_bin, open_dir)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep = { shared_buffers = ['1MB', '999TB'] }", "Skipping w: it needs 1022976.0 GB"),
        ("cold = true", "Skipping w: it needs a cold cache"),
    ],
)
def test_workload_that_the_machine_cannot_run_is_skipped(project, line, message):
    (project.root / "bench/workloads").mkdir(parents=True)
    (project.root / "bench/workloads/w.toml").write_text(VALID + line)
    assert message in project.run("bench", "-w", "w", "--dir", "/dev/shm", status=1)
    assert not project.postgres.exists()


@pytest.mark.parametrize("kind", ["recovery", "interleaved"])
def test_lost_rows_fail_the_run(kind, quick_bin, open_dir):
    # Recovery empties an unlogged table.
    lossy = replace(
        tiny("hot"),
        kind=kind,
        setup=["psql -c 'CREATE UNLOGGED TABLE t AS SELECT 1'"],
        work=["psql -c 'CREATE TABLE u ()'"],
    )
    with pytest.raises(Failure, match=r"(?s)hot.toml differs on both sides.*stock gave 0\|, not 1"):
        run(lossy, quick_bin, open_dir)
    assert not list(open_dir.iterdir())


def test_check_that_reads_a_sequence_blames_no_build(quick_bin, open_dir):
    chosen = replace(
        tiny("hot"),
        setup=["psql -c 'CREATE SEQUENCE s'"],
        work=["""psql -c "SELECT nextval('s')" """],
        check="SELECT last_value FROM s",
    )
    with pytest.raises(Failure, match="differs on both sides") as raised:
        run(chosen, quick_bin, open_dir)
    message = str(raised.value)
    assert re.findall(r"(\w+) gave 33, not 1", message) == ["stock", "patched"]
    assert "sequences jump ahead" in message
    assert "trust" not in message


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        (["patched", "stock"], "(?s)Wrong result: patched on hot, where stock .* do not trust"),
        (["patched"], "no other side"),
    ],
)
def test_wrong_result_of_one_side(sides, message, monkeypatch, quick_bin, open_dir):
    def lose_a_row(trial, flavor, server):
        server.sql("DELETE FROM t WHERE a = 1" if flavor == "patched" else "SELECT")
        verify(trial, flavor, server)

    verify = recovery.Recovery.verify
    monkeypatch.setattr(recovery.Recovery, "verify", lose_a_row)
    with pytest.raises(Failure, match=message):
        run(tiny("hot"), quick_bin, open_dir, sides)


def test_work_that_writes_no_wal_is_refused(quick_bin, open_dir):
    chosen = replace(tiny("hot"), setup=[], work=["psql -c ''"], check="SELECT 1")
    with pytest.raises(Failure, match="writes no WAL"):
        run(chosen, quick_bin, open_dir)


def test_endless_work_meets_the_deadline(quick_bin, open_dir):
    chosen = replace(tiny("hot"), setup=["psql -c 'SELECT pg_sleep(600)'"])
    with pytest.raises(Failure, match=r"Gave up waiting for .* after 1 s"):
        run(chosen, quick_bin, open_dir, deadline=1)
    assert not list(open_dir.iterdir())


def test_device_writes_in_memory_are_unknown(quick_bin, open_dir):
    with cluster.scratch_dir(Path("/dev/shm")) as folder:
        results = run(tiny("ckpt-dense"), quick_bin, folder, ["stock"])
    header, row = report.main_rows(results["workloads"])
    assert row[header.index("Device writes")] == "unknown"
    assert int(row[header.index("Write calls")]) > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_leaves_nothing(number, project, patched_bin, open_dir):
    workloads = project.root / "bench/workloads"
    workloads.mkdir(parents=True)
    endless = """["psql -c 'COPY (SELECT) TO PROGRAM $$touch busy$$' -c 'SELECT pg_sleep(600)'"]"""
    (workloads / "endless.toml").write_text(VALID.replace("[]", endless))
    scratch = open_dir / "scratch"
    command = project.command("bench", "-w", "endless", "--dir", scratch, built=patched_bin)
    with subprocess.Popen(command, env=project.env, stderr=subprocess.PIPE, text=True) as process:

        def find_busy():
            assert process.poll() is None, process.stderr.read()
            return list(scratch.glob("*/*/master/busy"))

        busy = deadline.until(find_busy, "the workload", shell.QUICK)
        server = busy[0].with_name("postmaster.pid").read_text().split()[0]
        process.send_signal(number)
        assert process.communicate()[1].strip().startswith("pgseries: Interrupted.")
    assert process.returncode == 130
    assert not Path("/proc", server).exists()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("-w nope", "Unknown workload 'nope'. Choose from: "),
        ("-w {root}/nope.toml", "nope.toml: No such file"),
        ("--clients 2", "--clients needs --script"),
        ("-f nope", "Unknown flavor 'nope'"),
        ("-f recovery/0099", "Unknown flavor 'recovery/0099'"),
        ("-f nope+jit=off", "Unknown flavor 'nope'"),
        ("-f stock+jit", "expected name=value after +, not 'jit'"),
        ("-f stock+port=1", "port=1 is not for a scratch cluster"),
        ("-w hot --client-pairs 1", "--client-pairs needs an outage workload that has clients"),
        ("-w vacuum --interleave", "is for recovery workloads"),
        ("--scale -1", "positive number"),
        ("--output {root}", "is not empty"),
    ],
)
def test_bad_arguments_fail_before_any_build(project, args, message):
    (project.root / "bench").symlink_to(TOOLS.parent / "bench")
    assert message in project.run("bench", *args.format(root=project.root).split(), status=1)
    assert not project.postgres.exists()
