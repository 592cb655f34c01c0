"""A tiny project with a made-up release, driven through the real command line."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"
IDENTITY = {
    f"GIT_{who}_{field}": value
    for who in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Test"), ("EMAIL", "test@example.invalid"))
}
PREBUILT = """
import pathlib, signal
from pgseries.build import flavors
from pgseries import main
signal.signal(signal.SIGINT, signal.default_int_handler)
flavors.build = lambda flavor: flavors.Install(pathlib.Path({!r}))
main.main()
"""


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Each worker takes a stretch of the list. Spread the slow tests so that none runs last."""
    slow = [item for item in items if item.get_closest_marker("slow")]
    count, items[:] = len(items), [item for item in items if item not in slow]
    for number, item in enumerate(slow):
        items.insert(number * count // len(slow), item)


def mock_program(folder, name, script):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


class Project:
    def __init__(self, root):
        self.root = root
        self.postgres = root / "postgres"
        self.patches = root / "patches"
        self.env = os.environ | IDENTITY | {"PGSERIES_ROOT": str(root), "PYTHONPATH": str(TOOLS)}
        self.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "no_proxy": "127.0.0.1"}
        root.mkdir()

    def command(self, *args, built=None):
        """With `built`, that bin folder stands for every flavor."""
        start = ["-m", "pgseries"]
        if built:
            start = ["-c", PREBUILT.format(str(built))]
        return [sys.executable, "-P", *start, *map(str, args)]

    def run(self, *args, status=0, built=None):
        command = self.command(*args, built=built)
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, check=False)
        output = done.stdout + done.stderr
        assert "Traceback" not in output
        assert done.returncode == status, output
        return output

    def git(self, *args):
        command = ["git", "-C", self.postgres, *map(str, args)]
        return subprocess.check_output(command, env=self.env, text=True).strip()

    def commit(self, message, name=None, text=None):
        if name:
            (self.postgres / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", message)

    def pin(self, tarball, url):
        (self.root / "upstream.toml").write_text(
            f'version = "1.0"\nurl = "{url}"\n'
            f'sha256 = "{hashlib.sha256(tarball.read_bytes()).hexdigest()}"\n'
        )

    def copy_from(self, other):
        """Take over another project's work, which is faster than doing it again."""
        for name in ("postgres", "patches", "build"):
            shutil.copytree(other.root / name, self.root / name)
        return self

    def patch_files(self):
        return {p.relative_to(self.patches): p.read_bytes() for p in self.patches.glob("*/*")}


@contextmanager
def open_folder():
    """A folder that the servers' account can enter, unlike pytest's own."""
    with tempfile.TemporaryDirectory(prefix="pgseries-test-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def open_dir():
    with open_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def models():
    """A folder for what is made once, and then copied for each test."""
    with open_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def model_tarball(models):
    release = models / "postgresql-1.0"
    release.mkdir()
    for name in ("a.c", "b.c", "shipped.out"):
        (release / name).write_text(f"{name}\n")
    (release / "src/backend/utils/adt").mkdir(parents=True)
    (release / "src/backend/utils/adt/version.c").write_text("text(PG_VERSION_STR);\n")
    (release / ".gitignore").write_text("*.out\n")
    path = models / "release.tar.bz2"
    with tarfile.open(path, "w:bz2") as tar:
        tar.add(release, release.name)
    return path


@pytest.fixture
def tarball(model_tarball, open_dir):
    shutil.copytree(model_tarball.with_name("postgresql-1.0"), open_dir / "postgresql-1.0")
    return Path(shutil.copy(model_tarball, open_dir))


@pytest.fixture
def site(tarball):
    """A download site on the loopback address; tests change `body` to spoil its answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", str(tarball.stat().st_size))
            self.end_headers()
            self.wfile.write(server.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.requests = tarball.read_bytes(), 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def project(open_dir, tarball, site):
    project = Project(open_dir / "checkout")
    project.pin(tarball, f"http://127.0.0.1:{site.server_port}/release.tar.bz2")
    return project


@pytest.fixture(scope="session")
def model_series(models, model_tarball):
    project = Project(models / "series")
    project.pin(model_tarball, model_tarball.as_uri())
    project.run("apply")
    project.commit("topic: one")
    project.commit("Change a\n\nBecause.", "a.c", "changed\n")
    project.commit("Add c", "c.c", "new\n")
    project.commit("topic: two")
    project.commit("Change b", "b.c", "changed\n")
    project.run("export")
    return project


@pytest.fixture
def series(project, model_series):
    return project.copy_from(model_series)


def install(name):
    if not (folder := os.environ.get(f"PGSERIES_{name}_BIN")):
        pytest.skip("needs a build; run ./pgseries test")
    return Path(folder)


@pytest.fixture
def patched_bin():
    return install("TEST")


@pytest.fixture
def optimized_bin():
    """Patched with stock's options: no injection points, and none of upstream's assertions."""
    return install("PATCHED")


@pytest.fixture
def stock_bin():
    return install("STOCK")
