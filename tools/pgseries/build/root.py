"""Throwaway Debian systems, in which packages are built and installed in place of this one.

mmdebstrap makes one in a folder, and bubblewrap runs commands there. Mounts and processes end
with each command. A user other than root is root in a user namespace.
"""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pgseries.series import mirrors
from pgseries.system import account, packages, shell
from pgseries.system.ui import Failure

TOOLS = {"bubblewrap": "bwrap --version", "mmdebstrap": "mmdebstrap --version"}
TOOLS |= {} if account.IS_ROOT else {"uidmap": "test -x /usr/bin/newuidmap"}
AS_ROOT = [] if account.IS_ROOT else ["unshare", "--map-auto", "--map-root-user"]
ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "LC_ALL": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
}
# How this machine's apt reaches its mirror.
APT_SETTINGS = ("http", "https", "Check-Date", "Check-Valid-Until")


def debian_release() -> tuple[str, str]:
    """This machine's release of Debian: its code name, and its number if it has one yet."""
    system = platform.freedesktop_os_release()
    number = system.get("VERSION_ID", "")
    if system["ID"] != "debian" or (number and int(number) < 12):
        raise Failure(
            f"Packages are built on Debian 12 or later, and this is {system['PRETTY_NAME']}."
        )
    return system["VERSION_CODENAME"], number


def require() -> None:
    """Fail now if no root can be made or entered."""
    debian_release()
    packages.require(TOOLS)
    probe = "bwrap --bind / / --proc /proc --unshare-pid --unshare-net true"
    try:
        shell.output([*AS_ROOT, *probe.split()], timeout=shell.QUICK)
    except shell.ExitStatus as error:
        raise Failure(
            f"Cannot make the namespaces of a throwaway root: {error.printed.strip()}\n"
            "That takes root, or a range in /etc/subuid and /etc/subgid. "
            "A container must be privileged."
        ) from error


def remove(folder: Path) -> None:
    """Delete a folder whose files may belong to a root's users."""
    shell.output([*AS_ROOT, "rm", "-rf", "--one-file-system", folder])


@dataclass(frozen=True)
class Root:
    folder: Path

    def create(self) -> None:
        """Start afresh, with this machine's release and from its mirror."""
        if not (found := mirrors.debian_mirrors()):
            raise Failure("None of apt's sources is a mirror of Debian. Add one.")
        remove(self.folder)
        settings = shell.output(["apt-config", "dump", *(f"Acquire::{s}" for s in APT_SETTINGS)])
        options = [f"--aptopt={line}" for line in settings.splitlines()]
        options += ["--aptopt=APT::Install-Recommends false", "--dpkgopt=force-unsafe-io"]
        options += ["--variant=apt", "--mode=root"]
        codename = debian_release()[0]
        # Its own mounts must not outlive it, even if it is killed.
        make = [*AS_ROOT, "unshare", "--mount", "mmdebstrap", *options, codename]
        title = f"Making a root of Debian {codename}"
        shell.logged(title, f"root-{self.folder.parent.name}", [*make, self.folder, found[0]])

    def command(
        self,
        script: str,
        shared: Mapping[str, Path] = {},
        network: bool = False,
        **variables: str,
    ) -> shell.Command:
        """What runs a shell script as root in there. It sees `shared` under the given names."""
        options: list[str | Path] = ["--bind", self.folder, "/", "--proc", "/proc", "--dev", "/dev"]
        options += ["--perms", "1777", "--tmpfs", "/dev/shm", "--ro-bind", "/sys", "/sys"]
        options += ["--unshare-pid", "--unshare-ipc", "--die-with-parent", "--clearenv"]
        for name in ("/etc/hosts", "/etc/resolv.conf"):
            options += ["--ro-bind-try", name, name]
        options += [] if network else ["--unshare-net"]
        for name, path in shared.items():
            options += ["--bind", path, name]
        for name, value in (ENVIRONMENT | variables).items():
            options += ["--setenv", name, value]
        return [*AS_ROOT, "bwrap", *options, "--chdir", "/", "sh", "-ec", script]
