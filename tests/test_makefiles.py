"""Meson installs every test module, but make only those that a test's Makefile names."""

import re

import pytest

from pgseries.system import paths

pytestmark = pytest.mark.skipif(not paths.POSTGRES.exists(), reason="needs ./pgseries apply")


def test_whoever_loads_the_shim_installs_it():
    scripts = [
        script
        for parent in ("contrib", "src/test/modules")
        for script in (paths.POSTGRES / parent).glob("*/t/*.pl")
    ]
    users = {s.parents[1] for s in scripts if re.search(rb"(need|preload)_shim", s.read_bytes())}
    assert len(users) > 1
    assert [user.name for user in users if "test_shim" not in (user / "Makefile").read_text()] == []
