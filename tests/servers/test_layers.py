"""Inside servers/, imports point down and form no cycle, those inside functions included."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

SERVERS = Path(__file__).parents[2] / "modelctl/servers"
LAYERS = ["checks", "operations", "responses", "launch", "live", "definition", "gate", "locks"]
MODULES = {
    ".".join(path.relative_to(SERVERS).with_suffix("").parts): ast.parse(path.read_text())
    for path in SERVERS.rglob("[!_]*.py")
}


def imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


IMPORTS = {
    module: {name.removeprefix("modelctl.servers.") for name in imported_names(tree)} & set(MODULES)
    for module, tree in MODULES.items()
}


def depth(module):
    return LAYERS.index(module.partition(".")[0])


def test_imports_point_down():
    pairs = [(module, used) for module in IMPORTS for used in IMPORTS[module]]
    assert ("live.instance", "live.record") in pairs
    assert [(module, used) for module, used in pairs if depth(used) < depth(module)] == []


def test_there_is_no_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(MODULES)
