"""Imports go one way, in the order that CONTRIBUTING.md lists."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pymc_lowrank

ROOT = Path(pymc_lowrank.__file__).parent
LAYERS = [
    "_", "data", "synthetic", "kernels", "likelihoods", "models", "inference", "results",
    "diagnostics", "baselines", "runs", "results.fit", "completion", "comparison", "sklearn",
]  # fmt: skip
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def imports(module):
    """List the modules that one imports, inside functions and for type checking too."""
    nodes = ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8")))
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pymc_lowrank"):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}".removeprefix("pymc_lowrank.")
                yield whole if whole in FILES else whole.rpartition(".")[0]


def layer(module):
    return LAYERS.index(max((name for name in LAYERS if module.startswith(name)), key=len))


def test_no_module_imports_from_a_later_layer():
    pairs = [(module, other) for module in FILES for other in imports(module)]
    assert ("completion", "results.fit") in pairs
    assert [(module, other) for module, other in pairs if layer(other) > layer(module)] == []


def test_no_imports_form_a_cycle():
    order = TopologicalSorter({module: imports(module) for module in FILES}).static_order()
    assert set(order) == set(FILES)
