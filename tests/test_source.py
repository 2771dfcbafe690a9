"""What makes the package readable, checked on its source."""

import ast
import graphlib
import inspect
from pathlib import Path

import pytest

import fastgm as gm

PACKAGE = Path(gm.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(path):
    """Also those inside functions and for annotations."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_files_import_each_other_in_a_circle():
    graph = {name: MODULES.keys() & imports_of(path) for name, path in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULES.keys()


@pytest.mark.parametrize("name", [name for name in gm.__all__ if name != "pitfalls"])
def test_every_public_name_has_an_example_and_its_parameters(name):
    public = getattr(gm, name)
    text = inspect.cleandoc(public.__doc__ or "")
    assert "Examples\n--------\n>>> " in text
    if inspect.isfunction(public):
        described = text.partition("Parameters\n----------\n")[2]
        assert [each for each in inspect.signature(public).parameters if each not in described] == []
