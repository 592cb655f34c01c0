"""The seconds of a steady load that go unanswered because of a crash, a restart or a failover."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from msgspec import structs

from pgseries.bench.instruments import pgbench
from pgseries.bench.instruments.probes import perf_record
from pgseries.bench.instruments.tally import STEADY, TOLERANCE, Tally
from pgseries.bench.kinds.trial import Sample, Trial
from pgseries.server import cluster
from pgseries.system import account, deadline, shell

TIMEOUT = 120  # seconds of load after the opening, unless the workload says otherwise
POLL = 0.005
# WAL files for the load to reuse. More would only make each run's copy slower.
KEPT_WAL = {"min_wal_size": "160MB", "max_wal_size": "160MB"}
STREAMING = "started streaming WAL"
HASTY_CHECKPOINT = r"(?s)checkpoint starting: immediate(?!.*checkpoint complete)"

# The server that clients turn to, and when the event began by the clock of its log. That leaves
# out the time that the tool needs to make the cache cold.
Successor = tuple[cluster.Server, float]


class Service(Trial):
    COLUMNS: ClassVar = {
        "seconds": "Lost (s)",
        "closed_seconds": "Closed (s)",
        "back_seconds": "Served again (s)",
    }
    LEGEND = (
        f"Lost is the load that was not answered within {pgbench.LATE_MS} ms, in seconds' worth, "
        f"with fsync on. The load is served again once {STEADY} seconds in a row have each lost "
        f"at most {TOLERANCE:.0%}. All times count from the event."
    )
    SHORTEST = 5 * POLL
    DURABLE = True

    @property
    def elsewhere(self) -> Path:
        """For what must not use the throttled volume: the master, and a standby's primary."""
        return account.give(self.volume.beside(self.folder)) if self.volume else self.folder

    @property
    def master(self) -> Path:
        return self.elsewhere / "master"

    @property
    def rate(self) -> float:
        return float(self.workload.variables(self.scale)["rate"])

    @property
    def load_options(self) -> list[str]:
        return [f"--rate={self.rate}", f"--latency-limit={pgbench.LATE_MS}"]

    def prepare(self, bin_dir: Path) -> None:
        settings = self.workload.settings | KEPT_WAL
        loader = replace(self, workload=structs.replace(self.workload, settings=settings))
        Trial.prepare(loader, bin_dir)
        self.expected, self.failed = loader.expected, loader.failed

    def warm_up(self, server: cluster.Server) -> None:
        """Do the work, and then offer the load until the event."""
        server.wait_for()
        self.execute(server, self.workload.work)
        server.sql("CHECKPOINT")
        if seconds := self.workload.variables(self.scale)["seconds"]:
            self.execute(server, [self.workload.clients], *self.load_options, f"--time={seconds}")

    def restart(self, stack: ExitStack, flavor: str, bin_dir: Path) -> Successor:
        """The events crash, move and restart."""
        data, event = self.data_for_run("copy"), self.workload.event
        with self.start(bin_dir, data, self.settings(flavor), ".before") as server:
            self.warm_up(server)
            began = time.time()
            if event == "crash":
                server.crash()
            else:
                server.shut_down()
            stopping = 0 if event == "crash" else time.time() - began
        if event != "restart":
            self.make_cold(data)
        server = stack.enter_context(self.start(bin_dir, data, self.settings(flavor)))
        server.wait_for(every=POLL)
        return server, server.started - stopping

    def kill(self, stack: ExitStack, flavor: str, bin_dir: Path) -> Successor:
        data, settings = self.data_for_run("copy"), self.settings(flavor)
        server = stack.enter_context(self.start(bin_dir, data, settings, restarts=True))
        self.warm_up(server)
        with server.spawn(*cluster.PSQL, "--command=SELECT pg_sleep(3600)"):
            victim = "SELECT pid FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(3600)'"
            pid = deadline.until(lambda: server.sql(victim), "a backend to kill", shell.QUICK)
            began = time.time()
            os.kill(int(pid), signal.SIGKILL)
            server.wait_for(f"(?s)reinitializing.*{cluster.READY}", POLL)
        return server, began

    def start_pair(
        self, stack: ExitStack, flavor: str, bin_dir: Path, **more: str
    ) -> tuple[cluster.Server, Callable[[], cluster.Server]]:
        """A primary with more settings, and a function that starts its standby."""
        data, settings = self.data_for_run("copy"), self.settings(flavor)
        (data / "standby.signal").touch()
        self.make_cold(data)
        cluster.copy(self.master, own := self.elsewhere / "primary")
        primary = stack.enter_context(self.start(bin_dir, own, settings | more, ".primary"))
        primary.wait_for()
        primary.sql("SELECT pg_create_physical_replication_slot('pgseries', true)")
        user = cluster.conninfo_value(primary.env["PGUSER"])
        source = f"host={primary.private_dir} user={user}"
        settings |= {"primary_conninfo": source, "primary_slot_name": "pgseries"}
        return primary, lambda: stack.enter_context(self.start(bin_dir, data, settings))

    def failover(self, stack: ExitStack, flavor: str, bin_dir: Path) -> Successor:
        primary, start_standby = self.start_pair(stack, flavor, bin_dir)
        (standby := start_standby()).wait_for(STREAMING)
        self.warm_up(primary)
        began = time.time()
        primary.crash()
        standby.sql("SELECT pg_promote(wait => false)")
        standby.wait_for(every=POLL)
        return standby, began

    def rejoin(self, stack: ExitStack, flavor: str, bin_dir: Path) -> Successor:
        """A synchronous standby restarts, with all of the work still to replay."""
        primary, start_standby = self.start_pair(
            stack, flavor, bin_dir, synchronous_standby_names="*"
        )
        (standby := start_standby()).wait_for(STREAMING)
        standby.sql("SELECT pg_wal_replay_pause()")
        self.warm_up(primary)
        primary.sql("SELECT pg_logical_emit_message(true, 'pgseries', 'received')")
        began = time.time()
        standby.shut_down()
        start_standby()
        return primary, began

    def run(self, flavor: str, bin_dir: Path, profile: Path | None = None) -> Sample:
        events = {"kill": self.kill, "failover": self.failover, "rejoin": self.rejoin}
        self.failed = 0
        with ExitStack() as stack:
            server, began = events.get(self.workload.event, self.restart)(stack, flavor, bin_dir)
            sample = self.measure(replace(server, started=began), profile)
            self.verify(flavor, server)
        return sample | {"failed": self.failed} if self.failed else sample

    def measure(self, server: cluster.Server, profile: Path | None) -> Sample:
        """Offer the load until it is served again, or the workload's timeout has passed."""
        options = [*self.load_options, *pgbench.log_options(server.private_dir)]
        tally = Tally(server.private_dir, server.started)
        give_up = time.time() + (self.workload.timeout or TIMEOUT)

        def is_back() -> bool:
            """A checkpoint that was put off past the opening is still part of the event."""
            tally.update()
            return tally.is_steady() and not server.find_in_log(HASTY_CHECKPOINT)

        with (
            perf_record(server.process.pid, profile),
            self.running(server, "clients", *options) as clients,
        ):
            while not (back := is_back()) and clients.alive() and time.time() < give_up:
                time.sleep(0.25)
        tally.update()
        return tally.summary(self.rate) | ({} if back else {"capped": True})
