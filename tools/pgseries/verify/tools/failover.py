"""A failover under Patroni, with etcd, and the return of the old primary as a standby."""

import json
import secrets
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import account, deadline, shell
from pgseries.system.ui import Failure
from pgseries.verify import churn
from pgseries.verify.tools import restores
from pgseries.verify.tools.debian import Tools


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def daemon(command: shell.Command, log: Path) -> Iterator["subprocess.Popen[str]"]:
    """The parent-death signal stops it even if we are killed outright."""
    guarded: shell.Command = ["setpriv", "--pdeathsig=TERM", *command]
    with (
        log.open("a") as file,
        shell.spawn(guarded, unprivileged=True, stdout=file, stderr=file) as process,
    ):
        yield process


@contextmanager
def etcd(tools: Tools, folder: Path, log: Path) -> Iterator[str]:
    address, peer = free_address(), f"http://{free_address()}"
    options = [f"--{kind}-client-urls=http://{address}" for kind in ("listen", "advertise")]
    options += [f"--{kind}-peer-urls={peer}" for kind in ("listen", "initial-advertise")]
    options += [f"--initial-cluster=default={peer}", f"--data-dir={folder}/etcd"]
    with daemon([tools.bin / "etcd", *options], log):
        yield address


@dataclass(frozen=True, kw_only=True)
class Member(cluster.Server):
    """A server that Patroni runs. The process and the log are Patroni's, and include the server."""

    port: str
    data: Path

    @property
    def env(self) -> dict[str, str]:
        return super().env | {"PGPORT": self.port}

    def wait_until(self, condition: str, what: str) -> None:
        """Patroni starts and restarts the server when it sees fit."""

        def holds() -> bool:
            self.find_in_log("(?!)")
            with suppress(shell.ExitStatus):
                return self.sql(f"SELECT {condition}") == "t"
            return False

        deadline.until(holds, f"{what} (log: {self.log})", self.patience, every=0.3)

    def wait_to_stream(self, timeline: int) -> None:
        streams = f"status = 'streaming' AND received_tli = {timeline} FROM pg_stat_wal_receiver"
        self.wait_until(streams, f"a stream of timeline {timeline}")

    def fail(self) -> None:
        """Patroni gets no chance to hand over, nor the server to write a checkpoint."""
        self.process.send_signal(signal.SIGKILL)
        cluster.stop_servers_under(self.data)


@dataclass(frozen=True)
class Group:
    tools: Tools
    bin_dir: Path
    folder: Path
    log: Path
    etcd: str
    password: str = field(default_factory=secrets.token_hex)  # any user can reach the loopback

    def configuration(
        self, name: str, address: str, sockets: Path, fetching: dict[str, int]
    ) -> object:
        archive, api = self.folder / "archive", free_address()
        parameters = churn.SETTINGS | churn.archiving(archive) | {"max_connections": 25}
        login = {"username": "postgres", "password": self.password}
        return {
            "scope": "pgseries",
            "name": name,
            "etcd3": {"host": self.etcd},
            "restapi": {"listen": api, "connect_address": api, "authentication": login},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "initdb": ["no-locale", "no-sync", {"wal-segsize": str(restores.SEGMENT_MB)}],
                "dcs": {
                    "ttl": 20,  # the least that Patroni takes
                    "loop_wait": 1,
                    "retry_timeout": 9,
                    "postgresql": {"use_pg_rewind": True, "parameters": parameters},
                },
            },
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "bin_dir": str(self.bin_dir),
                "data_dir": str(self.folder / name),
                "pgpass": str(self.folder / f"{name}.pgpass"),
                "authentication": {
                    "superuser": login,
                    "replication": login | {"username": "replicator"},
                },
                "basebackup": {"checkpoint": "fast"},
                "parameters": {"unix_socket_directories": str(sockets), **fetching},
                "pg_hba": [
                    "local all all trust",
                    "host all,replication all 127.0.0.1/32 scram-sha-256",
                ],
                "recovery_conf": {"restore_command": f"cp {archive}/%f %p"},
            },
        }

    @contextmanager
    def member(self, name: str, fetching: dict[str, int]) -> Iterator[Member]:
        address, file = free_address(), self.folder / f"{name}.yml"
        data, log = self.folder / name, self.log.with_stem(f"{self.log.stem}-{name}")
        with ExitStack() as stack:
            sockets = stack.enter_context(cluster.scratch_dir(Path("/tmp")))
            file.write_text(json.dumps(self.configuration(name, address, sockets, fetching)))
            stack.callback(cluster.stop_servers_under, data)
            process = stack.enter_context(daemon([self.tools.bin / "patroni", file], log))
            port = address.partition(":")[2]
            yield Member(self.bin_dir, process, log, sockets, shell.QUICK, 0, port=port, data=data)


def follow(standby: Member, primary: Member, timeline: int) -> None:
    position, _ = churn.end_segment(primary)
    standby.wait_to_stream(timeline)
    churn.catch_up(standby, position)
    churn.compare(standby, churn.contents(primary))


def run(tools: Tools, bin_dir: Path, folder: Path, log: Path) -> int:
    """Each standby first has to catch up from the archive. Returns the segments restored."""
    scripts = cluster.copy_scripts(churn.SCRIPTS, folder)
    account.give(folder / "archive")
    one, several = restores.FETCHING
    with etcd(tools, folder, log) as address, ExitStack() as stack:
        group = Group(tools, bin_dir, folder, log, address)
        first = stack.enter_context(group.member("first", one))
        first.wait_for("the leader with the lock")
        churn.set_up(first, scripts)
        with group.member("second", several) as second:
            follow(second, first, timeline=1)
        restores.work(first, scripts, 1)
        second = stack.enter_context(group.member("second", several))
        follow(second, first, timeline=1)
        expected = churn.contents(first)

        first.fail()
        second.wait_until("NOT pg_is_in_recovery()", "the failover")
        churn.compare(second, expected)
        restores.work(second, scripts, 2)
        first = stack.enter_context(group.member("first", one))
        follow(first, second, timeline=2)
    counts = [m.log.read_text(errors="replace").count("restored log file") for m in (first, second)]
    if min(counts) < restores.SEGMENTS:
        raise Failure(f"Only {min(counts)} segments came from the archive, which proves nothing.")
    return sum(counts)
