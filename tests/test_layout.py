"""Imports go one way, in the order that CONTRIBUTING.md lists, and families stay in their files."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pymc_lowrank
from pymc_lowrank import likelihoods

ROOT = Path(pymc_lowrank.__file__).parent
LAYERS = [
    "_", "data", "synthetic", "pooling", "kernels", "graphs", "likelihoods", "models",
    "inference", "results", "diagnostics", "baselines", "runs", "results.fit", "completion",
    "comparison", "sklearn",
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


def family_words():
    """Collect each family's name and class, and the names of the variables that it declares."""
    words = {"link_start", "link_steps", "first_cutpoint", "cutpoint_gaps"}
    for family in likelihoods.BUILT_IN:
        words |= {family.name, family.__module__, *family.parameters, *family.inputs}
    # These are also plain words: a method of any family, what text has, and one of pandas' kinds.
    return words - {"link", "levels", "categorical"}


def mentions(source):
    """Find the families' words among some code's strings and imports."""
    classes = {f"pymc_lowrank.likelihoods.{family.__name__}" for family in likelihoods.BUILT_IN}
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant):
            found.add(node.value)
        elif isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Attribute):
            found.add(f"pymc_lowrank.{ast.unparse(node)}")
    return found & (family_words() | classes)


def test_nothing_outside_the_likelihoods_names_a_family():
    assert mentions('if name == "ordinal" or "nu" in trace: likelihoods.Binary') == {
        "ordinal", "nu", "pymc_lowrank.likelihoods.Binary",
    }  # fmt: skip
    # These are tables of what older files hold, and of default hyperpriors by variable.
    tables = {"results.old_traces": None, "results.storage.migrations": {"nu", "normal"}}
    tables |= {"models.defaults": {"nu"}}
    found = {
        module: mentions(path.read_text(encoding="utf-8")) - (tables.get(module) or set())
        for module, path in FILES.items()
        if not module.startswith("likelihoods") and tables.get(module, True) is not None
    }
    assert {module: words for module, words in found.items() if words} == {}


def test_each_family_has_a_file_of_its_own():
    modules = [family.__module__.rpartition(".")[2] for family in likelihoods.BUILT_IN]
    assert modules == [family.name for family in likelihoods.BUILT_IN]


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in FILES.values())
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert sorted(name for name in set(names) if names.count(name) > 1) == []
