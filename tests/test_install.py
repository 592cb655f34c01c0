"""The launcher, and the tool as pip installs it."""

import os
import shutil
import subprocess
import sys

import pytest

from conftest import TOOLS
from pgseries import __version__
from pgseries.series import patchset, source
from pgseries.system import shell

# It makes a .venv slowly, and stands in for that one's Python too.
SLOW_PYTHON = """#!/bin/sh
if [ "$2" = venv ]; then
    echo >>"$3/../set-ups"; sleep 0.5; mkdir -p "$3/bin"; cp "$0" "$3/bin/python"
fi
"""


def test_launchers_that_start_together_set_up_once(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/requirements.txt").touch()
    (tmp_path / "python3").write_text(SLOW_PYTHON)
    (tmp_path / "python3").chmod(0o755)
    launcher = shutil.copy(TOOLS.parent / "pgseries", tmp_path)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    launchers = [subprocess.Popen(launcher, env=env) for _ in range(3)]
    assert [each.wait() for each in launchers] == [0, 0, 0]
    assert (tmp_path / "set-ups").read_text() == "\n"


@pytest.mark.world
def test_installed_tool(open_dir, patched_bin):
    site, folder = open_dir / "site", open_dir / "empty"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"]
    shell.output([*pip, "--target", site, TOOLS.parent])
    assert patchset.read_patches(site / "pgseries/data/patches") == patchset.read_patches()

    def run(*args):
        env = os.environ | {"PYTHONPATH": str(site)}
        options = {"cwd": folder, "env": env, "capture_output": True, "text": True}
        done = subprocess.run([site / "bin/pgseries", *args], check=False, **options)
        return done.stdout + done.stderr

    bench = ["bench", "-w", "hot", "-f", "patched", "--scale=0.002", "--pairs=1"]
    bench += ["--patched", patched_bin, "--dir=/dev/shm"]
    (work := folder / "pgseries-work").mkdir(parents=True)
    (work / "precious").touch()
    assert "holds other files" in run(*bench)
    assert os.listdir(work) == ["precious"]
    shutil.rmtree(work)
    assert f"Report:  {work}/build/results/" in run(*bench)
    assert "needs a checkout" in run("export")
    assert run("--version") == f"pgseries {__version__}, for {source.read_pin()}\n"
    assert (site / f"pgseries-{__version__}.dist-info").exists()
    scripts = "from pgseries.verify import churn; print(churn.SCRIPTS)"
    found = shell.output([sys.executable, "-c", scripts], cwd=folder, env={"PYTHONPATH": str(site)})
    assert "setup.sql" in os.listdir(found)
