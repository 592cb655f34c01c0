"""The part `packages` of `check`. The steps of the switch are in switch.sh."""

import re
from pathlib import Path

from pgseries.build import deb, flavors, root
from pgseries.series import archive
from pgseries.system import shell
from pgseries.system.ui import Failure

SCRIPT = Path(__file__).with_suffix(".sh")
# Lintian leaves alone what the packaging overrides. We compare the errors, so none fails it.
LINTIAN = "cd /srv/{}; lintian --allow-root --fail-on=none --tag-display-limit=0 *.deb *.dsc"


def errors(report: str, version: str) -> set[str]:
    """Lintian's errors, in a form that does not depend on the packages' version."""
    return {line.replace(version, "VERSION") for line in re.findall(r"(?m)^E: .*", report)}


def require_no_new_error(ours: set[str], stock: set[str]) -> None:
    if new := sorted(ours - stock):
        raise Failure("\n".join(["lintian finds errors that stock does not have:", *new]))


def packages() -> str:
    """The Debian packages in a throwaway root: from stock to ours, a crash, and back; lintian"""
    built = {
        "pgseries": deb.build(deb.Order(tests=False)),
        "stock": deb.build(deb.Order(tests=False, stock=True)),
    }
    shared = {f"/srv/{name}": each.folder for name, each in built.items()}
    shared |= {"/srv/switch.sh": SCRIPT, "/srv/extension.tar.gz": archive.fetch("extension")}
    versions = {"OURS": built["pgseries"].version, "STOCK": built["stock"].version}
    root.require()
    with flavors.locked("switch") as work:
        system = root.Root(work / "root")
        system.create()
        download = system.command("bash /srv/switch.sh download", shared, True, **versions)
        shell.logged("Downloading what the packages need", "download-switch", download)
        switch = system.command("bash /srv/switch.sh switch", shared, False, **versions)
        output = shell.logged("Switching to our packages and back", "testing-switch", switch)
        found = {}
        for name, each in built.items():
            lint = system.command(LINTIAN.format(name), shared)
            report = shell.logged(f"Running lintian on {name}", f"lintian-{name}", lint)
            found[name] = errors(report, each.version)
        root.remove(system.folder)  # after a failure it stays, with the server's log
    require_no_new_error(found["pgseries"], found["stock"])
    steps = len(re.findall(r"(?m)^The data is the same", output))
    return f"the same data at {steps} steps; lintian errors: {len(found['pgseries'])}, none new"
