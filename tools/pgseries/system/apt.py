"""Installing packages through apt: openly, and without removing any."""

import re
import shutil
import subprocess
import sys
from functools import cache

import click

from pgseries.system import account, shell
from pgseries.system.ui import Failure, console

# A probe can fail for a package that is there: without pkg-config, those of all libraries do.
# Naming it to apt would upgrade it, at the cost of whatever needs the old version.
INSTALL = ["install", "--no-install-recommends", "--no-upgrade", "--no-auto-remove"]
DEADLINE = 3600  # seconds


def is_available() -> bool:
    return bool(shutil.which("apt-get") and (account.IS_ROOT or shutil.which("sudo")))


def run_as_root(title: str, *args: str) -> None:
    sudo = [] if account.IS_ROOT else ["sudo", "-n"]
    # We may not signal a process of root's, so `timeout` keeps the deadline.
    apt = ["timeout", "--verbose", str(DEADLINE), "apt-get", *args]
    # Even after Ctrl-C apt may finish: stopping it can leave packages half installed.
    shell.logged(title, "apt", [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", *apt], stop=None)


@cache
def update() -> None:
    try:
        run_as_root("Updating apt's lists", "update")
    except Failure as error:
        # One broken third-party source fails the update, but need not fail the install.
        console.print(f"{error}\nGoing on with the lists that apt has.")


def removals(names: list[str]) -> list[str]:
    """What apt would remove to install the packages."""
    plan = shell.output(["apt-get", "--simulate", *INSTALL, *names], timeout=shell.QUICK)
    return re.findall(r"(?m)^(?:Remv|Purg) (\S+)", plan)


def install(names: list[str]) -> None:
    listed = " ".join(names)
    console.print(f"These packages are missing:\n  {listed}")
    console.print("apt will install them and what they depend on. It will remove nothing.")
    if sys.stdin and sys.stdin.isatty() and not click.confirm("Go on?", default=True, err=True):
        raise Failure("Nothing was installed.")
    # Only a foreground process can ask for the password; sudo then remembers it.
    if not account.IS_ROOT and subprocess.run(["sudo", "true"], check=False).returncode != 0:
        raise Failure("Without sudo, install them yourself. Then run the command again.")
    update()
    if lost := " ".join(removals(names)):
        raise Failure(
            f"Installing {listed} conflicts with {lost}, which apt would remove.\n"
            f"Nothing was installed. Run this in a container, or remove {lost} yourself first."
        )
    run_as_root(f"Installing {listed}", *INSTALL, "--no-remove", "-y", *names)
