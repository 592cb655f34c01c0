"""Running the user's restore command where it cannot change their archive.

What a shell command does cannot be told from its text, so the kernel holds it back. It sees every
filesystem read-only, but for the private data directory that it runs in. No mount protects an
archive on another machine, so it has no network unless the user allows that.
"""

import shlex
from pathlib import Path

from pgseries.system import packages, shell
from pgseries.system.ui import Failure

# bwrap alone would let in later mounts, such as an automounter's, and those would be writable.
PRIVATE_MOUNTS = "unshare --map-current-user --mount --propagation private"
READ_ONLY = "bwrap --ro-bind / / --dev /dev --ro-bind-try /dev/shm /dev/shm"
WRITABLE = '--bind "$PWD" "$PWD" --chdir "$PWD" --setenv TMPDIR "$PWD"'


def confined(command: str, network: bool) -> str:
    """A shell command that runs this one, and lets it write only below the current folder."""
    offline = [] if network else ["--unshare-net"]
    return " ".join([PRIVATE_MOUNTS, READ_ONLY, WRITABLE, *offline, "sh -c", shlex.quote(command)])


def limits(network: bool) -> str:
    """For the user of a command that has failed."""
    text = "To protect the archive, the command can write only to its own folder and to $TMPDIR."
    if network:
        return text
    return (
        f"{text} It has no network: for an archive on another machine, give it credentials that "
        "can only read, and add --allow-network."
    )


def require(folder: Path, network: bool) -> None:
    """Refuse any command on a machine that cannot confine it."""
    packages.require(packages.SANDBOX)
    probe = ["sh", "-c", confined("true", network)]
    try:
        shell.output(probe, timeout=shell.QUICK, unprivileged=True, cwd=folder)
    except shell.ExitStatus as error:
        raise Failure(
            "--restore-command is refused, since the archive cannot be made read-only for it: "
            f"{error.printed.strip()}\nThat takes user namespaces, and a container must be "
            "privileged. Or fetch the WAL into a folder yourself, and name that with --archive."
        ) from error
