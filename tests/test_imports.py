"""Imports point one way, and each side loads only what it may."""

import ast
import sys
from functools import cache
from pathlib import Path

import pytest

from modelctl.servers.launch.bundle import bundle_with

ROOT = Path(__file__).parents[1]
COMMON = ("access", "client", "errors", "files", "paths", "schema", "wording")
ON_SERVERS = ("router", "importing", "tuning")
UNDER_SERVERS = {
    *("supervisors", "runtimes", "memory", "checkpoint", "budget", "explain", "records"),
    "plugin.gate_files",
}
MAY_IMPORT = {
    "cli": {*ON_SERVERS, "servers", *UNDER_SERVERS},
    **{
        package: {"servers", *UNDER_SERVERS, "modelctl_kernels.reference"} for package in ON_SERVERS
    },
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


def sources(package):
    places = [ROOT / "modelctl" / package, ROOT / "kernels" / package]
    single = ROOT / "modelctl" / f"{package}.py"
    return [single] if single.exists() else [path for at in places for path in at.rglob("*.py")]


@cache
def nodes(package):
    imported = (path for path in sources(package) if path.name not in RUN_BY_THE_RUNTIME)
    return [node for path in imported for node in ast.walk(ast.parse(path.read_text()))]


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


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
    held = {name.removesuffix(".py").replace("/", ".").removesuffix(".__init__") for name in files}
    needed = {name for text in files.values() for name in imports(ast.walk(ast.parse(text)))}
    containers = held - {"modelctl"}
    ours = {name for name in needed if name.startswith("modelctl")}
    assert not {n for n in ours if n not in held and n.rpartition(".")[0] not in containers}
    assert not list(imports(ast.walk(ast.parse(files["modelctl/__init__.py"]))))


def test_the_bundle_holds_only_what_the_plugin_imports():
    held = {
        name.removesuffix(".py").replace("/", "."): text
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
    imported = list(imports(nodes(f"runtimes/{runtime}")))
    assert imported
    assert not [name for name in imported if name.startswith(f"modelctl.runtimes.{other}")]
