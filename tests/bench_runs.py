"""Running bundled workloads at a size that a test can afford."""

from msgspec.structs import replace

from pgseries.bench import runner
from pgseries.bench.options import Rounds
from pgseries.bench.workloads import workload_file
from pgseries.build.flavors import Install


def tiny(name):
    """A shipped workload, cut down to what a test can afford."""
    chosen = workload_file.select([name])[0]
    caps = {"partitions": 4, "rounds": 2, "seconds": 2, "tables": 20, "rate": 200}
    fixed = {k: min(v, caps[k]) if k in caps else v for k, v in chosen.fixed.items()}
    settings = {"shared_buffers": "16MB", **chosen.settings}
    if chosen.kind == "lag":
        fixed["seconds"] = 0.3
    if chosen.kind == "service":
        chosen = replace(chosen, timeout=1)
    if chosen.kind == "restore":
        delays = {key: getattr(chosen, key) / 100 for key in ("fetch_delay", "fsync_delay")}
        chosen = replace(chosen, **delays)
    sweep = {
        k: ["16MB", "32MB"] if k == "shared_buffers" else v[-2:] for k, v in chosen.sweep.items()
    }
    return replace(
        chosen, fixed=fixed, settings=settings, sweep=sweep, flavors=["stock", "patched"]
    )


def run(chosen, bin_dir, folder, flavors=("stock", "patched"), pairs=1, **rounds):
    installs = {name: Install(bin_dir) for name in flavors}
    chosen, place = replace(chosen, flavors=list(flavors)), runner.Place(folder, folder)
    return runner.run([chosen], installs, Rounds(0.002, pairs, **rounds), place)
