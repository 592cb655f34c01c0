"""Scratch clusters, which listen only on a private socket and never outlive the command."""

import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgseries.system import account, shell, write_guard
from pgseries.system.ui import Failure

PSQL = ["psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "-v", "ON_ERROR_STOP=1"]
READY = "database system is ready to accept connections"


@contextmanager
def scratch_dir(parent: Path) -> Iterator[Path]:
    """A new folder for clusters; nothing else in `parent` is touched."""
    write_guard.require_no_cluster(parent)
    parent.mkdir(parents=True, exist_ok=True)
    if not account.can_enter(parent):
        raise Failure(
            f"Servers run as {account.NAME if account.IS_ROOT else 'you'}, "
            f"who cannot enter {parent}. Choose another folder with --dir."
        )
    # A failure to clean up must not hide the error that caused it.
    with tempfile.TemporaryDirectory("", "pgseries-", parent, ignore_cleanup_errors=True) as folder:
        yield account.give(Path(folder))


def initdb(bin_dir: Path, data: Path) -> None:
    options = ["--username=postgres", "--auth=trust", "--no-locale", "--encoding=UTF8", "--no-sync"]
    shell.output([bin_dir / "initdb", *options, data], unprivileged=True)


def major_version(bin_dir: Path) -> str:
    version = shell.output([bin_dir / "postgres", "--version"], unprivileged=True)
    return str(re.findall(r"\d+", version)[0])


def copy(source: Path, target: Path) -> None:
    """Replace `target`, and flush it so that writeback disturbs no later timing."""
    shutil.rmtree(target, ignore_errors=True)
    shell.output(["cp", "-a", source, target], unprivileged=True)
    shell.output(["sync", "--file-system", target])


def copy_scripts(source: Path, folder: Path) -> Path:
    """The server's account may be unable to read the checkout."""
    scripts = shutil.copytree(source, folder / "scripts", copy_function=shutil.copyfile)
    scripts.chmod(0o755)
    return scripts


def children_of(pid: int) -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # it may have ended since
            if f"\nPPid:\t{pid}\n".encode() in Path("/proc", name, "status").read_bytes():
                yield int(name)


@dataclass(frozen=True)
class Server:
    bin_dir: Path
    process: "subprocess.Popen[str]"
    log: Path
    private_dir: Path  # has the socket, and goes away with the server

    @property
    def env(self) -> dict[str, str]:
        return {"PGHOST": str(self.private_dir), "PGUSER": "postgres", "PGDATABASE": "postgres"}

    def find_in_log(self, pattern: str) -> re.Match[str] | None:
        """Search the log; fail if there is no match and the server is gone."""
        alive = self.process.poll() is None
        text = self.log.read_text(errors="replace")
        match = re.search(pattern, text)
        if not match and not alive:
            raise shell.failure("The server", text, self.log)
        return match

    def wait_for(self, pattern: str = READY) -> re.Match[str]:
        while not (match := self.find_in_log(pattern)):
            time.sleep(0.02)
        return match

    def run(self, program: str, *args: str | Path, **options: Any) -> str:
        command = [self.bin_dir / program, *args]
        return shell.output(command, env=self.env, unprivileged=True, **options)

    def spawn(
        self, program: str, *args: str | Path, **options: Any
    ) -> AbstractContextManager["subprocess.Popen[str]"]:
        """Start a client, which is stopped at the end of the block."""
        command = [self.bin_dir / program, *args]
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return shell.spawn(command, env=self.env, unprivileged=True, **options)

    def sql(self, *statements: str) -> str:
        return self.run(*PSQL, *(f"--command={statement}" for statement in statements))

    def crash(self) -> None:
        """Kill every process of the server, and wait until none can write any more."""
        pid = self.process.pid
        self.process.send_signal(signal.SIGSTOP)  # it must neither fork nor reap from now on
        try:
            how = os.WSTOPPED | os.WEXITED | os.WNOWAIT
            change = os.waitid(os.P_PID, pid, how) if self.process.returncode is None else None
            log = self.log.read_text(errors="replace")
            if not change or change.si_code != os.CLD_STOPPED or re.search("PANIC|TRAP", log):
                raise shell.failure("The server", log, self.log)
            children = [os.pidfd_open(child) for child in children_of(pid)]
            for child in children:
                signal.pidfd_send_signal(child, signal.SIGKILL)
        finally:
            self.process.kill()
            self.process.wait()
        for child in children:
            select.select([child], [], [])
            os.close(child)

    def shut_down(self) -> None:
        self.process.send_signal(signal.SIGINT)
        if self.process.wait() != 0:
            raise shell.failure("The shutdown", self.log.read_text(errors="replace"), self.log)


@contextmanager
def start(bin_dir: Path, data: Path, settings: Mapping[str, object], log: Path) -> Iterator[Server]:
    """Start a server without waiting for it. Leaving the block crashes it, if it still runs."""
    if log.exists():
        log.replace(log.with_suffix(".previous.log"))
    # A socket's path is limited to 107 bytes, so it cannot lie beside the data.
    with scratch_dir(Path("/tmp")) as sockets, log.open("w") as log_file:
        fixed = {
            "listen_addresses": "",
            "unix_socket_directories": sockets,
            "log_line_prefix": "%n [%p] ",
            "restart_after_crash": "off",
        }
        options = [f"--{name}={value}" for name, value in {**settings, **fixed}.items()]
        with shell.spawn(
            # The parent-death signal stops the server even if we are killed outright.
            ["setpriv", "--pdeathsig=QUIT", bin_dir / "postgres", "-D", data, *options],
            unprivileged=True,
            stop=signal.SIGQUIT,  # an immediate shutdown
            stdout=log_file,
            stderr=log_file,
        ) as process:
            yield Server(bin_dir, process, log, sockets)


def stop_servers_under(folder: Path) -> None:
    """Stop the servers that an interrupted test suite has left in its own folder."""
    for pid_file in folder.rglob("postmaster.pid"):
        with suppress(OSError, ValueError):
            pid = int(pid_file.read_text().partition("\n")[0])
            # A stale file's number may have gone to another process.
            is_there = ["test", f"/proc/{pid}/cwd", "-ef", str(pid_file.parent)]
            while shell.succeeds(is_there, unprivileged=True):
                os.kill(pid, signal.SIGQUIT)
                time.sleep(0.1)
