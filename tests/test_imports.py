"""Hold the project's shape: layers, no import circle, unique names, and tests that mirror it."""

import ast
import sys
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from modelctl.servers.launch.bundle import bundle_with

ROOT = Path(__file__).parents[1]
COMMON = ("access", "client", "errors", "files", "paths", "retention", "schema", "turns", "wording")
ON_SERVERS = ("router", "importing", "tuning", "bench")
UNDER_SERVERS = {
    *("supervisors", "runtimes", "memory", "checkpoint", "budget", "explain", "records"),
    "plugin.gate_files",
}
MAY_IMPORT = {
    "cli": {*ON_SERVERS, "servers", *UNDER_SERVERS},
    **{
        package: {"servers", *UNDER_SERVERS, "modelctl_kernels.reference"} for package in ON_SERVERS
    },
    "importing": {"servers", *UNDER_SERVERS, "router.aliases"},
    "servers": UNDER_SERVERS,
    "supervisors": set(),
    "runtimes": {"budget", "checkpoint", "plugin.gate_files"},
    "memory": {"checkpoint"},
    "checkpoint": set(),
    "budget": {"modelctl_kernels.reference"},
    "explain": {"records", "modelctl_kernels.reference"},
    "records": set(),
    "plugin": {"budget", "records", "modelctl_kernels"},
    "modelctl_kernels": set(),
    "modelctl_emulator": set(),
    **{module: set() for module in COMMON},
    "client": {"plugin.gate_files"},
}
INSIDE_SERVERS = [
    *("checks", "operations", "responses", "launch", "live", "definition", "gate", "locks"),
]
"""From the top layer to the bottom one."""
TESTED_ELSEWHERE = {
    **{folder: folder for folder in ("benchmarks", "demo", "docs")},
    "emulator": "kernels/modelctl_emulator",
    "kernel": "kernels/modelctl_kernels",
    "install": "pyproject.toml",
}
"""The folders of tests whose subject lies outside modelctl/."""
RUN_BY_THE_RUNTIME = {"list_flags.py", "trial_load.py"}  # as text, in its own Python
OF_VLLM = {"numpy", "starlette", "torch", "transformers", "triton", "vllm", "xgrammar"}
LIBRARIES = {
    "budget": {"jinja2"},
    "explain": {"backports", "compression"},
    "records": set(),
    "plugin": OF_VLLM,
    "modelctl_kernels": {"numpy", "torch", "triton"},
    "modelctl_emulator": OF_VLLM | {"psutil"},
}


def module_name(path):
    return str(path).removesuffix(".py").replace("/", ".").removesuffix(".__init__")


@cache
def modules():
    """The syntax tree of every module, by its dotted name."""
    found = dict.fromkeys(ROOT.glob("modelctl/**/*.py"), ROOT)
    found |= dict.fromkeys(ROOT.glob("kernels/**/*.py"), ROOT / "kernels")
    return {
        module_name(path.relative_to(base)): ast.parse(path.read_text())
        for path, base in found.items()
        if path.name not in RUN_BY_THE_RUNTIME
    }


@cache
def nodes(package):
    return [
        node
        for name, tree in modules().items()
        if name.removeprefix("modelctl.").partition(".")[0] == package
        for node in ast.walk(tree)
    ]


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_by(trees):
    """For each module, which of them it imports: inside functions and for types only too."""
    return {
        module: trees.keys()
        & {name if name in trees else name.rpartition(".")[0] for name in imports(ast.walk(tree))}
        for module, tree in trees.items()
    }


def test_every_package_has_a_rule():
    found = [*ROOT.glob("modelctl/[a-z]*/__init__.py"), *ROOT.glob("kernels/*/__init__.py")]
    modules = {path.stem for path in ROOT.glob("modelctl/[a-z]*.py")}
    assert {path.parent.name for path in found} | modules <= MAY_IMPORT.keys()


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    allowed = tuple(f"{name}." for name in {package, *COMMON, *MAY_IMPORT[package]})
    ours = {
        f"{n.removeprefix('modelctl.')}."
        for n in imports(nodes(package))
        if n.startswith("modelctl")
    }
    assert not {name for name in ours if not name.startswith(allowed)}


def test_imports_point_down_inside_servers():
    depths = {
        module: INSIDE_SERVERS.index(module.split(".")[2])
        for module in modules()
        if module.startswith("modelctl.servers.")
    }
    graph = imported_by(modules())
    pairs = [(module, used) for module in depths for used in graph[module] & depths.keys()]
    assert any(depths[used] > depths[module] for module, used in pairs)
    assert [(module, used) for module, used in pairs if depths[used] < depths[module]] == []


def test_there_is_no_import_circle():
    graph = imported_by(modules())
    assert "modelctl.cli.help" in graph["modelctl.cli.app"]  # imported only inside functions
    TopologicalSorter(graph).prepare()  # Its error names the modules of a circle.


def test_no_two_public_classes_share_a_name():
    homes = defaultdict(list)
    for module, tree in modules().items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_the_tests_mirror_the_source():
    tested = {
        str(path.parent.relative_to(ROOT / "tests")) for path in ROOT.glob("tests/**/test_*.py")
    }
    subjects = {TESTED_ELSEWHERE.get(folder, f"modelctl/{folder}") for folder in tested}
    assert {subject for subject in subjects if not (ROOT / subject).exists()} == set()
    packages = ["modelctl/*/__init__.py", "modelctl/servers/*/__init__.py"]
    folders = {str(path.parent.relative_to(ROOT)) for each in packages for path in ROOT.glob(each)}
    assert folders - subjects == set()


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_each_side_keeps_to_its_libraries(package):
    used = {name.partition(".")[0] for name in imports(nodes(package))} - sys.stdlib_module_names
    used = {name for name in used if not name.startswith("modelctl")}
    forbidden = used - LIBRARIES[package] if package in LIBRARIES else used & OF_VLLM
    assert not forbidden


@pytest.mark.parametrize("package", sorted(MAY_IMPORT.keys() - {"cli"}))
def test_only_the_cli_prints(package):
    called = {
        getattr(node.func, "id", None) for node in nodes(package) if isinstance(node, ast.Call)
    }
    assert "print" not in called
    assert not {name.partition(".")[0] for name in imports(nodes(package))} & {"rich", "typer"}


def test_the_bundle_holds_all_that_it_imports():
    files = {name: text for name, text in bundle_with({}).files.items() if name.endswith(".py")}
    held = set(map(module_name, files))
    needed = {name for text in files.values() for name in imports(ast.walk(ast.parse(text)))}
    containers = held - {"modelctl"}
    ours = {name for name in needed if name.startswith("modelctl")}
    assert not {n for n in ours if n not in held and n.rpartition(".")[0] not in containers}
    assert not list(imports(ast.walk(ast.parse(files["modelctl/__init__.py"]))))


def test_the_bundle_holds_only_what_the_plugin_imports():
    held = {
        module_name(name): text
        for name, text in bundle_with({}).files.items()
        if name.startswith("modelctl/") and name.endswith(".py") and "__init__" not in name
    }
    reached = [name for name in held if name.startswith("modelctl.plugin.")]
    for module in reached:
        for name in imports(ast.walk(ast.parse(held[module]))):
            reached += ({name, name.rpartition(".")[0]} & held.keys()) - set(reached)
    assert not held.keys() - set(reached)


@pytest.mark.parametrize(("runtime", "other"), [("sglang", "vllm"), ("vllm", "sglang")])
def test_neither_runtime_imports_the_other(runtime, other):
    graph, own = imported_by(modules()), f"modelctl.runtimes.{runtime}"
    imported = [used for module in graph if module.startswith(own) for used in graph[module]]
    assert imported
    assert not [name for name in imported if name.startswith(f"modelctl.runtimes.{other}")]
