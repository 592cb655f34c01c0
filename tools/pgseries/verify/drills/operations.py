"""The steps that act on a server or on the archive.

Each returns its outcome, or None if it makes no sense now, or would leave stock a choice.
"""

import os
import random
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pgseries.server.cluster import SPEED_FILE
from pgseries.system import shell
from pgseries.system.ui import Failure
from pgseries.verify.drills import changes, template
from pgseries.verify.drills.node import Node, Recovery, State
from pgseries.verify.drills.settle import settle, settle_standbys
from pgseries.verify.drills.site import Backup, Site
from pgseries.verify.drills.steps import Step

Operation = Callable[[Site, Node, Step], str | None]
DONE = "done"
SLOW_REPLAY = "basis=2 cpu=1 wait=5000000 end\n"  # so that 100 kB of WAL call for a checkpoint
WARM_LIST = "pg_stat_tmp/warm_list"


def start(site: Site, node: Node, _: Step | None = None) -> str | None:
    strays = site.may_stray(node)
    if node.server or node.state == State.ABSENT or (node.vague and strays):
        return None
    before, recovery = node.reach, node.recovery
    if recovery:
        node.unsummarized = True
        for kind in ("standby", "recovery"):
            (node.data / f"{kind}.signal").unlink(missing_ok=True)
        (node.data / ("standby.signal" if recovery.standby else "recovery.signal")).touch()
    site.recovered |= node.state == State.CRASHED
    node.started_with, node.premise = recovery, node.starting_point()
    if node.settings.get("pgseries.recovery_time_goal", "0") != "0":
        (speed := node.data / SPEED_FILE).write_text(SLOW_REPLAY)
        shutil.chown(speed, node.data.owner())
    node.turn += 1
    node.launch(site.build(node), site.configuration(node))
    try:
        settle(site, node)
    except Failure:
        if recovery and len(site.timelines) > 1 and time.monotonic() >= site.deadline:
            site.free = "a standby is stuck between two timelines"
        raise
    stayed = before and node.reach and node.is_open and node.reach.timeline == before.timeline
    stayed = stayed and "has target timeline" not in node.log()
    refused_at_once = node.state == State.REFUSED and not node.vague
    astray = node.unclean or re.search("unexpected timeline ID|incorrect prev-link", node.log())
    if astray and strays and not (stayed or refused_at_once):
        site.free = "a server was let onto a timeline that lacks its last changes"
    node.unclean &= not node.is_open
    return DONE


def stop(site: Site, node: Node, _: Step) -> str | None:
    if not node.server:
        return None
    node.stop()
    return DONE


def crash(site: Site, node: Node, step: Step) -> str | None:
    if not node.server:
        return None
    node.crash(kill=step["how"] == "kill")
    return DONE


def tear(site: Site, node: Node, step: Step) -> str | None:
    """A power cut while the dirty pages are being written: half of each does not arrive."""
    if node.state == State.PRIMARY:
        protected = node.running.get("full_page_writes") != "off"
    else:
        protected = node.is_open and "full_page_writes=off" not in site.used
    if not protected:  # stock would not survive it either
        return crash(site, node, Step("crash"))
    size, checkpoint = int(node.session().value("SHOW block_size")), node.last_checkpoint()
    files = [p for p in (node.data / template.DATABASE_DIR).iterdir() if p.name.isdigit()]
    before = {path: contents(path) for path in files}
    node.sql("SELECT tools.pg_buffercache_evict_all()")
    node.crash()
    if node.last_checkpoint() == checkpoint:  # or else those writes may have been synced
        for path, old in before.items():
            if (new := contents(path)) != old and new:
                torn = bytearray(new)
                first = 0 if step["lost"] == "first" else size // 2
                for at in range(first, min(len(old), len(new)), size):
                    torn[at : at + size // 2] = old[at : at + size // 2]
                path.write_bytes(torn)
    return DONE


def contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:  # as when a checkpoint has removed a dropped file
        return b""


def spoil(site: Site, node: Node, step: Step) -> str | None:
    """Damage the list for a warm start, or swap it for another server's. Stock has none."""
    if node.server or node.state == State.ABSENT:
        return None
    old = contents(path := node.data / WARM_LIST)
    others = [contents(each.data / WARM_LIST) for each in site.nodes.values() if each is not node]
    new = {
        "short": old[: len(old) // 2],
        "random": random.Random(0).randbytes(len(old)),
        "other": max(others, key=len),
    }
    path.write_bytes(new.get(step["list"], b""))
    shutil.chown(path, node.data.owner())
    if step["list"] == "missing":
        path.unlink()
    return DONE


def checkpoint(site: Site, node: Node, _: Step | None = None) -> str | None:
    if not node.is_open:
        return None
    node.sql("CHECKPOINT")
    node.idle = True
    settle(site, node)
    return DONE


def set_(site: Site, node: Node, step: Step) -> str | None:
    """For the next start."""
    node.settings |= step.options
    return DONE


def run_tool(site: Site, node: Node, program: str, *arguments: str | Path) -> str:
    try:
        site.run(site.build(node) / program, "--no-sync", *arguments)
    except shell.ExitStatus as error:
        return f"failed: {' '.join(error.printed.split())}"
    return DONE


def backup(site: Site, node: Node, step: Step) -> str | None:
    on_primary = node.state == State.PRIMARY
    if not on_primary:
        if "full_page_writes=off" in site.used or not node.is_open:
            return None
        node.sql("CHECKPOINT")  # the backup's own then moves the minimum recovery point to the end
    folder, chain = site.folder / f"backup{len(site.backups)}", []
    # A spread checkpoint takes a tenth of a second for each dirty page.
    spread = step["kind"] == "spread" and node.idle
    options = [f"--checkpoint={'spread' if spread else 'fast'}", "--wal-method=fetch"]
    earlier = [each for each in site.backups if each.node is node]
    summarized = earlier and "wal_level=minimal" not in site.used and not node.unsummarized
    if step["kind"] == "incremental" and on_primary and summarized:
        chain = earlier[-1].chain
        options.append(f"--incremental={chain[-1]}/backup_manifest")
    login = [f"--host={node.sockets}", "--username=postgres"]
    outcome = run_tool(site, node, "pg_basebackup", *login, *options, "--pgdata", folder)
    if outcome == DONE:
        timeline, marks = node.position().timeline, len(site.marks)
        site.backups.append(Backup([*chain, folder], node, node.running, timeline, marks))
    settle(site, node)
    return outcome


def unpack(site: Site, name: str, chosen: Backup) -> str:
    """Replace a server by a backup."""
    node, outcome = site.renew(name), DONE
    if len(chosen.chain) > 1:
        outcome = run_tool(site, node, "pg_combinebackup", "--output", node.data, *chosen.chain)
    else:
        site.run("cp", "-a", chosen.chain[0], node.data)
    if outcome == DONE:
        node.state, node.settings = State.STOPPED, dict(chosen.settings)
    return outcome


def aimed(site: Site, recovery: Recovery, step: Step) -> Recovery:
    if step["target"] == "end":
        return replace(recovery, target={})
    target, mark = {"recovery_target": "immediate"}, recovery.mark
    if step["target"] != "immediate" and mark < len(site.marks):
        mark = min(mark + int(step["target"]), len(site.marks))
        # On another timeline, an LSN or an XID means something that depends on the build.
        by = "name" if step["by"] in ("lsn", "xid") and len(site.timelines) > 1 else step["by"]
        target = {f"recovery_target_{by}": site.marks[mark - 1][by]}
    return replace(recovery, target=target | {"recovery_target_action": step["then"]}, mark=mark)


def restore(site: Site, node: Node, step: Step) -> str | None:
    if not site.backups:
        return None
    chosen = site.backups[-1 if step["backup"] == "newest" else 0]
    if (outcome := unpack(site, node.name, chosen)) != DONE:
        return outcome
    node = site.nodes[node.name]
    if step["wal"] == "archived":
        for path in (node.data / "pg_wal").glob("**/0*"):
            path.unlink()
    timeline = chosen.timeline if step["timeline"] == "backup" else None
    recovery = Recovery(step["mode"] == "standby", timeline, step["command"], mark=chosen.marks)
    node.recovery = aimed(site, recovery, step)
    return start(site, node)


def advance(site: Site, node: Node, step: Step) -> str | None:
    """Go on from a recovery target in the documented way: by a restart with a later one."""
    if not (node.recovery and node.recovery.target):
        return None
    node.stop()
    node.recovery = aimed(site, node.recovery, step)
    return start(site, node) or DONE


def pause(site: Site, node: Node, step: Step) -> str | None:
    """And resume, which at a recovery target ends the recovery."""
    if node.state != (State.STANDBY if step.verb == "pause" else State.PAUSED):
        return None
    node.sql(f"SELECT pg_wal_replay_{step.verb}()")
    settle(site, node)
    return DONE


def promote(site: Site, node: Node, step: Step) -> str | None:
    if node.state not in (State.STANDBY, State.PAUSED):
        return None
    if node.recovery and (source := site.nodes.get(node.recovery.source)):
        # Our queries leave WAL there, which must not fall on either side of the fork by chance.
        settle(site, source)
        settle_standbys(site)
    if node.reach and max(site.timelines) > node.reach.timeline:
        followers = [n.recovery for n in site.nodes.values() if n.server and n.recovery]
        if any(r.source == node.name and r.command and not r.timeline for r in followers):
            site.free = "a standby may find either of two new timelines in the archive"
    node.sql("SELECT pg_promote(wait => false)")
    settle(site, node, leaving=True)
    # Stock's checkpoint is now under way, and no later step may depend on when it ends.
    if step["then"] == "crash" and node.server:
        node.crash()
    else:
        checkpoint(site, node)
    return DONE


def follow(site: Site, node: Node, step: Step) -> str | None:
    """Make a server a standby of another, whether or not their timelines allow that."""
    source = site.nodes[step["source"]]
    if source is node or not (source.is_open and source.reach):
        return None
    if node.state == State.CRASHED and source.recovery and source.recovery.source == node.name:
        return None  # if the WAL ends within a record, each would wait for the other's rest
    if node.state == State.ABSENT:
        if not site.backups:
            return None
        if (outcome := unpack(site, node.name, site.backups[-1])) != DONE:
            return outcome
        node = site.nodes[node.name]
    node.stop()
    timeline = source.reach.timeline if step["timeline"] == "source" else None
    node.recovery = Recovery(
        True, timeline, "copy" if step["archive"] == "yes" else "", source.name
    )
    return start(site, node) or DONE


def rewind(site: Site, node: Node, step: Step) -> str | None:
    source = site.nodes[step["source"]]
    if source is node or source.state != State.PRIMARY or "full_page_writes=off" in site.used:
        return None
    if node.vague or node.state in (State.ABSENT, State.REFUSED, State.CLOSED):
        return None
    node.stop()
    login = f"host={source.sockets} user=postgres dbname={template.DATABASE}"
    node.unsummarized = True
    outcome = run_tool(site, node, "pg_rewind", "-D", node.data, f"--source-server={login}")
    settle(site, source)
    node.state, node.unclean, node.reach = State.STOPPED, False, None
    return follow(site, node, step) if outcome == DONE else outcome


def remove(site: Site, step: Step) -> str | None:
    names = sorted(os.listdir(site.archive))
    segments = [name for name in names if "." not in name]
    middle = len(segments) // 2
    chosen = {
        "newest": segments[-1:],
        "oldest": segments[:1],
        "middle": segments[middle : middle + 1],
        "half": segments[middle:],
        "history": [name for name in names if name.endswith(".history")][-1:],
    }[step["files"]]
    for name in chosen:
        (site.archive / name).unlink()
    return DONE if chosen else None


OPERATIONS: dict[str, Operation] = {
    **{"write": changes.change, "ddl": changes.change, "set": set_, "resume": pause},
    **{each.__name__: each for each in (start, stop, crash, tear, checkpoint, backup, restore)},
    **{each.__name__: each for each in (spoil, advance, pause, promote, follow, rewind)},
}


def perform(site: Site, step: Step) -> str | None:
    if not step.node:
        return remove(site, step)
    return OPERATIONS[step.verb](site, site.nodes[step.node], step)
