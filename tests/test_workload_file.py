"""Reading workloads, which needs no server."""

import re
from pathlib import Path

import pytest

from pgseries.bench.workloads import workload_file
from pgseries.bench.workloads.scripts import Copies
from pgseries.bench.workloads.template import expand
from pgseries.system import paths
from pgseries.system.ui import Failure

BARE = 'description = "d"\nkind = "recovery"\nsetup = []\ncheck = "SELECT 1"\n'
VALID = BARE + 'work = ["psql"]\n'
OUTAGE = VALID.replace("recovery", "outage")
QUERY = 'description = "d"\nkind = "query"\nsetup = []\n'


@pytest.fixture
def read(tmp_path):
    def run(text, *installs):
        (tmp_path / "w.toml").write_text(text, "utf-8-sig", newline="\r\n")  # as on Windows
        return workload_file.read(tmp_path / "w.toml", installs)

    return run


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID + "setings = {}", "unknown key `setings`. Did you mean settings?"),
        (VALID + "colour = 1", "unknown key `colour`. Choose from: description, kind,"),
        (VALID.replace("description", "#"), "`description` is missing. It takes a string"),
        (VALID.replace("setup", "#"), "`setup` is missing. It takes a list of command lines"),
        (VALID + "target = 'high'", "target: Expected `float`, got `str`"),
        (
            VALID + "scaled = { rows = 1, customers = '100000' }",
            "scaled.customers: Expected `int | float`, got `str`",
        ),
        (VALID + "scaled = { n = inf }", "scaled: cannot convert"),
        (VALID.replace("[]", "[['psql']]"), "setup: Expected `str`, got `array` - at `$[0]`"),
        (VALID + "settings = { a.b = [1] }", "settings.a.b: Expected"),
        (VALID + "fixed = { list = [1] }", "fixed.list: Expected"),
        (VALID + "flavors = []", "flavors: Expected `array` of length >= 1"),
        (
            BARE + "work = ['psql', 'pgbnech -i']",
            "work[1]: PostgreSQL has no program pgbnech. Did you mean pgbench?",
        ),
        (BARE + "work = ['/no/such/program']", "work[0]: PostgreSQL has no program /no/such"),
        (BARE + "work = [' ']", "work[0]: the command line is empty"),
        (BARE + """work = ["psql -c 'SELECT"]""", "work[0]: No closing quotation"),
        (BARE + "work = ['pgbench -t {n}']", "work[0]: the variable 'n' is not in scaled or fixed"),
        *(
            (BARE.replace("recovery", kind), f"work is missing, and the kind {kind} needs it")
            for kind in ("recovery", "outage", "standby", "latency", "throughput")
        ),
        (VALID.replace("recovery", "other"), "kind must be one of service, outage, restore,"),
        (VALID + "=", "line 6"),
        (VALID.replace("check", "#"), "check is missing"),
        (VALID + "sweep = { work_mem = '1MB' }", "sweep.work_mem: Expected `array`, got `str`"),
        (VALID + "sweep = { work_mem = ['1MB'] }", "two or more values"),
        (VALID + "sweep = { a = [1, 2], b = [1, 2] }", "one name"),
        (VALID + "sweep = { a = [1, 2, 1] }", "different"),
        (VALID + "scaled = { n = 1 }\nsweep = { n = ['1', '2'] }", "n is scaled"),
        (VALID + "limit = 2", "need a sweep"),
        (VALID + "sweep = { a = [1, 2] }\nlimit_base = 'old'", "one of the flavors"),
        (VALID + "readers = 'pgbench -S'", "only for the kind standby"),
        (VALID.replace("recovery", "standby") + "readers = 'psql'", "a pgbench command"),
        (VALID + "clients = 'pgbench'", "clients is only for the kind service or outage"),
        (VALID + "stop = 'clean'", "stop is only for the kind outage"),
        (OUTAGE + "clients = 'psql'", "clients must be a pgbench command"),
        (OUTAGE + "clients = 'pgbench -c {n}'", "clients: the variable 'n'"),
        (OUTAGE + "stop = 'fast'", "stop must be idle or clean, not 'fast'"),
        (QUERY, "queries is missing"),
        (QUERY + "queries = { q = 'SELECT {n}' }", "queries.q: the variable 'n'"),
        (QUERY + "queries = { q = 1 }", "queries.q: Expected `str`, got `int`"),
        (QUERY + "queries = { q = 'SELECT' }\nstatement = 'SELECT'", "must contain {query}"),
    ],
)
def test_error_names_the_file_the_key_and_what_was_wanted(read, text, message):
    with pytest.raises(Failure, match=f"w.toml.*{re.escape(message)}"):
        read(text)


def test_values_of_every_type(read):
    text = BARE + "work = ['/bin/echo {n} {word} {half}']\nscaled = { n = 1e3 }\n"
    text += "fixed = { word = 'a', half = 0.5 }\nsettings = { jit = false, seq_page_cost = 1.1 }"
    found = read(text)
    assert found.commands(found.work, 2) == [["/bin/echo", "2000", "a", "0.5"]]
    assert found.settings == {"jit": False, "seq_page_cost": 1.1}


def test_program_of_the_users_install(read, tmp_path):
    (tmp_path / "pg_repack").touch()
    assert read(BARE + "work = ['pg_repack']", tmp_path).work == ["pg_repack"]


def test_dotted_settings(read):
    found = read(VALID + "sweep = { a.b = [1, 2] }\n[settings]\nc.d = 'x'\n'e.f' = 1\n")
    assert [case.settings for case in found.series()["w"]] == [
        {"c.d": "x", "e.f": 1, "a.b": value} for value in (1, 2)
    ]


def test_settings_that_hide_the_log_are_listed_and_left_out(read, capsys):
    found = read(VALID + "settings = { Log_Min_Messages = 'FATAL', log_checkpoints = 'off' }")
    assert found.settings == {"log_checkpoints": "off"}
    assert "w.toml: Log_Min_Messages=FATAL." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("'{1,2}' '{}' '{1}' '{a,b}'", "'{1,2}' '{}' '{1}' '{a,b}'"),
        ("""'{"a": {n}}' '{1,{n}}'""", """'{"a": 7}' '{1,7}'"""),
        ("'{{1,2}}' {{n}} {{{n},{n}}} '{3}'", "'{1,2}' {n} {7,7} '{3}'"),
    ],
)
def test_braces(text, expanded):
    assert expand(text, {"n": 7}) == expanded


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{rwos}", "'rwos' is not in scaled or fixed, which have rows. .* write {{rwos}}"),
        ("{rows:03d}", "'rows:03d'"),
        ("{ rows }", "' rows '"),
        ("{1,{rwos}}", "'rwos'"),
        ("'{{1,2},{3,4}}'", "every brace doubled"),
        ("""'{"a": {"b": 1}}'""", "every brace doubled"),
        ("{rows", "every brace doubled"),
    ],
)
def test_braces_are_not_guessed_at(text, message):
    with pytest.raises(ValueError, match=message):
        expand(text, {"rows": 7})


def test_names_that_clash(tmp_path, monkeypatch):
    (tmp_path / "hot.toml").write_text(VALID)
    monkeypatch.chdir(tmp_path)
    (only,) = workload_file.select(["hot.toml", str(tmp_path / "hot.toml")])
    assert only.path == tmp_path / "hot.toml"
    with pytest.raises(Failure, match=r"recovery/hot.toml and .*/hot.toml would both be 'hot'"):
        workload_file.select(["hot", "hot.toml"])


def test_bundled_names_that_clash(tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    for name in ("w.toml", "below/w.toml"):
        (tmp_path / name).write_text(VALID)
    monkeypatch.setattr(paths, "WORKLOADS", tmp_path)
    with pytest.raises(Failure, match=r"w\.toml have the same name"):
        workload_file.select(["w"])


def test_every_bundled_workload_finds_its_scripts(tmp_path):
    found = []
    for workload in workload_file.select(["all"]):
        copies = Copies(workload.path.parent, tmp_path / workload.name)
        for command in workload.commands([*workload_file.command_lines(workload).values()], 1):
            scripts = [word for word in copies.stage(command) if word.endswith(".sql")]
            found += [(copies.cwd / name).resolve(strict=True).name for name in scripts]
    assert set(found) == {path.name for path in paths.WORKLOADS.rglob("*.sql")}


@pytest.mark.parametrize("option", ["-f {}", "-nf {}", "-f{}", "--file {}", "--file={}@5"])
@pytest.mark.parametrize("name", ["s.sql", "../mine/s.sql", "ABSOLUTE/s.sql"])
def test_script_is_copied_clean_however_it_is_named(tmp_path, option, name):
    (mine := tmp_path / "mine").mkdir()
    (mine / "s.sql").write_text("SELECT 1;\n", "utf-8-sig", newline="\r\n")
    copies = Copies(mine, tmp_path / "root")
    args = option.format(name.replace("ABSOLUTE", str(mine))).split()
    staged = re.search(r"(/.*|\.\./.*|s)\.sql", copies.stage(["pgbench", *args])[-1])[0]
    assert (copies.cwd / staged).read_bytes() == b"SELECT 1;\n"


def test_only_the_files_that_are_named_are_copied(tmp_path):
    files = {
        "a.sql": b"\\i sub/b.sql\n",
        "sub/b.sql": b"\\ir c.sql\n\\i a.sql\n",
        "sub/c.sql": b"\\copy t FROM 'my rows.csv'\n",
        "my rows.csv": b"caf\xe9\r\n",
    }
    (tmp_path / "mine/sub").mkdir(parents=True)
    for name, content in (files | {"private": b""}).items():
        (tmp_path / "mine" / name).write_bytes(content)
    copies = Copies(tmp_path / "mine", tmp_path / "mine/scratch")
    copies.stage(["psql", "-f", "a.sql"])
    found = filter(Path.is_file, copies.root.rglob("*"))
    assert {str(path.relative_to(copies.cwd)): path.read_bytes() for path in found} == files


def test_script_in_utf16_is_named(tmp_path):
    (tmp_path / "s.sql").write_text("SELECT 1;", "utf-16")
    with pytest.raises(Failure, match=r"s\.sql is not UTF-8"):
        Copies(tmp_path, tmp_path / "root").stage(["pgbench", "-f", "s.sql"])
