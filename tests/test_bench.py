import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from conftest import TOOLS
from pgseries import layout
from pgseries.bench import report, runner, workload
from pgseries.build import Install
from pgseries.ui import Failure

VALID = 'description = "d"\nkind = "recovery"\nsetup = []\ncheck = "SELECT 1"\n'


def tiny(name):
    """A shipped workload, cut down to what a test can afford."""
    chosen = workload.select([name])[0]
    caps = {"partitions": 4, "rounds": 2, "seconds": 2, "tables": 20}
    fixed = {k: min(v, caps[k]) if k in caps else v for k, v in chosen.fixed.items()}
    settings = {"shared_buffers": "16MB", **chosen.settings}
    return replace(chosen, fixed=fixed, settings=settings, flavors=["stock", "patched"])


def run(chosen, bin_dir, folder, flavors=("stock", "patched"), pairs=1):
    options = runner.Options(0.002, pairs, 0, folder, folder)
    installs = {name: Install(bin_dir) for name in flavors}
    return runner.run([replace(chosen, flavors=list(flavors))], installs, options)


@pytest.mark.parametrize("name", [each.name for each in workload.select(["all"])])
def test_every_workload_runs(name, patched_bin, open_dir):
    results = run(tiny(name), patched_bin, open_dir, ["patched"])
    with report.loaded(open_dir / "results.json") as saved:
        assert saved == results
    assert len(results["workloads"][name]["samples"]["patched"]) == 1
    assert f"| {name} | patched | 1 |" in report.write(results, open_dir).read_text()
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
    results = run(replace(tiny("hot"), kind="interleaved"), patched_bin, open_dir, pairs=2)
    assert [len(runs) for runs in results["workloads"]["hot"]["samples"].values()] == [2, 2]
    assert "Replay CPU" in report.write(results, open_dir).read_text()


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
    program = (
        "import signal, pathlib; from pgseries import build, cli\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"build.build = lambda flavor: build.Install(pathlib.Path({str(patched_bin)!r}))\n"
        "cli.main()"
    )
    scratch = open_dir / "scratch"
    command = [sys.executable, "-P", "-c", program, "bench", "-w", "endless", "--dir", scratch]
    with subprocess.Popen(command, env=project.env, stderr=subprocess.PIPE, text=True) as process:
        while not (busy := list(scratch.glob("*/master/busy"))):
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
    ],
)
def test_bad_workload_file_is_named(tmp_path, text, message):
    (tmp_path / "w.toml").write_text(text)
    with pytest.raises(Failure, match=f"w.toml.*{message}"):
        workload.read(tmp_path / "w.toml")


def test_workload_saved_on_windows(tmp_path):
    (tmp_path / "w.toml").write_bytes(VALID.replace("\n", "\r\n").encode("utf-8-sig"))
    assert workload.read(tmp_path / "w.toml").description == "d"


@pytest.mark.parametrize("saved", sorted(layout.ROOT.glob("docs/results/*/results.json")))
def test_published_results_give_the_published_report(saved, tmp_path):
    with report.loaded(saved) as results:
        page = report.write(results, tmp_path)
    assert page.read_text() == saved.with_name("report.md").read_text()


def test_other_json_is_refused(project):
    (project.root / "other.json").write_text("{}")
    assert "not a results file" in project.run("report", project.root / "other.json", status=1)
