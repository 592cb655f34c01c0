import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from conftest import TOOLS
from pgseries.bench import report, runner, workload
from pgseries.build.flavors import Install
from pgseries.system import paths
from pgseries.system.ui import Failure

VALID = 'description = "d"\nkind = "recovery"\nsetup = []\ncheck = "SELECT 1"\n'
QUERY = 'description = "d"\nkind = "query"\nsetup = []\n'


def tiny(name):
    """A shipped workload, cut down to what a test can afford."""
    chosen = workload.select([name])[0]
    caps = {"partitions": 4, "rounds": 2, "seconds": 2, "tables": 20}
    fixed = {k: min(v, caps[k]) if k in caps else v for k, v in chosen.fixed.items()}
    settings = {"shared_buffers": "16MB", **chosen.settings}
    sweep = {
        k: ["16MB", "32MB"] if k == "shared_buffers" else v[-2:] for k, v in chosen.sweep.items()
    }
    return replace(
        chosen, fixed=fixed, settings=settings, sweep=sweep, flavors=["stock", "patched"]
    )


def run(chosen, bin_dir, folder, flavors=("stock", "patched"), pairs=1):
    options = runner.Options(0.002, pairs, 0, folder, folder)
    installs = {name: Install(bin_dir) for name in flavors}
    return runner.run([replace(chosen, flavors=list(flavors))], installs, options)


@pytest.mark.parametrize("name", [each.name for each in workload.select(["all"])])
def test_every_workload_runs(name, patched_bin, open_dir):
    results = run(tiny(name), patched_bin, open_dir, ["patched"])
    with report.loaded(open_dir / "results.json") as saved:
        assert saved == results
    assert len(results["workloads"]) == sum(map(len, tiny(name).series().values()))
    page = report.write(results, open_dir).read_text()
    for case in results["workloads"]:
        assert case.startswith(name)
        assert f"| {case} | patched | 1 |" in page
    assert not [path for path in open_dir.iterdir() if path.is_dir()]


def test_order_alternates_and_pairs_are_added(monkeypatch, patched_bin, open_dir):
    order = []

    def fake_run(self, flavor, bin_dir):
        order.append(flavor[0])
        return {"seconds": 1 if flavor == "patched" else 2}

    monkeypatch.setattr(runner.KINDS["recovery"], "run", fake_run)
    chosen = replace(tiny("hot"), flavors=["classic", "stock", "patched"])
    installs = {name: Install(patched_bin) for name in chosen.flavors}
    runner.run([chosen], installs, runner.Options(0.002, 2, 40, open_dir, open_dir))
    assert "".join(order) == "csp" + "psc" + "sp" + "ps" + "sp" + "ps"


def test_interleaved_replay(patched_bin, open_dir):
    chosen = replace(tiny("hot"), kind="interleaved")
    results = run(chosen, patched_bin, open_dir, ["stock", "recovery/0001"], pairs=2)
    assert [len(runs) for runs in results["workloads"]["hot"]["samples"].values()] == [2, 2]
    assert "Replay CPU" in report.write(results, open_dir).read_text()


def test_replay_reads_are_counted(patched_bin, open_dir):
    def reads(pool):
        settings = {"shared_buffers": pool}
        chosen = replace(tiny("small-pool"), scaled={"rows": 20_000_000, "updates": 500_000})
        results = run(replace(chosen, settings=settings), patched_bin, open_dir, ["stock"])
        return results["workloads"]["small-pool"]["samples"]["stock"][0]["reads"]

    # The large pool gets every page from an image in the WAL.
    assert reads("16MB") < 10 < 500 < reads("256kB")


def test_standby_lag_falls_to_zero_under_readers(patched_bin, open_dir):
    results = run(tiny("standby-reads"), patched_bin, open_dir, ["patched"])
    (sample,) = results["workloads"]["standby-reads"]["samples"]["patched"]
    lag = [megabytes for _, megabytes in sample["lag"]]
    assert lag == sorted(lag, reverse=True)
    assert lag[0] > lag[-1] == 0
    assert sample["read_tps"] > 0


def test_failing_readers_fail_the_run(patched_bin, open_dir):
    chosen = replace(tiny("standby-reads"), readers="pgbench -n -f missing.sql")
    with pytest.raises(Failure, match=r"(?s)readers of .*missing.sql"):
        run(chosen, patched_bin, open_dir)


def test_standby_with_other_rows_fails_the_run(patched_bin, open_dir):
    chosen = replace(tiny("standby"), check="SELECT pg_is_in_recovery()")
    with pytest.raises(Failure, match="Wrong result: stock on standby"):
        run(chosen, patched_bin, open_dir)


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
def test_wrong_result_fails_the_run(kind, patched_bin, open_dir):
    # Recovery empties an unlogged table.
    lossy = replace(
        tiny("hot"),
        kind=kind,
        setup=["psql -c 'CREATE UNLOGGED TABLE t AS SELECT 1'"],
        work=["psql -c 'CREATE TABLE u ()'"],
    )
    with pytest.raises(Failure, match="Wrong result: stock on hot"):
        run(lossy, patched_bin, open_dir)
    assert not list(open_dir.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_leaves_nothing(number, project, patched_bin, open_dir):
    workloads = project.root / "bench/workloads"
    workloads.mkdir(parents=True)
    endless = """["psql -c 'COPY (SELECT) TO PROGRAM $$touch busy$$' -c 'SELECT pg_sleep(600)'"]"""
    (workloads / "endless.toml").write_text(VALID.replace("[]", endless))
    scratch = open_dir / "scratch"
    command = project.command("bench", "-w", "endless", "--dir", scratch, built=patched_bin)
    with subprocess.Popen(command, env=project.env, stderr=subprocess.PIPE, text=True) as process:
        while not (busy := list(scratch.glob("*/*/master/busy"))):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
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
        ("-f nope", "Unknown flavor 'nope'"),
        ("-f recovery/0099", "Unknown flavor 'recovery/0099'"),
        ("-w vacuum --interleave", "is for recovery workloads"),
        ("--scale -1", "positive number"),
        ("--output {root}", "is not empty"),
    ],
)
def test_bad_arguments_fail_before_any_build(project, args, message):
    (project.root / "bench").symlink_to(TOOLS.parent / "bench")
    assert message in project.run("bench", *args.format(root=project.root).split(), status=1)
    assert not project.postgres.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID + "colour = 1", "colour"),
        (VALID + "target = 'high'", "target has the wrong type"),
        (VALID + "work = ['pgbench -t {n}']", "variable 'n'"),
        (VALID.replace("recovery", "other"), "kind must be"),
        (VALID + "=", "line 5"),
        (VALID.replace("check", "#"), "check is missing"),
        (VALID + "sweep = { work_mem = '1MB' }", "two or more values"),
        (VALID + "sweep = { a = [1, 2], b = [1, 2] }", "one name"),
        (VALID + "sweep = { a = [1, 2, 1] }", "different"),
        (VALID + "scaled = { n = 1 }\nsweep = { n = ['1', '2'] }", "n is scaled"),
        (VALID + "limit = 2", "need a sweep"),
        (VALID + "sweep = { a = [1, 2] }\nlimit_base = 'old'", "one of the flavors"),
        (VALID + "readers = 'pgbench -S'", "only for the kind standby"),
        (VALID.replace("recovery", "standby") + "readers = 'psql'", "a pgbench command"),
        (QUERY, "queries is missing"),
        (QUERY + "queries = { q = 'SELECT {n}' }", "variable 'n'"),
        (QUERY + "queries = { q = 1 }", "must be a string"),
        (QUERY + "queries = { q = 'SELECT' }\nstatement = 'SELECT'", "must contain {query}"),
    ],
)
def test_bad_workload_file_is_named(tmp_path, text, message):
    (tmp_path / "w.toml").write_text(text)
    with pytest.raises(Failure, match=f"w.toml.*{message}"):
        workload.read(tmp_path / "w.toml")


def test_workload_saved_on_windows(tmp_path):
    (tmp_path / "w.toml").write_bytes(VALID.replace("\n", "\r\n").encode("utf-8-sig"))
    assert workload.read(tmp_path / "w.toml").description == "d"


@pytest.mark.parametrize("saved", sorted(paths.ROOT.glob("docs/results/*/results.json")))
def test_published_results_give_the_published_report(saved, tmp_path):
    with report.loaded(saved) as results:
        page = report.write(results, tmp_path)
    assert page.read_text() == saved.with_name("report.md").read_text()


def test_other_json_is_refused(project):
    (project.root / "other.json").write_text("{}")
    assert "not a results file" in project.run("report", project.root / "other.json", status=1)
