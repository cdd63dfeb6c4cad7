"""Imports inside the package run one way."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pyro_gsurv

ROOT = Path(pyro_gsurv.__file__).parent
LAYERS = [
    {"display", "style", "resources"},
    {"data"},
    {"io"},
    {"datasets", "statistics", "design", "kernels", "history", "terms"},
    {"process"},
    {"models"},
    {"inference"},
    {"results", "checks", "evaluation", "storage"},
    {"fitting"},
    {"report"},
]  # whatever is not listed, such as the command, lies above these


def imports():
    """For each module, the package's modules that it imports when it runs, inside functions too."""
    paths = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
    modules, graph = {name.removesuffix(".__init__") for name in paths}, {}
    for name, path in paths.items():
        found = graph[name.removesuffix(".__init__")] = set()
        body = ast.parse(path.read_text("utf-8")).body
        running = [top for top in body if not (isinstance(top, ast.If) and "TYPE_CHECKING" in ast.unparse(top.test))]
        for node in (node for top in running for node in ast.walk(top)):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names} & modules
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                full = (f"{base}.{alias.name}" for alias in node.names)
                found |= {module if module in modules else base for module in full} & modules
    return graph


def layer(module):
    part = [*module.split("."), ""][1]
    return next((i for i, parts in enumerate(LAYERS) if part in parts), len(LAYERS))


def test_no_module_imports_from_a_higher_layer():
    graph = imports()
    assert "pyro_gsurv.design.context" in graph["pyro_gsurv.terms.base"]
    assert [(module, used) for module in graph for used in graph[module] if layer(used) > layer(module)] == []


def test_no_imports_form_a_cycle():
    graph = imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)
