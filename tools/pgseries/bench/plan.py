"""A benchmark from start to end: check the request, get the sides, run, and report."""

from contextlib import ExitStack
from datetime import datetime
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from pgseries.bench import runner, sides
from pgseries.bench.backup import sandbox, stage
from pgseries.bench.instruments import machine, slow_fsync
from pgseries.bench.options import Rounds, Sides, Storage
from pgseries.bench.reports import report
from pgseries.bench.workloads.workload import Workload
from pgseries.build import flavors
from pgseries.server import cluster, settings
from pgseries.server.options import usable
from pgseries.system import packages, paths, volume, write_guard
from pgseries.system.option_types import split
from pgseries.system.ui import Failure, console


def adapt(workload: Workload, compared: Sides, rounds: Rounds) -> Workload:
    chosen = split(compared.flavors) or (["stock", "patched"] if compared.named else [])
    try:
        workload = replace(workload, flavors=sides.select(chosen or workload.flavors))
    except Failure as error:
        raise error if chosen else Failure(f"{workload.path}, flavors: {error}") from None
    if not rounds.interleave:
        return workload
    if workload.kind != "recovery":
        raise Failure(f"--interleave is for recovery workloads, and {workload.name} is none.")
    return replace(workload, kind="interleaved")


def share_out_huge_pages(workload: Workload) -> Workload:
    """If a side asks for huge pages, keep them from the others, which by default would try too."""
    asking = [
        side for side in workload.flavors if sides.settings_of(side).get("huge_pages") == "on"
    ]
    for side in asking:
        own = replace(workload, settings=workload.settings | sides.settings_of(side))
        machine.require_huge_pages(side, own.pool_bytes)
    others = {"huge_pages": "off"} if asking else {}
    return replace(workload, settings={**others, **workload.settings})


def runnable(workloads: list[Workload], directory: Path | None) -> list[Workload]:
    kept = []
    for each in workloads:
        if reason := machine.obstacle(each, directory):
            console.print(f"Skipping {each.name}: {reason}.")
        else:
            kept.append(each)
    if not kept:
        raise Failure("No workload is left to run.")
    return kept


def require_one_wal(workloads: list[Workload], installs: dict[str, flavors.Install]) -> None:
    """Each major version loads a cluster of its own."""
    majors = {cluster.major_version(install.bin) for install in installs.values()}
    for each in workloads:
        if each.one_wal and len(majors) > 1:
            raise Failure("--measure needs one major version here, so that all replay one WAL.")


def bench(workloads: list[Workload], compared: Sides, storage: Storage, rounds: Rounds) -> None:
    # Check all that we can before the builds, which take minutes.
    workloads = [adapt(each, compared, rounds) for each in workloads]
    for bin_dir in compared.named.values():
        sides.require_install(bin_dir)
    output = storage.output or paths.build_root() / "results" / f"{datetime.now():%Y%m%d-%H%M%S}"
    write_guard.require_new(output)
    source = None
    if backup := workloads[0].backup:
        build = paths.ROOT / "build"
        # A script has a master of its own, and may need a standby.
        copies = 2 + bool(workloads[0].work) + (workloads[0].event in ("failover", "rejoin"))
        source = stage.survey(backup, copies, storage.directory or build / "scratch", output, build)
        for side in workloads[0].flavors:
            stage.require_major(source, side, compared.named.get(sides.flavor_of(side)))
    directory = usable(storage.directory)
    if backup and backup.restore_command is not None:
        sandbox.require(directory, backup.allow_network)
    if rounds.perf:
        packages.require(packages.PROFILE)
    if any(each.fsync_delay for each in workloads):
        packages.require(slow_fsync.PACKAGES)
    if storage.throttle:
        volume.require("--throttle", directory, throttled=True)

    @cache
    def install(flavor: str) -> flavors.Install:
        own = compared.named.get(flavor)
        return sides.named(own) if own else flavors.build(flavor)

    if compared.conf:
        reader = install(sides.flavor_of(workloads[0].flavors[0])).bin
        values = settings.read(compared.conf, reader, directory)
        workloads = [replace(each, settings=each.settings | values) for each in workloads]
    workloads = runnable(workloads, None if storage.throttle else directory)
    workloads = [share_out_huge_pages(each) for each in workloads]
    warnings = [] if storage.throttle else machine.doubts(workloads, directory)
    for warning in warnings:
        report.warn(warning)

    installs = {side: install(sides.flavor_of(side)) for w in workloads for side in w.flavors}
    require_one_wal(workloads, installs)
    if compared.conf:
        for bin_dir in {each.bin for each in installs.values()} - {reader}:
            settings.try_out(compared.conf, values, bin_dir, directory)
    for side, workload in {s: w for w in workloads for s in w.flavors if "+" in s}.items():
        sides.require_settings(side, installs[side].bin, workload.settings, directory)
    identities = {each: sides.identify(each, directory) for each in set(installs.values())}
    known = {side: identities[each] for side, each in installs.items()}
    for warning in sides.doubts(known):
        report.warn(warning)
        warnings.append(warning)

    with ExitStack() as stack:
        if source:
            bins = {side: each.bin for side, each in installs.items()}
            staged = stage.staged(workloads[0], source, bins, directory, rounds.deadline)
            workload, doubts = stack.enter_context(staged)
            workloads, warnings = [workload], warnings + doubts
        output.mkdir(parents=True, exist_ok=True)
        place = runner.Place(directory, output)
        if storage.throttle:
            disk = stack.enter_context(volume.scratch(directory, throttled=True))
            stack.enter_context(disk.read_ahead(storage.read_ahead))
            limits = f"{volume.THROTTLE} with {storage.read_ahead} kB read-ahead"
            place = runner.Place(disk.path, output, limits, disk)
        results = runner.run(workloads, known, rounds, place, warnings)
    report.show(results)
    console.print(f"Results: {output}/results.json\nReport:  {report.write(results, output)}")
    for difference in report.differences(results):
        raise Failure(f"{difference} One of the two builds is wrong.")
