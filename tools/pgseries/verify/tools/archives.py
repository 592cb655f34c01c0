"""How each backup tool archives a primary's WAL, takes a backup, and restores it."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import account, deadline, shell
from pgseries.verify import churn
from pgseries.verify.tools.debian import Tools


@dataclass
class Archive(ABC):
    tools: Tools
    bin_dir: Path
    folder: Path  # has the primary's data directory, and whatever the tool keeps
    log: Path

    def settings(self) -> dict[str, str]:
        """What the primary needs."""
        return {}

    @abstractmethod
    @contextmanager
    def archiving(self, primary: cluster.Server) -> Iterator[None]:
        """Archive the WAL until the end of the block."""

    @abstractmethod
    def back_up(self, primary: cluster.Server) -> None:
        """Take a full backup."""

    @abstractmethod
    def wait_for(self, primary: cluster.Server, segment: str) -> None:
        """Wait until a complete segment is in the archive."""

    @abstractmethod
    def restore(self, data: Path, time: str | None) -> None:
        """Make a data directory that recovers to that time and opens; without one, a standby."""

    @contextmanager
    def receiver(self, primary: cluster.Server, *command: str | Path) -> Iterator[None]:
        """Run a program that streams the primary's WAL."""
        with (
            self.log.open("a") as log,
            shell.spawn(
                command, unprivileged=True, env=primary.env, stdout=log, stderr=subprocess.STDOUT
            ) as process,
        ):

            def streaming() -> bool:
                if process.poll() is not None:
                    raise shell.failure(Path(command[0]).name, self.log.read_text(), self.log)
                return "streaming" in primary.sql("SELECT state FROM pg_stat_replication")

            deadline.until(streaming, f"a stream of WAL (log: {self.log})", shell.QUICK, every=0.1)
            yield


def configure(data: Path, **settings: str) -> None:
    with (data / "postgresql.auto.conf").open("a") as file:
        file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())


@dataclass
class PgBackRest(Archive):
    asynchronous: bool = False

    @property
    def options(self) -> list[str]:
        return [f"--config={self.folder}/pgbackrest.conf", "--stanza=main"]

    def run(self, *args: str) -> None:
        self.tools.run("pgbackrest", *self.options, *args)

    def settings(self) -> dict[str, str]:
        command = [str(self.tools.bin / "pgbackrest"), *self.options, "archive-push", "%p"]
        return {"archive_mode": "on", "archive_command": " ".join(command)}

    @contextmanager
    def archiving(self, primary: cluster.Server) -> Iterator[None]:
        (self.folder / "pgbackrest.conf").write_text(
            "[global]\n"
            + "".join(
                f"{name}-path={account.give(self.folder / name)}\n"
                for name in ("repo1", "lock", "log", "spool")
            )
            + f"archive-async={'y' if self.asynchronous else 'n'}\n"
            "compress-type=lz4\nrepo1-bundle=y\nstart-fast=y\n"
            "[global:archive-get]\nprocess-max=2\n"
            f"[main]\npg1-path={self.folder}/primary\n"
            f"pg1-socket-path={primary.private_dir}\npg1-user=postgres\n"
        )
        self.run("stanza-create")
        yield

    def back_up(self, primary: cluster.Server) -> None:
        self.run("backup", "--type=full")

    def wait_for(self, primary: cluster.Server, segment: str) -> None:
        archived = f"last_archived_wal >= '{segment}' FROM pg_stat_archiver"
        churn.wait_until(primary, archived, f"{segment} to be archived")

    def restore(self, data: Path, time: str | None) -> None:
        how = ["--type=time", f"--target={time}", "--target-action=promote"]
        # A restored server has a spool and locks of its own, as it would on another machine.
        names = ["lock", "spool"] if self.asynchronous else ["lock"]
        own = [f"--{name}-path={account.give(Path(f'{data}-{name}'))}" for name in names]
        self.run("restore", f"--pg1-path={data}", *own, *(how if time else ["--type=standby"]))


class ReceiveWal(Archive):
    """With pg_basebackup. The segments are compressed, so the command is more than a copy."""

    @contextmanager
    def archiving(self, primary: cluster.Server) -> Iterator[None]:
        primary.run("pg_receivewal", "--slot=archive", "--create-slot")
        options = ["--slot=archive", "--no-loop", "--compress=gzip:1"]
        wal = account.give(self.folder / "wal")
        with self.receiver(primary, self.bin_dir / "pg_receivewal", "-D", wal, *options):
            yield

    def back_up(self, primary: cluster.Server) -> None:
        options = ["--wal-method=none", "--checkpoint=fast", "--no-sync"]
        primary.run("pg_basebackup", "-D", self.folder / "backup", *options)

    def wait_for(self, primary: cluster.Server, segment: str) -> None:
        path = self.folder / "wal" / f"{segment}.gz"
        deadline.until(path.exists, f"{path} (log: {self.log})", shell.QUICK)

    def restore(self, data: Path, time: str | None) -> None:
        shell.output(["cp", "-a", self.folder / "backup", data], unprivileged=True)
        configure(data, restore_command=f"gzip -dc {self.folder}/wal/%f.gz > %p")
        (data / ("recovery.signal" if time else "standby.signal")).touch()
        if time:
            configure(data, recovery_target_time=time, recovery_target_action="promote")


class Barman(Archive):
    """It streams both the backup and the WAL, and serves each segment with get-wal."""

    @property
    def options(self) -> list[str]:
        return ["--config", f"{self.folder}/barman.conf"]

    def run(self, *args: str | Path) -> None:
        self.tools.run("barman", *self.options, *args)

    @contextmanager
    def archiving(self, primary: cluster.Server) -> Iterator[None]:
        home, conninfo = self.folder / "barman", f"host={primary.private_dir} user=postgres"
        (self.folder / "barman.conf").write_text(
            f"[barman]\nbarman_user={account.give(home).owner()}\nbarman_home={home}\n"
            f"log_file={home}/barman.log\npath_prefix={self.bin_dir}:{self.tools.bin}\n"
            f"[main]\ndescription=main\nconninfo={conninfo}\nstreaming_conninfo={conninfo}\n"
            "backup_method=postgres\nimmediate_checkpoint=true\n"
            "streaming_archiver=on\nslot_name=barman\ncreate_slot=auto\n"
        )
        with self.receiver(
            primary, self.tools.bin / "barman", *self.options, "receive-wal", "main"
        ):
            yield

    def back_up(self, primary: cluster.Server) -> None:
        self.run("switch-wal", "--force", "--archive", "main")
        self.run("backup", "--wait", "main")

    def wait_for(self, primary: cluster.Server, segment: str) -> None:
        def archived() -> bool:
            self.run("archive-wal", "main")
            return any(self.folder.glob(f"barman/main/wals/*/{segment}"))

        deadline.until(archived, f"{segment} to be archived (log: {self.log})", shell.QUICK)

    def restore(self, data: Path, time: str | None) -> None:
        how = [f"--target-time={time}", "--target-action=promote"] if time else ["--standby-mode"]
        self.run("restore", "--get-wal", *how, "main", "latest", data)
        # Barman's own line is the same, but for a sudo, and the system's configuration file.
        command = [
            str(self.tools.bin / "barman"),
            *self.options,
            "get-wal",
            "main",
            "%f",
            ">",
            "%p",
        ]
        configure(data, restore_command=" ".join(command))
