"""What a drill is made of, and how it is written: `start a; write a rows=bulk; crash a`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pgseries.system.ui import Failure

NODES = ("a", "b", "c")  # a is the first primary; the others come from backups
SETTINGS = {
    "full_page_writes": ("on", "off"),
    "wal_log_hints": ("off", "on"),
    "wal_level": ("replica", "logical", "minimal"),
    "wal_compression": ("off", "pglz"),
    "track_commit_timestamp": ("off", "on"),
    "max_connections": ("12", "8", "16"),
    "max_prepared_transactions": ("2", "4"),
    "recovery_prefetch": ("try", "off"),
    "recovery_end_command": ("off", "on"),
    "pgseries.warm_standbys": ("off", "on"),
    "pgseries.early_streaming": ("off", "on"),
    "pgseries.recovery_time_goal": ("0", "1"),
    "pgseries.sync_concurrency": ("-1", "16", "1"),
    "pgseries.wal_files_ahead": ("on", "off"),
}
# A number counts the writes after the backup, or after the target at which the server stands.
TARGET = {
    "target": ("end", "immediate", "1", "2", "3"),
    "by": ("name", "time", "xid", "lsn"),
    "then": ("promote", "pause"),
}
SOURCE = {"source": NODES, "timeline": ("latest", "source"), "archive": ("no", "yes")}
SWITCH = {"switch": ("yes", "no")}
# The options of each verb and their values, the first of which is the default.
VERBS: dict[str, dict[str, tuple[str, ...]]] = {
    "start": {},
    "stop": {},
    "crash": {"how": ("kill", "immediate")},
    "tear": {"lost": ("first", "second")},
    "spoil": {"list": ("short", "empty", "random", "missing", "other")},
    "checkpoint": {},
    "write": {"rows": ("update", "insert", "delete", "bulk", "open", "prepare"), **SWITCH},
    "ddl": {
        "do": ("create", "drop", "truncate", "index", "rewrite", "vacuum", "database"),
        **SWITCH,
    },
    "set": SETTINGS,
    "backup": {"kind": ("fast", "spread", "incremental")},
    "restore": {
        "backup": ("newest", "oldest"),
        "command": ("copy", "move", "lock", "stage", "wait"),
        "mode": ("recovery", "standby"),
        "timeline": ("latest", "backup"),
        "wal": ("included", "archived"),
        **TARGET,
    },
    "pause": {},
    "resume": {},
    "advance": TARGET,
    "promote": {"then": ("checkpoint", "crash")},
    "follow": SOURCE,
    "rewind": SOURCE,
    "remove": {"files": ("newest", "oldest", "middle", "half", "history")},
}
WITHOUT_NODE = ("remove",)


@dataclass(frozen=True)
class Step:
    verb: str
    node: str = ""
    options: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, option: str) -> str:
        return self.options.get(option, VERBS[self.verb][option][0])

    def __str__(self) -> str:
        options = [f"{name}={value}" for name, value in self.options.items()]
        return " ".join(filter(None, [self.verb, self.node, *options]))


def text_of(steps: Sequence[Step]) -> str:
    return "; ".join(map(str, steps))


def parse_step(text: str) -> Step:
    def require(word: str, what: str, known: Sequence[str]) -> str:
        if word not in known:
            choices = f"Choose from {', '.join(known)}." if known else "It takes none."
            raise Failure(f"In the step '{text}', '{word}' is not {what}. {choices}")
        return word

    verb, *words = text.split()
    known = VERBS[require(verb, "a verb", list(VERBS))]
    node = "" if verb in WITHOUT_NODE else require(words.pop(0) if words else "", "a server", NODES)
    options = {}
    for name, _, value in (word.partition("=") for word in words):
        values = known[require(name, f"an option of {verb}", list(known))]
        options[name] = require(value, f"a value of {name}", values)
    return Step(verb, node, options)


def parse(text: str) -> list[Step]:
    if not (steps := [parse_step(part.strip()) for part in text.split(";") if part.strip()]):
        raise Failure("The sequence has no step. Write it as in 'start a; write a; crash a'.")
    return steps
