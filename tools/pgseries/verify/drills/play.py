"""Playing a sequence on one build, or on several that take turns."""

import tempfile
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

from pgseries.server import cluster
from pgseries.system import account, shell
from pgseries.system.ui import Failure
from pgseries.verify.drills import operations, settle
from pgseries.verify.drills.node import State
from pgseries.verify.drills.observe import Observation, observe
from pgseries.verify.drills.site import Site
from pgseries.verify.drills.steps import Step

SKIPPED = "skipped"


def log_ends(site: Site) -> list[str]:
    running = [node for node in site.nodes.values() if node.server]
    return [f"      {n.name}: {line}" for n in running for line in n.log().splitlines()[-6:]]


def take(site: Site, step: Step, limit: float) -> Observation:
    began = time.monotonic()
    site.deadline = began + limit
    try:
        if outcome := operations.perform(site, step):
            settle.settle_standbys(site)
        found = observe(site)
        result, _, remark = (outcome or SKIPPED).partition(": ")
        found.facts["outcome", "the step"], found.remarks["the step"] = [result], remark
    except Failure as error:
        aspect = "wait" if time.monotonic() >= site.deadline else "error"
        found = Observation({(aspect, "the step"): ["\n".join([str(error), *log_ends(site)])]})
    found.seconds = time.monotonic() - began
    return found


def play(
    folder: Path, builds: Sequence[Path], steps: Sequence[Step], limits: Sequence[float]
) -> Generator[Observation, None, None]:
    """Observe each step, which is given up after its limit in seconds.

    `folder` has the template.
    """
    with (
        tempfile.TemporaryDirectory(prefix="play-", dir=folder) as place,
        tempfile.TemporaryDirectory(prefix="pgseries-", dir=cluster.SOCKETS) as sockets,
        closing(Site(account.give(Path(place)), account.give(Path(sockets)), builds)) as site,
    ):
        site.deadline = time.monotonic() + shell.QUICK
        site.run("cp", "-a", folder / "data", site.nodes["a"].data)
        site.nodes["a"].state = State.STOPPED
        for step, limit in zip(steps, limits, strict=False):
            found = take(site, step, limit)
            found.free = site.free
            yield found
