"""Running programs: their output, and the deadlines that end a hang."""

import os
import subprocess
import sys

import pytest

from pgseries.build import flavors
from pgseries.system import packages, paths, shell
from pgseries.system.ui import Failure
from pgseries.verify import testing


@pytest.fixture(autouse=True)
def build_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(paths, "build_root", lambda: tmp_path)


def test_log_has_all_that_was_printed(tmp_path):
    script = r"printf 'one\nt'; printf 'wo \377\n' >&2; printf last"
    assert shell.logged("Step", "step", ["sh", "-c", script]) == "one\ntwo \ufffd\nlast"
    assert (tmp_path / "logs/step.log").read_text().endswith("\nlast")


def test_hung_program_is_ended():
    with pytest.raises(Failure, match=r"Gave up waiting for sleep after 0\.1 s"):
        shell.output(["sleep", "1000"], timeout=0.1)


@pytest.mark.parametrize("script", ["sleep 1000", "exec sleep 1000 >&- 2>&-", "yes"])
def test_hung_step_is_ended(script):
    with pytest.raises(Failure, match=r"(?s)Step failed.*Gave up waiting for sh.*Log: "):
        shell.logged("Step", "step", ["sh", "-c", script], timeout=0.1)


def test_program_that_ignores_the_signal_is_killed(monkeypatch):
    monkeypatch.setattr(shell, "GRACE", 0.2)
    script = "trap '' TERM; echo ready; exec sleep 1000"
    with shell.spawn(["sh", "-c", script], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
    assert process.wait() == -9


def test_hung_probe_is_not_taken_for_a_missing_package(monkeypatch):
    monkeypatch.setattr(shell, "QUICK", 0.1)
    with pytest.raises(Failure, match="Gave up"):
        packages.missing({"slow": "sleep 1000"})


def test_wait_for_another_command_is_announced_and_ends(monkeypatch, capsys):
    monkeypatch.setattr(shell, "LONG", 0.5)
    with flavors.locked("x"), pytest.raises(Failure, match="Gave up"), flavors.locked("x"):
        pass
    assert capsys.readouterr().out.count("Waiting for another pgseries command") == 1


def test_counts_come_from_the_report_of_pytest(tmp_path):
    (tmp_path / "test_x.py").write_text(
        "import pytest\ndef test_a(): pass\ndef test_b(): pass\ndef test_c(): pytest.skip('')\n"
    )
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    shell.output([sys.executable, "-m", "pytest", "--junit-xml=report.xml"], cwd=tmp_path, env=env)
    assert testing.pytest_counts(tmp_path / "report.xml") == {"passed": 2, "skipped": 1}


def test_failed_tests_are_named_with_their_assertions(tmp_path):
    for name, outcome in (("001_good", "success"), ("002_bad", "fail")):
        log = tmp_path / "testrun/suite" / name / "log"
        log.mkdir(parents=True)
        (log.parent / f"test.{outcome}").touch()
        (log / f"regress_log_{name}").write_text(
            "[1](0s) ok 1 - a\n[2](0s) not ok 2 - b\ntimed out at t/x.pl line 7.\n### Stopping\n"
        )
    assert testing.failed_tests(tmp_path) == [
        str(tmp_path / "testrun/suite/002_bad"),
        "  not ok 2 - b",
        "  timed out at t/x.pl line 7.",
    ]
