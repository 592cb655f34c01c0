"""Timing the restore of the user's own backup, which must harm nothing that is theirs."""

import gzip
import io
import json
import re
import shlex
import shutil
import struct
import subprocess
import tarfile
from types import SimpleNamespace

import pytest

from conftest import mock_program
from dba_site import EXPECTED, ROWS, SEGMENT, fingerprint, make_site
from pgseries.bench.backup import config, pages, records, restored, sandbox, source, stage
from pgseries.bench.backup.archive import Command, Folder
from pgseries.bench.backup.wal import Wal, position, read_control
from pgseries.bench.instruments import tally
from pgseries.bench.kinds.backup import OwnRestore
from pgseries.bench.reports import charts
from pgseries.build import flavors
from pgseries.server import cluster
from pgseries.system import account
from pgseries.system.ui import Failure

pytest_plugins = ["bench_fixtures"]

# Processes and settings that lead outside, also those that so short a run would not get to use.
LEADS = """
SELECT (SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'launcher|prewarm|archiver')
     + (SELECT count(*) FROM pg_settings WHERE source <> 'default'
        AND name ~ '^(archive_|primary_|recovery_end_|sync_repl|synchronous_standby|ssl)')
"""


@pytest.fixture(scope="module")
def dba():
    with make_site() as site:
        yield site


@pytest.fixture
def bench(command, dba, monkeypatch):
    """Runs bench, and then sees that nothing of the DBA's was changed or called."""

    def ask(trial, flavor, server):
        verify(trial, flavor, server)
        answers.append(server.sql(*run.questions).split("\n"))

    def run(*args, sides="stock", questions=(ROWS,)):
        run.questions, before = questions, fingerprint(dba.root)
        try:
            return command("-f", sides, *args) | {"answers": answers}
        finally:
            assert fingerprint(dba.root) == before
            assert not dba.was_called()

    answers, verify = [], OwnRestore.verify
    monkeypatch.setattr(OwnRestore, "verify", ask)
    monkeypatch.setattr("pgseries.bench.kinds.backup.drop_from_cache", lambda _: None)
    monkeypatch.setitem(config.FORCED, "fsync", "off")  # which is only faster
    monkeypatch.setattr(charts, "draw_comparison", lambda *_: None)
    return run


@pytest.fixture
def archive(dba, open_dir):
    """A copy to spoil, with its files in order."""
    folder = shutil.copytree(dba.archive, open_dir / "my archive")
    folder.chmod(0o755)
    return SimpleNamespace(path=folder, files=sorted(folder.iterdir()))


def copying(folder):
    return f"cp {shlex.quote(str(folder)).replace('%', '%%')}/%f %p"


def test_plain_backup_with_an_archive(bench, dba, open_dir):
    questions = [ROWS, "SHOW shared_buffers", "SHOW work_mem", LEADS]
    results = bench(
        "--backup", dba.plain, "--archive", dba.archive,
        sides="stock,patched+shared_buffers=512kB", questions=questions,
    )  # fmt: skip
    assert results["answers"] == [[EXPECTED, pool, "7MB", "0"] for pool in ("17MB", "512kB")]
    result = results["workloads"]["backup"]
    (found,) = result["pages"].values()
    assert found["pages"] > 2000
    assert found["different"] == 0  # though one side has evicted its pages all along
    (sample,) = result["samples"]["stock"]
    phases = [sample[f"{phase}_seconds"] for phase in ("before", "redo", "after")]
    assert sum(phases) == pytest.approx(sample["seconds"], abs=0.003)
    page = (open_dir / "out/report.md").read_text()
    assert "| 0 | the same pages |" in page
    assert "include /no/such/file.conf, which cannot be read" in page
    assert "could reach other servers: pg_prewarm, not_installed" in page
    assert re.findall(r"library (\w+) is missing from stock's", page) == ["not_installed"]
    assert not list((open_dir / "scratch").iterdir())


def test_compressed_tar_with_a_command_and_a_growing_archive(bench, dba, archive, monkeypatch):
    def grow(*args):
        """WAL that nobody has scanned: what follows names the DBA's folder."""
        for file in held_back:
            shutil.copyfile(dba.archive / file.name, file)
        return scan(*args)

    cut = next(n for n, file in enumerate(archive.files) if b"half way" in file.read_bytes())
    held_back, scan = archive.files[cut + 1 :], records.scan
    for file in held_back:
        file.unlink()
    monkeypatch.setattr(records, "scan", grow)
    # It delivers nothing if it is told that WAL may be cleaned up.
    cleaning = f"test %r = {'0' * 24} && {copying(archive.path)} # a secret"
    questions = ["SELECT sum(a), to_regclass('public.later') FROM public.t", "SHOW shared_buffers"]
    results = bench("--backup", dba.tar, "--restore-command", cleaning, questions=questions)
    assert results["answers"] == [[EXPECTED.partition("|")[0] + "|", "17MB"]]
    assert "secret" not in json.dumps(results)


def test_no_server_lets_the_command_delete(bench, dba, archive):
    account.give(archive.path)
    before = fingerprint(archive.path)
    deleting = f"{copying(archive.path)} && {{ rm -f '{archive.path}'/%f; true; }}"
    sides = "stock,patched+pgseries.restore_workers=2"
    results = bench("--backup", dba.plain, "--restore-command", deleting, sides=sides)
    assert results["answers"] == [[EXPECTED]] * 2
    assert fingerprint(archive.path) == before


def test_command_is_refused_where_it_cannot_be_confined(bench, dba, monkeypatch):
    monkeypatch.setattr(sandbox, "PRIVATE_MOUNTS", "echo no namespaces; false")
    with pytest.raises(Failure, match=r"(?s)is refused, .*: no namespaces.* --archive"):
        bench("--backup", dba.plain, "--restore-command", copying(dba.archive))


def test_crashed_directory_with_links_and_a_stale_pid_file(bench, dba, mine, capsys):
    assert (dba.live / "postmaster.pid").exists()
    assert (dba.live / "pg_wal").is_symlink()
    (mine / "debian.conf").write_text(
        "shared_buffers = 18MB\nwal_buffers = 1MB\n"
        f"work_mem = 9MB\narchive_mode = on\ndata_directory = '{dba.live}'\n"
        "shared_preload_libraries = pg_prewarm\npg_stat_statements.max = 123\n"
    )
    options = ["--settings", mine / "debian.conf", "--preload=pg_stat_statements"]
    questions = [ROWS, "SHOW work_mem", LEADS, "SHOW pg_stat_statements.max"]
    questions += ["SHOW shared_buffers", "SHOW wal_buffers"]
    results = bench("--crashed", dba.live, *options, "--set=WAL_buffers=2MB", questions=questions)
    assert results["answers"] == [[EXPECTED, "7MB", "0", "123", "18MB", "2MB"]]
    printed = " ".join(capsys.readouterr().out.split())
    assert "debian.conf: shared_buffers=18MB." in printed
    assert "From the backup's postgresql.auto.conf: work_mem=7MB." in printed


@pytest.mark.parametrize(
    "measure", [["throughput"], ["outage"], ["service", "--rate=50", "--event=failover"]], ids=str
)
def test_script_runs_on_the_restored_copy(measure, bench, dba, mine, monkeypatch):
    """It fails unless both tablespaces and the end of the WAL are there."""
    monkeypatch.setattr(tally, "STEADY", 1)
    monkeypatch.setattr(charts, "draw_service", lambda *_: None)
    (script := mine / "order.sql").write_text(
        "UPDATE t SET b = 'new' WHERE a = 2 + :client_id * 2;\n"
        "SELECT 1 / (count(*) = 1000)::int FROM later;\n"
    )
    options = ["--script", script, "--seconds=1", "--measure", *measure]
    results = bench("--backup", dba.plain, "--archive", dba.archive, *options, sides="patched")
    (result,) = results["workloads"].values()
    assert (result["kind"], result["settings"]["shared_buffers"]) == (measure[0], "17MB")
    assert len(result["samples"]["patched"]) == 1


def test_the_script_s_database_must_be_clear():
    assert restored.choose_database(["postgres", "shop"], None) == "shop"
    assert restored.choose_database(["postgres", "shop"], "postgres") == "postgres"
    with pytest.raises(Failure, match="With --database, choose from: a, b"):
        restored.choose_database(["a", "b"], None)
    with pytest.raises(Failure, match="has no database c"):
        restored.choose_database(["a"], "c")


@pytest.fixture
def spoilable(dba, mine):
    data = shutil.copytree(dba.plain, mine / "data", symlinks=True)
    subprocess.run(["chmod", "-R", "u+w", data], check=True)
    return data


@pytest.mark.parametrize(
    ("file", "manifest", "message"),
    [
        ("global/pg_control", False, "pg_control is damaged.*CRC"),
        ("global/pg_control", True, "(?s)does not match .*backup_manifest.*pg_control"),
        ("base/4/1255", True, "(?s)does not match .*backup_manifest.*checksum mismatch.*4/1255"),
        ("backup_manifest", True, "(?s)backup_manifest.*(damaged|mismatch)"),
    ],
)
def test_damaged_file_is_refused(file, manifest, message, bench, dba, spoilable):
    content = bytearray((spoilable / file).read_bytes())
    content[100] ^= 1
    (spoilable / file).write_bytes(content)
    if not manifest:
        (spoilable / "backup_manifest").unlink()
    with pytest.raises(Failure, match=message):
        bench("--backup", spoilable, "--archive", dba.archive)


def test_stray_files_and_edited_settings_are_no_damage(bench, dba, spoilable):
    (spoilable / "base/.DS_Store").touch()
    (spoilable / "postgresql.conf").write_text("shared_buffers = 16MB\n")
    assert bench("--backup", spoilable, "--archive", dba.archive)["answers"] == [[EXPECTED]]


def test_tablespace_s_tar_that_is_cut_between_two_members(dba, mine):
    shutil.copyfile(dba.tar / "base.tar.gz", mine / "base.tar.gz")
    (whole,) = dba.tar.glob("[0-9]*.tar.gz")
    with tarfile.open(whole) as tar:
        cut = tar.getmembers()[-1].offset
    (mine / whole.stem).write_bytes(gzip.decompress(whole.read_bytes())[:cut])
    with pytest.raises(Failure, match=rf"{whole.stem} is damaged, cut short.* after {cut} bytes"):
        source.Source(mine, {})


def test_point_in_time_without_any_configuration(bench, dba, mine, monkeypatch):
    """As on Debian, and from storage that keeps neither empty folders nor links."""
    data = shutil.copytree(dba.plain, mine / "data", symlinks=True, copy_function=shutil.copyfile)
    subprocess.run(["chmod", "-R", "u+w", data], check=True)
    (link,) = data.glob("pg_tblspc/*")
    (data / "tablespace_map").write_text(f"{link.name} {dba.early}\n")
    for path in (link, *data.glob("*.conf")):
        path.unlink()
    subprocess.run(["find", data, "-type", "d", "-empty", "-delete"], check=True)
    (mine / "target.conf").write_text("recovery_target_name = 'half way'")
    options = ["--tablespace", f"{link.name}={dba.moved}", "--settings", mine / "target.conf"]
    question = "SELECT sum(a), to_regclass('public.later') FROM public.t"
    results = bench("--backup", data, "--archive", dba.archive, *options, questions=[question])
    assert results["answers"] == [[EXPECTED.partition("|")[0] + "|"]]


def test_real_difference_is_reported_and_fails(bench, dba, open_dir, monkeypatch):
    def spoil(trial, name):
        data = data_for_run(trial, name)
        copies.append(data)
        if len(copies) == 2:  # a page that no WAL touches
            content = bytearray((data / "base/4/1255").read_bytes())
            content[8192 + 8000] ^= 1
            (data / "base/4/1255").write_bytes(content)
        return data

    copies, data_for_run = [], OwnRestore.data_for_run
    monkeypatch.setattr(OwnRestore, "data_for_run", spoil)
    with pytest.raises(Failure, match=r"patched and stock .* such as base/4/1255 block 1\. One"):
        bench("--backup", dba.tar / "base.tar.gz", sides="stock,patched", questions=["SELECT"])
    assert "| 1 | DIFFERENT |" in (open_dir / "out/report.md").read_text()


def test_run_that_gets_less_wal_fails(bench, dba, archive, monkeypatch):
    """The first run gets all of it by the command, and with it the CREATE TABLESPACE."""
    monkeypatch.setattr(OwnRestore, "prepare", lambda *_: archive.files[-1].unlink())
    with pytest.raises(Failure, match=r"stock replayed up to \S+, and the first run up to"):
        bench("--backup", dba.plain, "--restore-command", copying(archive.path))


def backup_start(dba, archive):
    """The backup's first segment, and where its checkpoint record begins in it."""
    label = (dba.plain / "backup_label").read_text()
    checkpoint = position(re.search(r"CHECKPOINT LOCATION: (\S+)", label)[1])
    return archive.path / re.search(r"file (\w+)", label)[1], checkpoint % SEGMENT


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("start", "lacks WAL: neither .* has {first}, in which replay starts"),
        ("gap", "lacks WAL: .* has {middle}, though the archive goes on with {last}"),
        ("gap by command", "has {middle}, though .* {last}.\n(?s:.*){middle}.*No such file"),
        ("no archive", "lacks WAL: it has no {first}.*\n.*--archive"),
        ("short", "{middle} has 100 bytes, not 1048576. If it is compressed .* --restore-command"),
        ("foreign", "{middle} is from another cluster"),
        ("full", "Not enough space for a restore up to {first}"),
        ("only in pg_wal", "No WAL from {first} on came from .*my archive"),
        ("only in pg_wal, command:echo no key; false %f %p", "(?s)No WAL from {first} .*no key"),
        ("command:touch %p #%f", "00000002.history is no timeline history"),
        ("command:nope %f %p", "(?s)^--restore-command.* failed.*nope.*not found"),
        ("command:ln -s /dev/null %p #%f", "makes links"),
    ],
)
def test_what_is_wrong_with_the_wal_is_named(fault, message, patched_bin, dba, archive, open_dir):
    first, (middle, last) = backup_start(dba, archive)[0], archive.files[-2:]
    data = account.give(open_dir / "data")
    account.give(data / "pg_wal")
    shutil.copy(dba.plain / "backup_label", data)
    if fault.startswith(("start", "gap")):
        (first if fault == "start" else middle).unlink()
    elif fault in ("short", "foreign"):
        middle.write_bytes(b"\1" * (100 if fault == "short" else SEGMENT))
    elif fault.startswith("only"):
        shutil.copy(first, data / "pg_wal")
        for file in archive.files:
            file.rename(file.with_name(f"00000009{file.name[8:]}"))
    origin = None if fault == "no archive" else Folder(archive.path)
    if "command" in fault:
        origin = Command(fault.partition(":")[2] or copying(archive.path), data, 10)
    wal = Wal(data, read_control(patched_bin, dba.live), origin, account.give(open_dir / "wal"))
    names = {"first": first.name, "middle": middle.name, "last": last.name}
    with pytest.raises(Failure, match=message.format(**names)):
        stage.collect_wal(wal, {}, 2**60 if fault == "full" else 0)


def test_wal_that_ends_within_the_backup_is_named(bench, dba, archive):
    first, checkpoint = backup_start(dba, archive)
    for file in archive.files[archive.files.index(first) + 1 :]:
        file.unlink()
    first.write_bytes(first.read_bytes()[: checkpoint + 120].ljust(SEGMENT, b"\0"))
    with pytest.raises(Failure, match=r"lacks WAL: .* does not reach the backup's end"):
        bench("--backup", dba.plain, "--archive", archive.path)


def test_library_that_the_wal_needs_is_named(bench, dba, archive):
    file = next(file for file in archive.files if b"half way" in file.read_bytes())
    wal = bytearray(file.read_bytes())
    at = wal.index(b"half way") - 8 - 2 - records.HEADER  # the restore point's record
    record = wal[at : at + struct.unpack_from("I", wal, at)[0]]
    record[17] = 128  # its resource manager
    record[records.CRC_AT : records.HEADER] = records.checksum(record)
    wal[at : at + len(record)] = record
    file.write_bytes(wal)
    with pytest.raises(Failure, match=r"needs a library: .* 128.* pg_prewarm, not_installed"):
        bench("--backup", dba.plain, "--archive", archive.path)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--backup", "{archive}"], "neither a data directory's PG_VERSION nor a base.tar"),
        (["--backup", "{plain}", "--archive", "{outside}"], "outside has no WAL files"),
        (["--backup", "{plain}", "--preload", "nope"], "library nope is missing from stock's"),
        (["--backup", "{tar}", "--dir", "{tar}/x"], "which is only to be read"),
        (["--backup", "{plain}", "--dir", "{moved}/x"], "which is only to be read"),
        (["--backup", "{live}", "--output", "{wal}/x"], "which is only to be read"),
        (
            ["--backup", "{plain}", "--archive", "{archive}", "--output", "{archive}/x"],
            "only to be",
        ),
        (["--backup", "{plain}", "--tablespace", "1={moved}"], "has no such tablespace"),
        (["--backup", "{plain}", "--tablespace", "early"], "takes OID=FOLDER"),
        (["--backup", "{plain}", "--restore-command", "cp x %p"], "needs both %f and %p"),
        (["--backup", "{plain}", "--allow-network"], "--allow-network needs --restore-command"),
        (["--backup", "{plain}", "--archive", "{tar}", "--restore-command=x"], "Give one of them"),
        (["--backup", "{plain}", "--scale=1"], "--scale does not go with --backup"),
        (["--backup", "{plain}", "--set=work_mem"], "--set takes NAME=VALUE"),
        (["--backup", "{plain}", "--database=shop"], "--database needs --script"),
        (["--archive", "{archive}"], "--archive needs --backup"),
    ],
)
def test_bad_requests(args, message, bench, dba):
    with pytest.raises(Failure, match=message):
        bench(*(re.sub(r"\{(\w+)\}", lambda name: str(dba.root / name[1]), arg) for arg in args))


@pytest.fixture
def small(mine):
    """As much of a data directory as is looked at before a server runs."""
    (data := mine / "data" / "global").mkdir(parents=True)
    (data / "pg_control").touch()
    (data.parent / "PG_VERSION").write_text("18\n")
    return data.parent


@pytest.mark.parametrize("named", [False, True])
def test_other_major_version_needs_no_build(named, command, small, patched_bin, monkeypatch):
    monkeypatch.delattr(flavors, "build")
    (small / "PG_VERSION").write_text("9.6\r\n")
    with pytest.raises(Failure, match=r"is of PostgreSQL 9\.6, and stock is \d\d\. "):
        command("--backup", small, *(["--stock", patched_bin] if named else []))


def test_space_is_checked_before_anything_is_copied(command, small, open_dir, monkeypatch):
    monkeypatch.delattr(source.Source, "copy")
    with (small / "global/1").open("wb") as file:
        file.truncate(shutil.disk_usage(open_dir).free * 2 // 3)  # which takes no space
    with pytest.raises(Failure, match=r"Not enough space for 2 copies .* GB free"):
        command("--backup", small)


def test_running_server_is_refused_but_not_its_copy(quick_bin, open_dir):
    with cluster.empty_server(quick_bin, open_dir) as server:
        (data,) = open_dir.glob("*/data")
        with pytest.raises(Failure, match=f"is running in .* as process {server.process.pid}"):
            source.Source(data, {})
        cluster.copy(data, data.with_name("copy"))
        assert source.Source(data.with_name("copy"), {}).size > 10**7


def test_directory_that_changes_is_refused(small, open_dir):
    found = source.Source(small, {})
    (small / "global/pg_control").write_text("new")
    with pytest.raises(Failure, match=r"global/pg_control of .* changed while it was copied"):
        found.copy(open_dir / "master", open_dir / "config")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("backup_label", "INCREMENTAL FROM LSN: 0/1\n", "pg_combinebackup"),
        ("tablespace_map", "7 /no/such\\\\place\n", r"tablespace 7: /no/such\\place is missing"),
        ("pg_tblspc/8", None, "lacks the tablespace 8: /no/such .* --tablespace 8=FOLDER"),
        ("pg_wal", None, "pg_wal is a link to /no/such, which is missing"),
    ],
)
def test_incomplete_directory(name, content, message, small):
    (small / "pg_tblspc").mkdir()
    (small / name).write_text(content) if content else (small / name).symlink_to("/no/such")
    with pytest.raises(Failure, match=message):
        source.Source(small, {})


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("base/../../../escaped", tarfile.REGTYPE, "lies outside the backup"),
        ("/base/escaped", tarfile.REGTYPE, "lies outside the backup"),
        ("base/1", tarfile.SYMTYPE, "as a link"),
        ("pg_tblspc/9", tarfile.SYMTYPE, "lacks the tablespace 9: 9.tar is missing"),
    ],
)
def test_tar_that_leads_outside(name, kind, message, small, mine):
    with tarfile.open(mine / "base.tar", "w") as tar:
        tar.add(small, ".")
        (member := tarfile.TarInfo(name)).type, member.linkname = kind, str(mine)
        tar.addfile(member, io.BytesIO())
    with pytest.raises(Failure, match=message):
        source.Source(mine, {})


def test_tar_that_is_cut_short(dba, mine):
    (mine / "base.tar.gz").write_bytes((dba.tar / "base.tar.gz").read_bytes()[:100_000])
    with pytest.raises(Failure, match=r"base\.tar\.gz is damaged, cut short"):
        source.Source(mine, {})


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("{}.gz", "gzip"),
        ("0000000100000000/{}-" + "a" * 40 + ".zst", "zstd"),
        ("{}.lz4", "lz4"),
        ("{}.xz", "xz"),
        ("{}.bz2", "bzip2"),
    ],
)
def test_compressed_archive(name, program, tmp_path):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    segment = "000000010000000000000007"
    (file := tmp_path / "archive" / name.format(segment)).parent.mkdir(parents=True)
    packed = subprocess.check_output([program, "-c"], input=b"wal" * 100)
    file.write_bytes(packed)
    (tmp_path / "archive" / f"{segment}.partial").write_bytes(b"older")
    assert Folder(tmp_path / "archive").fetch(segment, tmp_path / "out", 300)
    assert (tmp_path / "out").read_bytes() == b"wal" * 100
    file.write_bytes(packed[:-5])
    with pytest.raises(Failure, match="Decompressing"):
        Folder(tmp_path / "archive").fetch(segment, tmp_path / "out", 300)


def test_partial_segment_is_filled_up(tmp_path):
    segment = "000000010000000000000007"
    (tmp_path / f"{segment}.gz.partial").write_bytes(gzip.compress(b"wal")[:-8])
    assert Folder(tmp_path).fetch(segment, tmp_path / "out", 10)
    assert (tmp_path / "out").read_bytes() == b"wal" + bytes(7)


@pytest.fixture
def forked(tmp_path):
    """A backup on timeline 1, with an archive that has three."""
    for folder in ("archive", "fetched", "pg_wal"):
        (tmp_path / folder).mkdir()
    for timeline, number in ("11", "12", "22", "23", "33", "34"):
        (tmp_path / f"archive/{timeline:0>8}{number:0>16}").write_bytes(bytes(SEGMENT))
    (tmp_path / "archive/00000002.history").write_text("1\t0/200100\tno target\n")
    (tmp_path / "archive/00000003.history").write_text("1\t0/200100\tx\n\n2\t0/300000\tx\n")
    for number in (0, 1, 9):  # older than the start, hidden by the archive's, and beyond the end
        (tmp_path / f"pg_wal/00000001{number:016}").touch()
    control = {
        "Bytes per WAL segment": SEGMENT,
        "Database system identifier": 1,
        "Latest checkpoint's REDO location": "0/100028",
        "Latest checkpoint's TimeLineID": 1,
        "Min recovery ending loc's timeline": 0,
    }
    return Wal(tmp_path, control, Folder(tmp_path / "archive"), tmp_path / "fetched")


@pytest.mark.parametrize(
    ("target", "timelines"), [("latest", "1233"), ("2", "122"), ("current", "11")]
)
def test_only_the_wal_of_one_history_is_left(target, timelines, forked):
    forked.choose_timelines(target)
    forked.collect(lambda _: None)
    forked.require_no_gap()
    assert "".join(path.name[7] for path in forked.segments.values()) == timelines
    assert [path.name[-1] for path in (forked.data / "pg_wal").iterdir()] == ["0"]


def test_timeline_that_left_before_the_backup_is_named(forked):
    forked.control["Latest checkpoint's REDO location"] = "0/200200"
    with pytest.raises(Failure, match=r"Timeline 3 does not descend .* = 'current'"):
        forked.choose_timelines("latest")


@pytest.mark.parametrize("before", [8, 24, 32])
def test_tablespace_record_across_two_segments_is_edited(before, tmp_path):
    def segments(path):
        record = bytearray(records.HEADER) + b"\xff\x09" + struct.pack("=I", 7) + path
        record[records.CRC_AT : records.HEADER] = records.checksum(record)
        return [bytes(SEGMENT - before) + record[:before], bytes(40) + record[before:]]

    files = {number: tmp_path / str(number) for number in (0, 1)}
    for file, content in zip(files.values(), segments(b"/dba\0"), strict=True):
        file.write_bytes(content)
    control = {"Bytes per WAL segment": SEGMENT, "WAL block size": 8192}
    wal = Wal(tmp_path, control, None, tmp_path, segments=files)
    assert records.keep_tablespace_inside(wal, SEGMENT - before, 35, 7) == set(files.values())
    assert [file.read_bytes() for file in files.values()] == segments(b"\0dba\0")


def test_wal_that_cannot_be_scanned_is_not_replayed(open_dir):
    mock_program(open_dir / "bin", "pg_waldump", "kill -9 $$")
    control = {"Bytes per WAL segment": SEGMENT, "Latest checkpoint's REDO location": "0/100028"}
    wal = Wal(open_dir, control, None, open_dir, segments={1: open_dir / "segment"})
    with pytest.raises(Failure, match="reading 0/100028 failed"):
        records.scan(wal, open_dir / "bin", open_dir / "links", 10)


@pytest.mark.parametrize(
    ("name", "offset", "different"),
    [
        ("base/1/7", 8, 0),  # the checksum
        ("base/1/7", 4000, 0),  # the hole
        ("base/1/7", 8191, 0),  # a tuple's padding
        ("base/1/7_fsm", 8160, 0),
        ("base/1/t3_7", 8160, 0),
        ("base/1/7", 0, 1),  # the LSN
        ("base/1/7", 24, 1),  # a line pointer
        ("base/1/7", 8160, 1),
        ("global/7.1", 8188, 1),
        ("pg_tblspc/9/PG_18_1/1/7_vm", 4000, 1),
        ("pg_xact/0000", 4000, 1),
        ("base/1/7", 8192, 1),  # one more page
    ],
)
def test_which_bytes_count(name, offset, different, tmp_path):
    page = bytearray(8192)
    struct.pack_into("HHH6xI", page, 12, 28, 8160, 8192, 8160 | 1 << 15 | 29 << 17)
    (file := tmp_path / name).parent.mkdir(parents=True)
    file.write_bytes(page)
    before = pages.digest(tmp_path, 8192)
    page[offset : offset + 1] = b"\1"
    file.write_bytes(page)
    assert pages.compare(before, pages.digest(tmp_path, 8192))["different"] == different
    assert pages.compare(before, {})["different"] == len(before)
