"""The process around a command: its signals, its last message and its exit status."""

import errno
import os
import signal
import subprocess
import sys

import click

from pgseries.cli import cli
from pgseries.system.ui import Failure

DISK_FULL = "The disk is full. Free some space and run the command again."
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def interrupt(*_: object) -> None:
    # A second Ctrl-C must not cut short the stopping of servers.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main() -> None:
    os.umask(0o022)  # the unprivileged account reads what we write
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    status = 1
    try:
        sys.exit(cli.main(prog_name="pgseries", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        message, status = "Interrupted. Nothing is left running; run the command again.", 130
    except (Failure, subprocess.TimeoutExpired) as error:
        message = str(error)
    except OSError as error:
        message = DISK_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else str(error)
    print(f"pgseries: {message}", file=sys.stderr)
    sys.exit(status)
