"""A store keeps a built-in suite's cases and references for as long as its version is the same."""

import ast
from pathlib import Path

import pytest

from samebits_daemon import suites
from samebits_daemon.sweep.planning.sources import BUILT_IN
from samebits_daemon.tensors.blob_store import digest_of

MODULES = {
    "quick": ("quick", "builtin"),
    "stress": ("stress", "blocks", "builtin"),
    "card": ("card/__init__", "card/operands", "card/sizes", "builtin"),
    "torch_faults": ("torch_faults", "builtin"),
    "opinfo": ("opinfo",),
}
# Each suite's version, and the words of its code when that version was last found to fit.
REVIEWED = {
    "quick": ("4a54836d", "2f0844701707"),
    "stress": ("2", "f7dde15e8fb3"),
    "card": ("1", "72522be11c9e"),
    "torch_faults": ("1", "7809493b517f"),
    "opinfo": ("2", "28ae58e270a8"),
}


def words(module):
    """Its names and values, without imports, docstrings, comments or layout."""
    tree = ast.parse((Path(suites.__file__).parent / f"{module}.py").read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Pass()
    code = [node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    for node in (each for statement in code for each in ast.walk(statement)):
        if isinstance(node, ast.Name | ast.Attribute | ast.Constant | ast.operator):
            fields = (getattr(node, name, "") for name in ("id", "attr", "value"))
            yield repr([type(node).__name__, *(x for x in fields if not isinstance(x, ast.AST))])


def fingerprint(suite):
    return digest_of(word.encode() for module in MODULES[suite] for word in words(module))[:12]


@pytest.mark.parametrize("suite", BUILT_IN)
def test_an_edited_suite_has_had_its_version_reviewed(suite):
    assert (BUILT_IN[suite][:8], fingerprint(suite)) == REVIEWED[suite], (
        "If its inputs or its ops changed, give it a new version. Then update REVIEWED."
    )
