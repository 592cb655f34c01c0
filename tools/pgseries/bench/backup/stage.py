"""From what the user gave to a workload: check it, copy it, collect its WAL, and rehearse."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from pgseries.bench.backup import config, manifest, records, rehearsal, restored
from pgseries.bench.backup.archive import Command, Folder, quoted
from pgseries.bench.backup.source import Source
from pgseries.bench.backup.wal import Wal, position, read_control
from pgseries.bench.instruments import machine
from pgseries.bench.kinds.backup import OwnRestore
from pgseries.bench.options import Backup
from pgseries.bench.workloads.workload import Staged, Workload
from pgseries.series.source import read_pin
from pgseries.server import cluster
from pgseries.system import account, shell
from pgseries.system.ui import Failure, console, step

SPARE = 2**28  # bytes, for the WAL that an opened server writes, and for scratch clusters


def workload(backup: Backup) -> Workload:
    """Which is complete only once it is staged."""
    return Workload(
        path=Path("backup"),
        description=str(backup.path),
        kind="backup",
        setup=[],
        flavors=["stock", "patched"],
        backup=backup,
    )


def require_space(directory: Path, needed: int, what: str) -> None:
    nearest = next(path for path in (directory, *directory.parents) if path.exists())
    if (free := shutil.disk_usage(nearest).free) < needed + SPARE:
        raise Failure(
            f"Not enough space for {what}: that needs {(needed + SPARE) / 2**30:.1f} GB, and "
            f"{nearest} has {free / 2**30:.1f} GB free. Name another folder with --dir."
        )


def survey(backup: Backup, copies: int, directory: Path, *written: Path) -> Source:
    """All that can be checked before anything is built, or written to one of these folders."""
    with step(f"Looking through {backup.path}"):
        source = Source(backup.path, backup.tablespace_folders)
    for given in (*source.places, *filter(None, [backup.archive])):
        for folder in (directory, *written):
            if folder.resolve().is_relative_to(given):
                raise Failure(f"{folder} lies in {given}, which is only to be read.")
    require_space(directory, copies * source.size, f"{copies} copies of {backup.path}")
    return source


def require_major(source: Source, side: str, named: Path | None) -> None:
    """A side that the user has not named is yet to be built from the release."""
    version = cluster.version(named) if named else read_pin().version
    if (major := re.findall(r"\d+", version)[0]) != source.major:
        raise Failure(
            f"{source.path} is of PostgreSQL {source.major}, and {side} is {major}. "
            "A backup can only be restored by its own major version."
        )


def require_libraries(backup: Backup, sides: dict[str, Path]) -> None:
    for side, bin_dir in sides.items():
        for library in config.missing(list(backup.preload), bin_dir):
            raise Failure(f"The library {library} is missing from {side}'s install, {bin_dir}.")


def library_warnings(libraries: list[str], backup: Backup, sides: dict[str, Path]) -> Iterator[str]:
    if left_out := [name for name in libraries if name not in backup.preload]:
        yield (
            f"Not preloaded, as their workers could reach other servers: {', '.join(left_out)}. "
            "--preload loads one."
        )
    for side, bin_dir in sides.items():
        for library in config.missing(left_out, bin_dir):
            yield (
                f"The library {library} is missing from {side}'s install, which would not start "
                "with the backup's own settings."
            )


def hand_over(folder: Path) -> None:
    if account.IS_ROOT:
        shell.output(["chown", "--recursive", f"{account.NAME}:", folder])


def collect_wal(wal: Wal, taken: dict[str, str], data_size: int) -> None:
    """Each run needs a copy of the data, and room for the WAL and for what that adds to it."""
    with step("Collecting the WAL") as update:

        def before_each(name: str) -> None:
            update(name)
            needed = data_size + 2 * len(wal.segments) * wal.segment_size
            require_space(wal.fetched, needed, f"a restore up to {name}")

        target = taken.get("recovery_target_timeline", "latest")
        wal.choose_timelines(target if wal.archive else "current")
        wal.collect(before_each)
        if not has_target(taken):
            wal.require_no_gap()


def has_target(taken: dict[str, str]) -> bool:
    kinds = ("", "_name", "_time", "_xid", "_lsn")
    return any(taken.get(f"recovery_target{kind}") for kind in kinds)


def restore_command(wal: Wal, edited: set[Path], pinned: Path) -> str:
    """No run may get WAL that has not been scanned, though the user's archive may grow."""
    if not isinstance(wal.archive, Command):
        return f"cp {quoted(wal.fetched)}/%f %p"
    pinned.mkdir()
    for path in edited | {wal.segments[number] for number in wal.archived[-1:]}:
        (pinned / path.name).symlink_to(path)
    return wal.archive.limited_to(wal.fetched, pinned)


@contextmanager
def staged(
    chosen: Workload, source: Source, sides: dict[str, Path], directory: Path, patience: float
) -> Iterator[tuple[Workload, list[str]]]:
    """Yield the complete workload, whose private copy lasts for the block, and warnings."""
    backup = chosen.backup
    assert backup
    sides = dict(sorted(sides.items(), key=lambda side: side[0] != "stock"))
    require_libraries(backup, sides)
    bin_dir = next(iter(sides.values()))
    with cluster.scratch_dir(directory) as folder:
        master, data = folder / "master", folder / "master/data"
        archive: Folder | Command | None = Folder(backup.archive) if backup.archive else None
        if backup.restore_command is not None:
            archive = Command(backup.restore_command, data, patience, backup.allow_network)
        with step(f"Copying {source.path}"):
            source.copy(master, folder / "config")
            manifest.verify(source, data, bin_dir)
            config.write(data)
            if archive:
                (data / "recovery.signal").touch()
            hand_over(master)
        copied = source.path if source.parts[""].is_dir() else folder / "config"
        own = config.read(copied, backup, bin_dir, folder)
        if has_target(own.settings) and not archive:
            raise Failure("A recovery target needs --archive or --restore-command.")
        warnings = [*own.warnings, *library_warnings(own.libraries, backup, sides)]

        wal = Wal(data, read_control(bin_dir, data), archive, account.give(folder / "archive"))
        collect_wal(wal, own.settings, source.size)
        with step("Reading the WAL"):
            found = records.scan(wal, bin_dir, folder / "scanned", patience)
            for path in wal.segments.values():
                path.chmod(0o644)  # a command may have kept an archive's read-only mode
            edited = {
                path
                for record in found.tablespaces
                for path in records.keep_tablespace_inside(wal, *record)
            }
        # The last sound record may be one that ends a segment.
        if found.last and position(found.last) // wal.segment_size + 1 < max([0, *wal.archived]):
            warnings.append(f"The archive is damaged: replay cannot go on after {found.last}.")

        settings = own.settings | config.required(own.settings, wal.control, found.parameters, data)
        command = restore_command(wal, edited, folder / "pinned")
        env = archive.env if isinstance(archive, Command) else {}
        copy = Staged(master, wal.fetched, {"restore_command": command}, env)
        chosen = replace(chosen, settings={**chosen.settings, **settings}, staged=copy)
        if reason := machine.obstacle(chosen, None):
            raise Failure(f"Cannot restore the backup: {reason}. Lower that with --set.")
        with step("Comparing the pages") as update, cluster.scratch_dir(folder) as scratch:
            trial = OwnRestore(chosen, 1, scratch, patience)
            copy = rehearsal.run(trial, sides, wal, own.libraries, update)
            if with_script := chosen.kind != "backup":
                shutil.rmtree(master)
                (scratch / "copy").rename(master)
        description = (
            f"{source.path}: {source.size / 2**20:.0f} MB, and {len(wal.archived)} archived "
            f"segments. Replay goes from {wal.start} to {copy.end}."
        )
        console.print(description)
        if with_script:
            yield restored.for_script(replace(chosen, staged=copy), bin_dir), warnings
        else:
            yield replace(chosen, description=description, staged=copy), warnings
