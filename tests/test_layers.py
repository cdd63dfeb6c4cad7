"""Imports inside the package run one way, and only the parts know the parts' types."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pyro_gsurv
from pyro_gsurv.parts import ModelPart

ROOT = Path(pyro_gsurv.__file__).parent
PATHS = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
LAYERS = [  # as in docs/architecture.md, from the bottom
    {"display", "style", "resources", "parts"},
    {"data", "kernels"},
    {"io", "checks", "evaluation", "statistics"},
    {"datasets", "design"},
    {"history"},
    {"terms"},
    {"process"},
    {"models"},
    {"inference"},
    {"results"},
    {"storage", "conforming"},
    {"result"},
    {"fitting"},
    {"report", "backtesting"},
    {"api"},
    {""},  # the package's own names
    {"cli"},
]


def nodes(path):
    return ast.walk(ast.parse(path.read_text("utf-8")))


def imports():
    """For each module, the package's modules that it imports: inside functions and for type checking too."""
    modules, graph = {name.removesuffix(".__init__") for name in PATHS}, {}
    for name, path in PATHS.items():
        found = graph[name.removesuffix(".__init__")] = set()
        for node in nodes(path):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names} & modules
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                full = (f"{base}.{alias.name}" for alias in node.names)
                found |= {module if module in modules else base for module in full} & modules
    return graph


def package(module):
    return [*module.split("."), ""][1]


def layer(module):
    return next(i for i, packages in enumerate(LAYERS) if package(module) in packages)


def test_a_package_imports_only_from_lower_layers():
    graph = imports()
    assert "pyro_gsurv.design.context" in graph["pyro_gsurv.terms.base"]
    across = [(module, used) for module in graph for used in graph[module] if package(module) != package(used)]
    assert [(module, used) for module, used in across if layer(used) >= layer(module)] == []


def test_no_imports_form_a_cycle():
    graph = imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_only_the_parts_test_the_type_of_a_part():
    def family(kind):
        return {kind.__name__}.union(*map(family, kind.__subclasses__()))

    def names_tested(path):
        calls = (node for node in nodes(path) if isinstance(node, ast.Call))
        tests = (call for call in calls if ast.unparse(call.func) in ("isinstance", "issubclass"))
        return {node.id for call in tests for node in ast.walk(call.args[1]) if isinstance(node, ast.Name)}

    testers = {package(name) for name, path in PATHS.items() if names_tested(path) & family(ModelPart)}
    assert testers == {"parts", "statistics", "terms"}
