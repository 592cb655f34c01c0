"""The user's restore command can read their archive, and cannot change it."""

import shutil
from pathlib import Path

import pytest

from conftest import mock_program
from dba_site import fingerprint
from pgseries.bench.backup.archive import Command
from pgseries.server import cluster
from pgseries.system import account

NAME = "000000010000000000000007"


@pytest.fixture(params=["/tmp", "/dev/shm"])
def archive(request):
    """One that the command's account owns."""
    with cluster.scratch_dir(Path(request.param)) as folder:
        (folder / NAME).write_text("wal")
        if account.IS_ROOT:
            shutil.chown(folder / NAME, account.NAME)
        yield folder


@pytest.fixture
def fetch(open_dir):
    """Returns what the command delivered, or else its complaint."""

    def run(text, network=False):
        account.give(account.give(open_dir / "data") / "pg_wal")
        command = Command(text, open_dir / "data", 60, network)
        found = command.fetch(NAME, open_dir / "fetched", 3)
        return (open_dir / "fetched").read_text() if found else command.complaint

    return run


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mv {archive}/%f %p", "Read-only file system"),
        ("{scripts}/fetch-wal {archive}/%f %p", "Read-only file system"),
        ("cp {archive}/%f %p && rm {archive}/%f", "Read-only file system"),
        ("cp {archive}/%f %p && truncate -s0 {archive}/%f", "Read-only file system"),
        ("cp {archive}/%f %p && chmod 0 {archive}/%f", "Read-only file system"),
        ("ln {archive}/%f %p", "cross-device link"),
    ],
)
def test_archive_stays_as_it_was(text, cause, archive, fetch, open_dir):
    mock_program(open_dir / "scripts", "fetch-wal", 'exec mv "$@"')
    before = fingerprint(archive)
    complaint = fetch(text.format(archive=archive, scripts=open_dir / "scripts"))
    assert fingerprint(archive) == before
    assert cause in complaint
    assert "can write only to its own folder" in complaint


def test_command_may_stage_and_move_its_own_files(archive, fetch):
    text = f"""t=$(mktemp) && cp '{archive}/%f' "$t" 2>/dev/null && mv "$t" %f && mv %f %p # 9%%"""
    assert fetch(text) == "wal"


def test_network_is_reached_only_if_allowed(fetch, site):
    client = "printf 'GET / HTTP/1.0\\n\\n' >&3 && head -c4 <&3 >%p # %f"
    text = f'bash -c "exec 3<>/dev/tcp/127.0.0.1/{site.server_port} && {client}"'
    assert "add --allow-network" in fetch(text)
    assert site.requests == 0
    assert fetch(text, network=True) == "HTTP"
