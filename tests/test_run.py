import re
import signal
import subprocess
from pathlib import Path

import pytest

from pgseries.server import settings
from pgseries.system.ui import Failure


def test_psql_gets_a_scratch_server(project, patched_bin):
    project.env["PGSERVICE"] = "undefined"
    (conf := project.root / "my.conf").write_text("work_mem = 7MB\n")
    query = "SELECT current_setting('work_mem'), current_setting('data_directory')"
    args = ["run", "--settings", conf, "--", "-XAt", "-c", query, "-c", "nonsense"]
    data = Path(re.search(r"7MB\|(.*)", project.run(*args, built=patched_bin, status=1))[1])
    assert data.is_relative_to(project.root)
    assert not data.exists()


def test_ctrl_c_is_left_to_psql(project, patched_bin):
    command = project.command("run", "--", "-XAt", built=patched_bin)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=project.env, **pipes) as process:
        for number in ("1", "2", "3"):
            process.stdin.write(f"SELECT {number};\n")
            assert f"{number}\n" in process.stdout
            process.send_signal(signal.SIGINT if number == "1" else 0)
    assert process.returncode == 0


def test_settings_saved_on_windows(tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/late.conf").write_text("jit = off")
    lines = [
        "Work_Mem 4MB # why",
        "jit=on",
        r"cluster_name = 'it''s #\'1'",
        "include_dir 'conf.d'",
        "include_if_exists = 'absent'",
    ]
    (tmp_path / "my.conf").write_text("\r\n".join(lines), "utf-8-sig")
    expected = {"work_mem": "4MB", "jit": "off", "cluster_name": "it's #'1"}
    assert settings.read(tmp_path / "my.conf") == expected


@pytest.mark.parametrize(
    "name",
    ["data_directory", "External_PID_File", "archive_command", "log_directory", "primary_conninfo"],
)
def test_settings_that_reach_outside_are_left_out(tmp_path, name):
    (tmp_path / "my.conf").write_text(f"{name} = 'real'\njit = off\n")
    assert settings.read(tmp_path / "my.conf") == {"jit": "off"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\nwork_mem = 4 MB", "line 2: expected name = 'value'"),
        (b"work_mem", "line 1"),
        (b"include 'my.conf'", "includes itself"),
        (b"include_dir 'absent'", "no folder"),
        ("jit = off".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_settings_file_is_named(tmp_path, content, message):
    (tmp_path / "my.conf").write_bytes(content)
    with pytest.raises(Failure, match=f"my.conf.*{message}"):
        settings.read(tmp_path / "my.conf")
