import pytest
from click.testing import CliRunner

from conftest import mock_program
from pgseries.cli import cli
from pgseries.system.ui import Failure
from pgseries.verify.drills import command, compare, generate, shrink
from pgseries.verify.drills.compare import Difference
from pgseries.verify.drills.drill import Drill, Fault, Result
from pgseries.verify.drills.observe import Observation
from pgseries.verify.drills.steps import VERBS, parse, text_of

SEEDS = range(1, 5)
EVERY_VERB = (
    "start a; backup a; write a rows=bulk; backup a kind=incremental; ddl a; write a; "
    "restore b command=move target=1 then=pause; advance b; checkpoint b; stop b; "
    "set a wal_log_hints=on pgseries.warm_standbys=on; write a; tear a; spoil a; start a; "
    "follow c source=a archive=yes; "
    "pause c; write a; resume c; promote c; write a; crash a; rewind a source=c; remove"
)


def test_seed_gives_one_sequence_which_can_be_printed_and_read():
    texts = [text_of(generate.sequence(seed)) for seed in range(50)]
    assert len(set(texts)) == 50
    assert [parse(text) for text in texts] == [generate.sequence(seed) for seed in range(50)]


def test_seeds_use_every_verb_and_value():
    steps = [step for seed in range(300) for step in generate.sequence(seed)]
    used = {(step.verb, name, step[name]) for step in steps for name in VERBS[step.verb]}
    known = {(v, name, each) for v in VERBS for name, values in VERBS[v].items() for each in values}
    assert used == known
    assert {step.verb for step in steps} == set(VERBS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--play", "start a; jump a"], "'jump' is not a verb"),
        (["--play", "start"], "'' is not a server"),
        (["--play", "start a how=kill"], "It takes none"),
        (["--play", "crash a how=gently"], "Choose from kill, immediate"),
        (["--play", " ; "], "has no step"),
        (["--play", "start a", "--seed", "1"], "--seed does not go with --play"),
        (["--drills", "1", "--standby"], "--standby is not for drills"),
        (["--drills", "1", "--patched", ".", "--flavor", "test"], "does not go with --patched"),
        (["--stock", "."], "--stock needs --drills or --play"),
        (["--drills", "1", "--stock", ".", "--patched", "."], "has no postgres"),
    ],
)
def test_bad_options_are_explained(arguments, message):
    result = CliRunner().invoke(cli, ["crash", *arguments])
    assert result.exit_code != 0
    assert message in result.output + str(result.exception)


def seen(premise="", fateful=False, **facts):
    facts = {(aspect, "b"): value.split() for aspect, value in facts.items()}
    return Observation(facts, {"b": premise}, {"b"} if fateful else set())


def compared(stock, other):
    return [(each.step, each.aspect) for each in compare.differences(stock, other)]


def test_lesser_differences_do_not_hide_a_later_loss():
    stock = [seen(calls="x y"), seen(calls="z"), seen(rows="1 2", files="f"), seen(state="up")]
    other = [seen(calls="y x"), seen(calls=""), seen(rows="1", files=""), seen(state="down")]
    assert compared(stock, stock) == []
    assert compared(stock, other) == [(1, "calls"), (3, "rows")]
    assert compare.differences(stock, other)[1].stock == "2"


def test_calls_from_another_checkpoint_are_excused():
    stock = [seen("segment 5", calls="5 6"), seen(rows="1")]
    other = [seen("segment 4", calls="4 5 6"), seen(rows="2")]
    assert compared(stock, other) == [(2, "rows")]
    stock[0].fateful = {"b"}  # as when the command has moved other files
    assert compared(stock, other) == []


def test_step_that_is_given_up_is_a_difference():
    assert compared([seen(rows="1")], [seen(wait="overdue")]) == [(1, "wait")]


@pytest.mark.parametrize(("shows", "confirmed"), [([1, 0, 1], True), ([1, 0, 0], False)])
def test_difference_must_repeat(monkeypatch, tmp_path, shows, confirmed):
    fault = Fault("patched", Difference(1, "wait", "the step", "", ""), [])
    runs = iter(shows)
    monkeypatch.setattr(Drill, "once", lambda *_: Result([], [fault] * next(runs)))
    result = Drill(tmp_path, tmp_path, tmp_path).run([])
    assert (result.faults, result.unconfirmed) == (([fault], []) if confirmed else ([], [fault]))


def test_shrinking_keeps_only_what_the_fault_needs():
    def trial(steps):
        """A tear after a bulk write shows it, unless a server was started twice."""
        words = [step["rows"] if step.verb == "write" else step.verb for step in steps]
        if words.count("start") == words.count("stop") + 1 and {"bulk", "tear"} <= set(words):
            return steps[: words.index("tear") + 1]

    long = "start a; ddl b; write a rows=bulk switch=no; stop a; start a; tear a lost=second; ddl a"
    assert text_of(shrink.shrink(parse(long), trial)) in (
        "start a; write a rows=bulk; tear a",
        "write a rows=bulk; start a; tear a",
    )


@pytest.mark.world
@pytest.mark.slow
def test_patched_ends_as_stock(stock_bin, optimized_bin, open_dir):
    assert {step.verb for step in parse(EVERY_VERB)} == set(VERBS)
    sequences = {"every verb": parse(EVERY_VERB)}
    sequences |= {f"seed {seed}": generate.sequence(seed) for seed in SEEDS}
    results = command.run(sequences, stock_bin, optimized_bin, open_dir, jobs=3, shrinking=False)
    assert results["every verb"].played == parse(EVERY_VERB)
    assert sum(len(each.played) for each in results.values()) > 80
    assert not list(open_dir.iterdir())


@pytest.mark.world
def test_what_varies_on_stock_is_not_compared(stock_bin, optimized_bin, open_dir):
    pair = "start a; backup a; follow b source=a timeline=source"
    texts = {
        "ring": f"{pair}; crash a; follow a source=b",
        "fork": f"{pair}; follow c source=b archive=yes; restore a; promote b",
    }
    sequences = {name: parse(text) for name, text in texts.items()}
    sequences["pause at a limit"] = generate.sequence(330)[:20]
    results = command.run(sequences, stock_bin, optimized_bin, open_dir, jobs=3, shrinking=False)
    assert results["ring"].played == sequences["ring"][:-1]
    assert "either of two new timelines" in results["fork"].free
    assert "advance" in [step.verb for step in results["pause at a limit"].played]


@pytest.mark.world
def test_build_without_page_images_is_caught_and_shrunk(stock_bin, open_dir, capsys):
    careless = open_dir / "bin"
    mock_program(careless, "postgres", f'exec {stock_bin}/postgres "$@" -c full_page_writes=off')
    for name in set(command.PROGRAMS) - {"postgres"}:
        mock_program(careless, name, f'exec {stock_bin}/{name} "$@"')
    steps = parse("start a; checkpoint a; write a switch=no; tear a; start a")
    with pytest.raises(Failure, match="1 of 1 drills failed"):
        command.run({"it": steps}, stock_bin, careless, open_dir)
    shortest = capsys.readouterr().out.partition("The shortest for it:")[2]
    assert "patched: refuses to run (invalid page" in shortest
    assert "--play 'start a; write a; tear a; start a'" in shortest
