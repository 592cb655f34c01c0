import re
import signal
import subprocess
from pathlib import Path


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
