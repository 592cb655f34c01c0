"""Finding and reading workloads' TOML files, and saying what is wrong with one."""

import fnmatch
import re
import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec.structs import asdict

from pgseries.bench.workloads.workload import Definition, Workload
from pgseries.server import cluster
from pgseries.system import paths, user_files
from pgseries.system.ui import Failure, console

# The kinds that a file may name, and the keys that each cannot do without.
NEEDED = {
    "service": ["event", "clients", "check"],
    "outage": ["work", "check"],
    "restore": ["work", "check"],
    "recovery": ["work", "check"],
    "standby": ["work", "check"],
    "lag": ["work", "check"],
    "statement": ["statement", "check"],
    "query": ["queries"],
    "checkpoint": ["check"],
    "latency": ["work", "check"],
    "goal": ["clients", "check"],
    "tail": ["work", "check"],
    "throughput": ["work", "check"],
}
KINDS_OF_KEY = {
    "clients": ["service", "outage", "goal"],
    "event": ["service"],
    "stop": ["outage"],
    "fsync_delay": ["outage", "restore", "lag", "checkpoint"],
    "fetch_delay": ["restore"],
    "overlap_limit": ["restore"],
    "old_wal": ["restore"],
    "recycled_wal": ["restore"],
    "cold": ["recovery"],
    "readers": ["standby"],
    "queries": ["query"],
    "timeout": ["service", "query"],
    "unsynced": ["checkpoint"],
}
# What a build installs, known before there is one.
PROGRAMS = """
    clusterdb createdb createuser dropdb dropuser ecpg initdb oid2name pg_amcheck pg_archivecleanup
    pg_basebackup pg_checksums pg_combinebackup pg_config pg_controldata pg_createsubscriber pg_ctl
    pg_dump pg_dumpall pg_isready pg_receivewal pg_recvlogical pg_resetwal pg_restore pg_rewind
    pg_test_fsync pg_test_timing pg_upgrade pg_verifybackup pg_waldump pg_walsummary pgbench
    postgres psql reindexdb vacuumdb vacuumlo
"""


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = get_close_matches(word, choices, n=1, cutoff=0.75)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."


def flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML takes the dot in a setting such as pg_stat_statements.track for a table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def require_type(name: str, value: object, wanted: Any) -> None:
    try:
        msgspec.convert(value, wanted)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {error}") from error


def convert(values: dict[str, Any]) -> Definition:
    """Each key, and each entry of a table, is checked alone, so that an error can name it."""
    keys = {key.name: key for key in msgspec.structs.fields(Definition)}
    for name, value in values.items():
        if name not in keys:
            raise ValueError(f"unknown key `{name}`. {suggest(name, keys)}")
        wanted = keys[name].type
        if get_origin(wanted) is Literal and value not in get_args(wanted):
            choices = " or ".join(filter(None, get_args(wanted)))
            raise ValueError(f"{name} must be {choices}, not {value!r}")
        if get_origin(wanted) is dict and isinstance(value, dict):
            for entry in value:
                require_type(f"{name}.{entry}", value[entry], get_args(wanted)[1])
        require_type(name, value, wanted)
    for name, key in keys.items():
        if key.required and name not in values:
            wanted = "a string" if key.type is str else "a list of command lines"
            raise ValueError(f"`{name}` is missing. It takes {wanted}.")
    return msgspec.convert(values, Definition)


def pgbench_lines(workload: Workload) -> dict[str, str]:
    return {key: line for key in ("readers", "clients") if (line := getattr(workload, key))}


def check_keys(workload: Workload) -> None:
    """The rules that hold between keys."""
    if workload.kind not in NEEDED:
        raise ValueError(f"kind must be one of {', '.join(NEEDED)}, not {workload.kind!r}")
    for key, kinds in KINDS_OF_KEY.items():
        if getattr(workload, key) and workload.kind not in kinds:
            raise ValueError(f"{key} is only for the kind {' or '.join(kinds)}")
    for key in NEEDED[workload.kind]:
        if not getattr(workload, key):
            raise ValueError(f"{key} is missing, and the kind {workload.kind} needs it")
    if workload.kind == "query" and (workload.check or workload.work):
        raise ValueError("the kind query takes no check and no work")
    if workload.kind == "service":
        rate, seconds = map(workload.variables(1).get, ("rate", "seconds"))
        if not isinstance(rate, int | float) or not rate > 0:
            raise ValueError("the kind service needs a positive variable rate, for its clients")
        if not isinstance(seconds, int) or seconds < 0:
            raise ValueError("the kind service needs a variable seconds, 0 or a larger integer")
        if re.search(r" (-[RLTt]|--(rate|latency-limit|time|transactions)\b)", workload.clients):
            raise ValueError("clients must have no rate, limit or duration; the tool adds those")
    if (kind := workload.kind) in ("lag", "goal"):
        seconds = workload.variables(1).get("seconds")
        if not isinstance(seconds, int | float) or not seconds > 0:
            raise ValueError(
                f"the kind {kind} needs a positive variable seconds, for which it runs"
            )
    rates = chain(*workload.sweep.values()) if kind == "lag" else ()
    if not all(isinstance(x, int | float) and x > 0 for x in rates):
        raise ValueError("the values of sweep are rates in the kind lag, so positive numbers")
    for key, line in pgbench_lines(workload).items():
        if not line.startswith("pgbench "):
            raise ValueError(f"{key} must be a pgbench command line")
    if workload.queries and "{query}" not in (workload.statement or "{query}"):
        raise ValueError("statement must contain {query}")
    for name, values in workload.sweep.items():
        if len(workload.sweep) > 1 or len(values) < 2:
            raise ValueError("sweep must have one name, with a list of two or more values")
        if len(set(map(str, values))) < len(values):
            raise ValueError("the values of sweep must be different")
        if name in workload.scaled and not all(isinstance(value, int) for value in values):
            raise ValueError(f"{name} is scaled, so its values in sweep must be whole numbers")
    if (workload.limit or workload.limit_base) and not workload.sweep:
        raise ValueError("limit and limit_base need a sweep")
    if workload.limit_base not in ("", *workload.flavors):
        raise ValueError("limit_base must be one of the flavors")


def command_lines(workload: Workload) -> dict[str, str]:
    """By the names that an error gives them."""
    lines = {f"setup[{n}]": line for n, line in enumerate(workload.setup)}
    lines |= {f"work[{n}]": line for n, line in enumerate(workload.work)}
    return lines | pgbench_lines(workload)


def check_texts(case: Workload, installs: list[Path]) -> None:
    """Expand what a run will expand, and look for its programs."""
    key = "scaled"
    try:
        case.variables(1)
        for key, line in command_lines(case).items():  # noqa: B007, as an error names the key
            if not line.strip():
                raise ValueError("the command line is empty")
            ((program, *_),) = case.commands([line], 1)
            places = [Path(program)] if program.startswith("/") else [b / program for b in installs]
            if program not in (known := PROGRAMS.split()) and not any(map(Path.is_file, places)):
                raise ValueError(f"PostgreSQL has no program {program}. {suggest(program, known)}")
        for name in case.queries:
            key = f"queries.{name}{' or statement' if case.statement else ''}"
            case.query(1)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{key}: {error}") from error


def without_reserved(workload: Workload) -> Workload:
    pairs = [*workload.settings.items(), *((n, v) for n, vs in workload.sweep.items() for v in vs)]
    variables = workload.variables(1).keys() - workload.settings.keys()
    if reserved := [
        f"{n}={v}" for n, v in pairs if n not in variables and cluster.is_reserved(n, v)
    ]:
        listed = ", ".join(reserved)
        console.print(f"Not for a scratch cluster, and left out of {workload.path}: {listed}.")
    kept = {n.lower(): v for n, v in workload.settings.items() if not cluster.is_reserved(n, v)}
    return msgspec.structs.replace(workload, settings=kept)


def read(path: Path, installs: Iterable[Path] = ()) -> Workload:
    """`installs` are the user's bin folders, which may have more programs than a build."""
    path = path.parent.resolve() / path.name
    try:
        values = tomllib.loads(user_files.read(path))
        for key in ("settings", "sweep"):
            if isinstance(values.get(key), dict):
                values[key] = flatten(values[key])
        workload = Workload(path=path, **asdict(convert(values)))
        check_keys(workload)
        for series in workload.series().values():
            for case in series:
                check_texts(case, list(installs))
    except ValueError as error:
        raise Failure(f"{path} is not a valid workload: {error}") from error
    return without_reserved(workload)


def find(name: str) -> list[Path]:
    """The files that a bundled workload's name, a pattern or a path stands for."""
    bundled: dict[str, Path] = {}
    for path in sorted(paths.WORKLOADS.rglob("*.toml"), key=lambda path: path.name):
        if bundled.setdefault(path.stem, path) != path:
            raise Failure(f"{bundled[path.stem]} and {path} have the same name. Rename one.")
    if matches := fnmatch.filter(bundled, "*" if name == "all" else name):
        return [bundled[match] for match in matches]
    if "/" in name or name.endswith(".toml"):
        return [Path(name).expanduser()]
    raise Failure(
        f"Unknown workload {name!r}. Choose from: {', '.join(bundled)}, all; "
        "or give the path of a .toml file."
    )


def select(names: list[str], installs: Iterable[Path] = ()) -> list[Workload]:
    files = dict.fromkeys(p.parent.resolve() / p.name for name in names for p in find(name))
    workloads = [read(path, installs) for path in files]
    owners: dict[str, Path] = {}
    for workload in workloads:
        for name in (workload.name, *workload.series()):
            if owners.setdefault(name, workload.path) != workload.path:
                raise Failure(
                    f"{owners[name]} and {workload.path} would both be {name!r} in the report. "
                    "Rename one, or run them one after the other."
                )
    return workloads
