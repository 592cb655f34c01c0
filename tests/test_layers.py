"""Each layer of the tool imports only from itself and from those below it."""

import ast
from importlib.util import resolve_name

from conftest import TOOLS

# From the bottom up.
LAYERS = "__init__ system server series build verify bench cli main __main__"


def imports(path):
    package = ".".join(path.relative_to(TOOLS).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_go_downwards():
    height = {name: number for number, name in enumerate(LAYERS.split())} | {"__version__": 0}
    edges = [
        (path.relative_to(TOOLS).with_suffix("").parts, name.split("."))
        for path in TOOLS.glob("pgseries/**/*.py")
        for name in imports(path)
        if name.startswith("pgseries.")
    ]
    assert len(edges) > 100
    assert [(user, used) for user, used in edges if height[used[1]] > height[user[1]]] == []
