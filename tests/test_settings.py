"""The user's settings file, and the settings that a scratch server keeps for itself."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from conftest import install
from pgseries.server import cluster, settings
from pgseries.system.ui import Failure

pytest_plugins = ["bench_fixtures"]


@pytest.fixture(scope="module")
def server(template):
    """Started with every setting that could hide its log or move it."""
    hostile = {
        "Log-Min-Messages": "FATAL",
        "log_destination": "csvlog",
        "logging_collector": "on",
        "log_line_prefix": "",
        "log_error_verbosity": "verbose",
        "lc_messages": "xx_XX",
        "port": 1,
        "data_directory": "/nonexistent",
        "hba_file": "/nonexistent",
    }
    with cluster.scratch_dir(Path("/tmp")) as folder:
        cluster.copy(template, folder / "data")
        with cluster.start(install("TEST"), folder / "data", hostile, folder / "log", 60) as server:
            server.wait_for()
            yield server


@pytest.fixture
def read(server):
    return lambda path: settings.for_scratch_cluster(path, settings.parse(path, server))


def test_log_stays_as_we_read_it(server):
    assert server.find_in_log(rf"(?m)^\d+\.\d+ \[\d+\] LOG:  {cluster.READY}")


def test_wait_for_a_line_that_never_comes(server):
    with pytest.raises(Failure, match=r'Gave up waiting for "never" in .*log after 0 s'):
        replace(server, patience=0).wait_for("never")


def test_settings_saved_on_windows(read, tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/late.conf").write_text("# BOM\njit = off", "utf-8-sig")
    lines = [
        "Work_Mem 4MB # why",
        "jit=on",
        r"cluster_name = 'it''s #\'1'",
        "include_dir 'conf.d'",
        "include_if_exists = 'absent'",
    ]
    (tmp_path / "my.conf").write_text("\r\n".join(lines), "utf-8-sig")
    expected = {"work_mem": "4MB", "jit": "off", "cluster_name": "it's #'1"}
    assert read(tmp_path / "my.conf") == expected


def test_settings_in_another_encoding_keep_their_bytes(read, tmp_path):
    (tmp_path / "my.conf").write_bytes(b"# Gr\xfc\xdfe\nsearch_path = 'caf\xe9'\n")
    assert os.fsencode(read(tmp_path / "my.conf")["search_path"]) == b"caf\xe9"


@pytest.mark.parametrize(
    "name",
    ["data_directory", "External_PID_File", "archive_command", "log_directory", "primary_conninfo"],
)
def test_settings_that_reach_outside_are_left_out(read, tmp_path, name):
    (tmp_path / "my.conf").write_text(f"{name} = 'real'\njit = off\n")
    assert read(tmp_path / "my.conf") == {"jit": "off"}


def test_no_setting_takes_effect_while_the_file_is_read(server, tmp_path):
    (tmp_path / "my.conf").write_text("archive_command = 'real'\n")
    assert settings.parse(tmp_path / "my.conf", server) == {"archive_command": "real"}
    server.sql("SELECT pg_reload_conf()")  # which the tool never asks for
    server.wait_for("no changes were applied")
    assert server.sql("SELECT source FROM pg_settings WHERE name = 'archive_command'") == "default"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\nwork_mem = 4 MB", "line 2: expected name = 'value'"),
        (b"work_mem", "line 1"),
        (b"jit = off\nsearch_path = a,b\n", "line 2"),
        (b"include 'my.conf'", "includes itself"),
        (b"include_dir 'absent'", "no folder"),
        ("jit = off".encode("utf-16"), "line 1: .* as UTF-8 text"),
    ],
)
def test_bad_settings_file_is_named(read, tmp_path, content, message):
    (tmp_path / "my.conf").write_bytes(content)
    with pytest.raises(Failure, match=f"my.conf.*{message}"):
        read(tmp_path / "my.conf")
