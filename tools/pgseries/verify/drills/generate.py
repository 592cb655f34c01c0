"""The sequence of a seed.

The generator only guesses at each server's state, so as to choose steps that make sense there.
A step that turns out to make none is skipped in the play.
"""

import random
from dataclasses import dataclass, field
from itertools import takewhile

from pgseries.verify.drills.steps import NODES, SETTINGS, VERBS, Step

LENGTH = 30
# How likely each verb is for a server in each state.
WEIGHTS: dict[str, dict[str, float]] = {
    "absent": {"restore": 1.5, "follow": 2},
    "primary": {
        **{"write": 7, "ddl": 3, "checkpoint": 0.5, "backup": 0.7, "set": 1.5, "remove": 0.5},
        **{"crash": 2, "tear": 3, "stop": 1, "restore": 0.5, "follow": 0.5, "rewind": 2},
    },
    "standby": {
        **{"promote": 3, "pause": 2, "checkpoint": 0.5, "backup": 0.5, "set": 1, "remove": 0.5},
        **{"crash": 1.5, "tear": 1, "stop": 1, "follow": 1},
    },
    "paused": {"resume": 4, "promote": 2, "remove": 1, "crash": 1, "stop": 1},
    "at target": {"advance": 8, "resume": 2, "promote": 1, "remove": 1, "crash": 1, "stop": 1},
    "down": {"start": 14, "spoil": 2, "set": 7, "follow": 6, "rewind": 3},
}
# Each drill does without some verbs and most settings, so that it combines the others more often.
ESSENTIAL = {"start", "write", "crash", "restore", "advance"}
SHARE_OF_VERBS = 0.75
SETTING_WEIGHTS = [5 if name == "full_page_writes" else 1 for name in SETTINGS]
# Values that are not listed count 1.
VALUE_WEIGHTS = {
    **{("rows", "update"): 4, ("switch", "yes"): 2, ("do", "create"): 2, ("do", "database"): 0.3},
    **{("kind", "fast"): 2, ("kind", "spread"): 0.5, ("command", "move"): 3},
    ("archive", "yes"): 2,
    **{("mode", "recovery"): 3, ("wal", "included"): 3, ("by", "name"): 3},
    **{("target", "end"): 2, ("target", "1"): 2, ("then", "pause"): 1.5, ("then", "checkpoint"): 3},
}


@dataclass
class Guess:
    state: str = "absent"
    before: str = "primary"  # the state to which a start returns
    settings: dict[str, str] = field(default_factory=dict)

    def is_tuned(self) -> bool:
        return any(value != SETTINGS[name][0] for name, value in self.settings.items())

    def follow(self, step: Step) -> None:
        match step.verb:
            case "start":
                self.state = self.before
            case "crash" | "tear" | "stop":
                self.before = "standby" if self.state == "paused" else self.state
                self.state = "down"
            case "promote":
                self.before = "primary"
                self.state = "down" if step["then"] == "crash" else "primary"
            case "restore" | "advance" if step["target"] != "end" and step["then"] == "pause":
                self.state = "at target"
            case "restore" if step["target"] == "end" and step["mode"] == "standby":
                self.state = "standby"
            case "restore" | "advance":
                self.state = "primary"
            case "pause":
                self.state = "paused"
            case "resume":
                self.state = "standby" if self.state == "paused" else "primary"
            case "follow" | "rewind":
                self.state = "standby"
            case "set":
                self.settings |= step.options


def choose_options(rng: random.Random, verb: str) -> dict[str, str]:
    options = {}
    for name, values in VERBS[verb].items():
        (value,) = rng.choices(values, [VALUE_WEIGHTS.get((name, each), 1) for each in values])
        if value != values[0] and name != "source":
            options[name] = value
    return options


def sequence(seed: int) -> list[Step]:
    rng = random.Random(seed)
    verbs = [verb for verb in VERBS if verb in ESSENTIAL or rng.random() < SHARE_OF_VERBS]
    settings = rng.choices(list(SETTINGS), SETTING_WEIGHTS, k=rng.randint(1, 2))
    guesses = {name: Guess() for name in NODES[: rng.choice([1, 2, 2, 3, 3, 3])]}
    steps: list[Step] = []

    def sources(node: str) -> list[str]:
        return [n for n, g in guesses.items() if n != node and g.state in ("primary", "standby")]

    def weight(verb: str, node: str) -> float:
        backed_up = any(step.verb == "backup" for step in steps)
        usual = WEIGHTS[guesses[node].state].get(verb, 0)
        if verb == "set" == steps[-1].verb:
            return 0
        if verb == "backup":
            return usual * (1 if backed_up or len(guesses) == 1 else 40)
        if steps[-1].node == node:  # operators stay with a server for a while
            usual *= 2
        if verb == "set" and steps[-1].verb in ("crash", "tear") and guesses[node].is_tuned():
            usual *= 3  # and blame their last change for a crash
        if verb not in verbs or (verb in ("follow", "rewind") and not sources(node)):
            return 0
        if not backed_up and (verb in ("restore", "remove") or guesses[node].state == "absent"):
            return 0
        if verb == "restore":  # which says more, the more WAL there is to replay
            since = takewhile(lambda step: step.verb != "backup", reversed(steps))
            return usual * (0.2 + sum(step.verb in ("write", "ddl") for step in since))
        return usual

    def add(verb: str, node: str) -> None:
        guess = guesses[node]
        if verb == "set":
            name = rng.choice(settings)
            now = guess.settings.get(name, SETTINGS[name][0])
            options = {name: rng.choice([value for value in SETTINGS[name] if value != now])}
        else:
            options = choose_options(rng, verb)
        if "source" in VERBS[verb]:
            options = {"source": rng.choice(sources(node)), **options}
        steps.append(Step(verb, "" if verb == "remove" else node, options))
        guess.follow(steps[-1])

    if rng.random() < 0.5:
        add("set", "a")
    add("start", "a")
    while len(steps) < LENGTH:
        choices = [(verb, node) for node in guesses for verb in VERBS]
        add(*rng.choices(choices, [weight(*choice) for choice in choices])[0])
    # What a crash has done shows only at the next start.
    return steps + [Step("start", node) for node, guess in guesses.items() if guess.state == "down"]
