"""Installing packages, by the tool and by its launcher, with a mock of apt on the PATH."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

from conftest import TOOLS, mock_program
from pgseries.system import packages
from pgseries.system.ui import Failure

# Like apt, it removes whatever conflicts unless it is told not to. With "outdated" it also does
# so in order to upgrade a package that is installed.
APT = """
cd "$(dirname "$0")"
echo "$*" >>calls
case " $* " in *" update "*) test ! -e broken || { echo "E: bad source"; exit 100; }; exit ;; esac
case " $* " in *" --no-upgrade "*) ;; *) test ! -e outdated || touch conflict ;; esac
if [ -e conflict ]; then
    case " $* " in
    *" --simulate "*) test -e unforeseen || echo "Remv gcc-multilib [4:12.2.0-3]"; exit ;;
    *" --no-remove "*) echo "E: Packages need to be removed but remove is disabled."; exit 100 ;;
    esac
    touch removed
fi
case " $* " in *" --simulate "*) ;; *) touch installed ;; esac
"""
# It lacks the venv module until apt has installed something.
PYTHON = """
case "$*" in
*ensurepip*) test -e "$(dirname "$0")/installed" ;;
"-m venv "*) mkdir -p "$3/bin"; cp "$0" "$3/bin/python" ;;
esac
"""
REQUIRE = """
import sys
from pgseries.system import packages, ui
try:
    packages.require({"there": "true", "python3-venv": f"test -e {sys.argv[1]}/installed"})
except ui.Failure as error:
    sys.exit(str(error))
"""


class Machine:
    def __init__(self, project, caller):
        self.mocks = project.root / "mocks"
        mock_program(self.mocks, "apt-get", APT)
        mock_program(self.mocks, "sudo", '[ "$1" != -n ] || shift; exec "$@"')
        self.env = project.env | {"PATH": f"{self.mocks}:{os.environ['PATH']}"}
        self.command = [sys.executable, "-P", "-c", REQUIRE, self.mocks]
        if caller == "launcher":
            mock_program(self.mocks, "python3", PYTHON)
            (project.root / "tools").mkdir()
            (project.root / "tools/requirements.txt").touch()
            self.command = [shutil.copy(TOOLS.parent / "pgseries", project.root)]

    def has(self, mark):
        return (self.mocks / mark).exists()

    def run(self, *marks, typed=None, status=0):
        for mark in marks:
            (self.mocks / mark).touch()
        keyboard, terminal = pty.openpty()
        with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:
            keys.write(f"{typed}\n".encode())
            done = subprocess.run(
                self.command,
                env=self.env,
                stdin=subprocess.DEVNULL if typed is None else stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
        assert done.returncode == status, done.stdout
        assert not self.has("removed")
        return done.stdout


@pytest.fixture(params=["tool", "launcher"])
def machine(request, project):
    return Machine(project, request.param)


def test_without_a_terminal_it_goes_on(machine):
    output = machine.run("broken")  # a failed update is no reason to stop
    assert output.index("python3-venv") < output.index("apt will install")
    assert "Go on?" not in output
    assert machine.has("installed")
    assert "there" not in (machine.mocks / "calls").read_text()


@pytest.mark.parametrize("typed", ["y", ""])
def test_at_a_terminal_the_user_agrees(machine, typed):
    output = machine.run(typed=typed)
    assert output.index("python3-venv") < output.index("Go on?")
    assert machine.has("installed")


def test_at_a_terminal_the_user_declines(machine):
    assert "python3-venv" in machine.run(typed="n", status=1)
    assert not machine.has("calls")


def test_apt_may_remove_nothing(machine):
    assert "remove is disabled" in machine.run("conflict", "unforeseen", status=1)


def test_what_is_installed_is_not_upgraded(machine):
    machine.run("outdated")
    assert machine.has("installed")


def test_a_conflict_is_named(project):
    machine = Machine(project, "tool")
    output = machine.run("conflict", status=1)
    assert "Installing python3-venv conflicts with gcc-multilib" in output
    assert "remove gcc-multilib yourself" in output
    assert not machine.has("installed")


def test_missing_packages_are_named_without_apt(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(Failure, match=r"again:\n  absent broken$"):
        packages.require({"there": "true", "absent": "no-such-program", "broken": "false"})
    with pytest.raises(Failure, match=r"(?s)/no/such/file.*again:\n  damaged$"):
        packages.require({"damaged": "cat /no/such/file"})
