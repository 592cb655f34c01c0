"""Benchmarks of the user's installs, script and settings."""

import json

import pytest


@pytest.fixture
def bench(project, patched_bin):
    """Run with files saved as on Windows, in a folder that the servers' account cannot read."""
    folder = project.root / "my {files}"
    folder.mkdir(mode=0o700)

    def run(*args, status=0, **files):
        files = {"script": "SELECT 1;", "settings": "shared_buffers = 16MB"} | files
        for option, content in files.items():
            (folder / option).write_text(content, "utf-8-sig", newline="\r\n")
            args += (f"--{option}", folder / option)
        sides = ["--stock", patched_bin, "--patched", patched_bin, "--dir=/dev/shm", "--scale=0.01"]
        output = project.run("bench", *sides, "--pairs=1", "--seconds=1", *args, status=status)
        assert not project.postgres.exists()
        return output.replace(str(folder), "MINE")

    return run


@pytest.mark.parametrize("measure", ["throughput", "recovery"])
def test_own_script_and_settings(bench, project, patched_bin, measure):
    bench(
        f"--measure={measure}",
        f"--output={project.root}/out",
        setup="CREATE TABLE t (t int, mem text CHECK (mem = '7MB'));\n",
        script="\\set n random(1, 9)\nINSERT INTO t VALUES (:n, current_setting('work_mem'));\n",
        settings=f"work_mem = 7MB\nshared_buffers = 16MB\ndata_directory = '{project.root}'\n",
    )
    (result,) = json.loads((project.root / "out/results.json").read_text())["workloads"].values()
    assert result["kind"] == measure
    assert {side: len(runs) for side, runs in result["samples"].items()} == {
        "stock": 1,
        "patched": 1,
    }
    assert f"stock from {patched_bin}" in (project.root / "out/report.md").read_text()


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("script", "\n\\sleep", "script:2: missing argument"),
        ("script", "SELECT nope;", 'column "nope" does not exist'),
        ("setup", "\nSELEC;", "setup:2: ERROR:  syntax error"),
        ("settings", "work_men = 1MB", 'unrecognized configuration parameter "work_men"'),
    ],
)
def test_error_names_the_file_and_the_cause(bench, option, content, cause):
    output = bench(status=1, **{"setup": "", option: content})
    assert f"MINE/{option}" in output
    assert cause in output


@pytest.mark.parametrize("option", ["--dir", "--output"])
@pytest.mark.parametrize("below", ["", "new/deeper"])
def test_data_directory_is_left_alone(bench, project, option, below):
    (data := project.root / "data").mkdir()
    (data / "PG_VERSION").write_text("18\n")
    assert "is a data directory" in bench(option, data / below, status=1)
    assert [path.name for path in data.iterdir()] == ["PG_VERSION"]


def test_folder_without_an_install(bench, project):
    assert f"{project.root} has no postgres" in bench("--stock", project.root, status=1)


def test_recovery_needs_one_major_version(bench, project):
    (old := project.root / "old").mkdir()
    for program in ("postgres", "initdb", "psql", "pgbench"):
        (old / program).write_text("#!/bin/sh\necho 'postgres (PostgreSQL) 1.0'\n")
        (old / program).chmod(0o755)
    assert "one major version" in bench("--measure=recovery", "--stock", old, status=1)
