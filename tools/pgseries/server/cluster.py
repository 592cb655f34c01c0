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
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pgseries.system import account, deadline, shell, write_guard
from pgseries.system.ui import Failure

PSQL = ["psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "-v", "ON_ERROR_STOP=1"]
PORT = 5432  # which only names the socket
SOCKETS = Path("/tmp")  # a socket's path is limited to 107 bytes, so it cannot lie beside the data
SPEED_FILE = "pg_stat_tmp/replay_speed"  # what a patched server has learned of its replay
READY = "database system is ready to accept connections"
# We learn what a server does from its log, so that must stay where, and as, we read it.
FIXED = {
    "listen_addresses": "",
    "restart_after_crash": "off",
    "lc_messages": "C",
    "log_destination": "stderr",
    "log_error_verbosity": "default",
    "log_line_prefix": "%n [%p] ",
    "logging_collector": "off",
}
LOCATIONS = re.compile(r"data_directory|(config|hba|ident|external_pid)_file|port|unix_socket_.*")


def is_reserved(name: str, value: object) -> bool:
    """Whether a setting would move a scratch server, or hide what it logs. `start` drops those."""
    name = name.lower().replace("-", "_")  # as the server reads its options
    if name == "log_min_messages":
        return str(value).lower() in ("log", "fatal", "panic")  # all of which rank above ERROR
    return name in FIXED or bool(LOCATIONS.fullmatch(name))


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


def initdb(bin_dir: Path, data: Path, *more: str) -> None:
    options = ["--username=postgres", "--auth=trust", "--no-locale", "--encoding=UTF8", "--no-sync"]
    command: shell.Command = [bin_dir / "initdb", *options, *more, data]
    shell.output(command, timeout=shell.QUICK, unprivileged=True)


def conninfo_value(text: str) -> str:
    return "'" + re.sub(r"(['\\])", r"\\\1", text) + "'"


def version(bin_dir: Path) -> str:
    line = shell.output([bin_dir / "postgres", "--version"], timeout=shell.QUICK, unprivileged=True)
    return line.removeprefix("postgres (PostgreSQL) ")


def major_version(bin_dir: Path) -> str:
    return str(re.findall(r"\d+", version(bin_dir))[0])


def sync(folder: Path) -> None:
    shell.output(["sync", "--file-system", folder])


def copy(source: Path, target: Path) -> None:
    """Replace `target`, and flush it so that writeback disturbs no later timing."""
    shutil.rmtree(target, ignore_errors=True)
    shell.output(["cp", "-a", source, target], unprivileged=True)
    sync(target)


def copy_scripts(source: Path, folder: Path) -> Path:
    """The server's account may be unable to read the checkout."""
    scripts = shutil.copytree(source, folder / "scripts", copy_function=shutil.copyfile)
    scripts.chmod(0o755)
    return scripts


def is_child(pid: int, parent: int) -> bool:
    try:
        return f"\nPPid:\t{parent}\n".encode() in Path(f"/proc/{pid}/status").read_bytes()
    except OSError:  # it has ended
        return False


def children_of(pid: int) -> Iterator[int]:
    everyone = map(int, filter(str.isdigit, os.listdir("/proc")))
    return (each for each in everyone if is_child(each, pid))


@dataclass(frozen=True)
class Server:
    bin_dir: Path
    process: "subprocess.Popen[str]"
    log: Path
    private_dir: Path  # has the socket, and goes away with the server
    patience: float  # the seconds that we wait for one log line, client or shutdown
    started: float  # when the start command was given, by the log's clock
    login: Mapping[str, str] = field(default_factory=dict)  # for a cluster that is not ours

    @property
    def env(self) -> dict[str, str]:
        ours = {"PGHOST": str(self.private_dir), "PGUSER": "postgres", "PGDATABASE": "postgres"}
        return {**ours, **self.login}

    def find_in_log(self, pattern: str) -> re.Match[str] | None:
        """Search the log; fail if there is no match and the server is gone."""
        alive = self.process.poll() is None
        text = self.log.read_text(errors="replace")
        match = re.search(pattern, text)
        if not match and not alive:
            raise shell.failure("The server", text, self.log)
        return match

    def wait_for(self, pattern: str = READY, every: float = 0.02) -> re.Match[str]:
        what = f'"{pattern}" in {self.log}'
        return deadline.until(lambda: self.find_in_log(pattern), what, self.patience, every)

    def run(self, program: str, *args: str | Path, **options: Any) -> str:
        command = [self.bin_dir / program, *args]
        return shell.output(
            command, timeout=self.patience, env=self.env, unprivileged=True, **options
        )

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
        pid, what = self.process.pid, "the server to stop"
        self.process.send_signal(signal.SIGSTOP)  # it must neither fork nor reap from now on
        try:
            how, change = os.WSTOPPED | os.WEXITED | os.WNOWAIT | os.WNOHANG, None
            if self.process.returncode is None:
                stopped = partial(os.waitid, os.P_PID, pid, how)
                change = deadline.until(stopped, what, shell.QUICK, every=0.001)
            log = self.log.read_text(errors="replace")
            if not change or change.si_code != os.CLD_STOPPED or re.search("PANIC|TRAP", log):
                raise shell.failure("The server", log, self.log)
            children = [os.pidfd_open(child) for child in children_of(pid)]
            for child in children:
                signal.pidfd_send_signal(child, signal.SIGKILL)
        finally:
            self.process.kill()
            deadline.finish(self.process, what, shell.QUICK)
        for child in children:
            ended = select.select([child], [], [], shell.QUICK)[0]
            os.close(child)
            if not ended:
                raise shell.overdue(what, shell.QUICK)

    def shut_down(self) -> None:
        self.process.send_signal(signal.SIGINT)
        deadline.finish(self.process, f"the shutdown (log: {self.log})", self.patience)
        if self.process.returncode != 0:
            raise shell.failure("The shutdown", self.log.read_text(errors="replace"), self.log)


@contextmanager
def start(
    bin_dir: Path,
    data: Path,
    settings: Mapping[str, object],
    log: Path,
    patience: float = shell.LONG,
    env: Mapping[str, str] | None = None,
    socket_dir: Path | None = None,
    restarts: bool = False,
    login: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """Start a server without waiting for it. Leaving the block crashes it, if it still runs.

    `socket_dir` is for a server that others must find at the same place after a restart. With
    `restarts`, it recovers by itself from the crash of one of its processes.
    """
    if log.exists():
        log.replace(log.with_suffix(".previous.log"))
    place = nullcontext(socket_dir) if socket_dir else scratch_dir(SOCKETS)
    with place as sockets, log.open("w") as log_file:
        chosen = {name: value for name, value in settings.items() if not is_reserved(name, value)}
        chosen |= {**FIXED, "unix_socket_directories": sockets}
        chosen |= {"restart_after_crash": "on"} if restarts else {}
        options = [f"--{name}={value}" for name, value in chosen.items()]
        started = time.time()
        with shell.spawn(
            # The parent-death signal stops the server even if we are killed outright.
            ["setpriv", "--pdeathsig=QUIT", bin_dir / "postgres", "-D", data, *options],
            unprivileged=True,
            env=env,
            stop=signal.SIGQUIT,  # an immediate shutdown
            stdout=log_file,
            stderr=log_file,
        ) as process:
            yield Server(bin_dir, process, log, sockets, patience, started, login or {})


@contextmanager
def empty_server(
    bin_dir: Path, directory: Path, settings: Mapping[str, object] | None = None
) -> Iterator[Server]:
    """A running server without data, to answer a quick question."""
    with scratch_dir(directory) as folder:
        initdb(bin_dir, folder / "data")
        with start(bin_dir, folder / "data", settings or {}, folder / "log", shell.QUICK) as server:
            server.wait_for()
            yield server


def quit_if_running(pid: int, data: Path) -> bool:
    """Return whether it was gone already. A stale number may have gone to another process."""
    if not shell.succeeds(["test", f"/proc/{pid}/cwd", "-ef", data], unprivileged=True):
        return True
    os.kill(pid, signal.SIGQUIT)
    return False


def stop_servers_under(folder: Path) -> None:
    """Stop the servers that an interrupted test suite has left in its own folder."""
    for pid_file in folder.rglob("postmaster.pid"):
        with suppress(OSError, ValueError):
            pid = int(pid_file.read_text().partition("\n")[0])
            gone = partial(quit_if_running, pid, pid_file.parent)
            deadline.until(gone, f"the server in {pid_file.parent}", shell.QUICK, every=0.1)
