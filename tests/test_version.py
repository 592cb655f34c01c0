"""The version that the topic `version` gives the server."""

import re

import pytest

from pgseries import __version__
from pgseries.build import flavors
from pgseries.series import topics
from pgseries.system import shell
from pgseries.system.ui import Failure


def test_the_patch_has_the_version_of_the_tool():
    text = "".join(patch.read_text() for patch in topics.patches("version"))
    assert re.findall(r'(?m)^\+#define PGSERIES_VERSION "(.*)"', text) == [__version__]


def test_a_build_names_the_series(patched_bin):
    assert shell.output([patched_bin / "pg_config", "--pgseries"]) == __version__


@pytest.mark.parametrize("said", ["PG_VERSION_STR", "PG_VERSION_STR PGSERIES_SUFFIX"])
def test_the_hash_ends_the_version_with_or_without_the_topic(said):
    marked = flavors.with_mark(f"f(text({said}));", "0123456789abc")
    assert marked == f'f(text({said} ", patched by pgseries 0123456789"));'


def test_a_version_that_cannot_be_marked():
    with pytest.raises(Failure, match="has no PG_VERSION_STR"):
        flavors.with_mark("f();", "0123456789abc")
