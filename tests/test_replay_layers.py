"""The files of access/replay include each other in no circle, and each has its own header."""

import re
from graphlib import TopologicalSorter

import pytest

from pgseries.system import paths

SOURCES = sorted((paths.POSTGRES / "src/backend/access/replay").glob("*.c"))

pytestmark = pytest.mark.skipif(not paths.POSTGRES.exists(), reason="needs ./pgseries apply")


def header(source):
    name = "replay" if source.stem == "replay" else f"replay_{source.stem}"
    return paths.POSTGRES / f"src/include/access/{name}.h"


def included(source):
    text = source.read_text() + header(source).read_text()
    names = re.findall(r'#include "access/(?:replay_)?(replay|(?<=_)\w+)\.h"', text)
    return set(names) - {source.stem}


def test_no_circle_of_includes():
    graph = {source.stem: included(source) for source in SOURCES}
    assert "record" in graph["replay"]
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError
    assert sorted(order) == sorted(graph)


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_a_header_declares_just_the_functions_of_its_file(source):
    declared = re.findall(r"(?m)^extern [^(;]*?(\w+)\(", header(source).read_text())
    defined = re.findall(r"(?m)^(?!static)\w.*\n(\w+)\(", source.read_text())
    assert sorted(declared) == sorted(defined)
