"""The tools, from Debian's unstable release: those of the stable ones predate PostgreSQL 18.

They are unpacked into build/tools with all that they depend on, and are not installed. So no
package's script runs, no service starts, and root is not needed.
"""

import json
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgseries.build import flavors
from pgseries.series import mirrors
from pgseries.system import paths, shell
from pgseries.system.ui import Failure, step

TOOLS = ["pgbackrest", "barman", "patroni", "etcd-server"]
# Of the alternatives that the tools depend on, these are the ones to take.
CHOICES = ["python3-etcd", "systemd-standalone-sysusers", "systemd-standalone-tmpfiles"]
PROGRAMS = ["pgbackrest", "etcd", "python3", "rsync"]
SCRIPTS = ["barman", "patroni"]


@dataclass(frozen=True)
class Tools:
    bin: Path
    versions: dict[str, str]

    def run(self, program: str, *args: str | Path, **options: Any) -> str:
        command = [self.bin / program, *args]
        return shell.output(command, timeout=shell.QUICK, unprivileged=True, **options)


def download(folder: Path) -> list[Path]:
    """Apt is told that nothing is installed, so it fetches down to the C library."""
    if not (found := mirrors.debian_mirrors()):
        raise Failure("The tools come from Debian, but none of apt's sources is a mirror of it.")
    sources, status = folder / "sources.list", folder / "status"
    sources.write_text(f"deb [signed-by={mirrors.KEYRING}] {found[0]} sid main\n")
    status.touch()
    apt = ["apt-get", *mirrors.private_apt(folder, "Etc::SourceParts", "Cache::Archives")]
    apt += ["-o", f"Dir::Etc::SourceList={sources}", "-o", f"Dir::State::status={status}"]
    apt += ["-o", "Acquire::Check-Valid-Until=false"]
    fetch = ["install", "--download-only", "--no-install-recommends", "-y", *TOOLS, *CHOICES]
    shell.logged("Downloading the tools", "fetch-tools", [*apt, "update"], [*apt, *fetch])
    return sorted(folder.glob("*/*.deb"))


def write_launchers(root: Path) -> None:
    """Each program runs on its own release's libraries, which the servers do not inherit.

    The programs start themselves again by the name that they were given, so that is the launcher.
    """
    programs, launchers = root / "usr/bin", root / "usr/launchers"
    loader = next(root.glob("usr/lib/*/ld-linux*"))
    commands: dict[str, shell.Command] = {}
    for name in PROGRAMS:
        options: shell.Command = ["--library-path", loader.parent, "--argv0", launchers / name]
        commands[name] = [loader, *options, programs / name]
    for name in SCRIPTS:
        commands[name] = [launchers / "python3", programs / name]
    launchers.mkdir()
    for name, command in commands.items():
        (launchers / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        (launchers / name).chmod(0o755)


def unpack(root: Path) -> dict[str, str]:
    shutil.rmtree(root, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=paths.build_dir("cache")) as folder:
        packages = download(Path(folder))
        with step("Unpacking the tools"):
            for package in packages:
                shell.output(["dpkg-deb", "--extract", package, root], timeout=shell.QUICK)
            write_launchers(root)
            # The servers' account cannot save the bytecode, and Barman starts for each segment.
            compile_all: shell.Command = [root / "usr/launchers/python3", "-m", "compileall", "-q"]
            shell.output([*compile_all, *root.glob("usr/lib/python3*")], timeout=shell.QUICK)
    versions = dict(package.name.split("_")[:2] for package in packages)
    return {name: versions[name].partition("-")[0] for name in TOOLS}


def ensure() -> Tools:
    """To take newer versions, delete build/tools."""
    root = paths.build_root() / "tools"
    stamp = root / "versions.json"
    with flavors.locked("tools"):
        if not stamp.exists():
            stamp.write_text(json.dumps(unpack(root)))
    return Tools(root / "usr/launchers", json.loads(stamp.read_text()))
