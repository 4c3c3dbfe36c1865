"""Reproducers copy code out of `torch_core`, and must run with torch alone."""

import ast
import pkgutil
import sys

from samebits_daemon import torch_core
from samebits_daemon.runner.repro.source import Source, bindings
from samebits_daemon.torch_core.autograd import autograd_grad
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.captured import Captured
from samebits_daemon.torch_core.checks.derivatives import Gradcheck
from samebits_daemon.torch_core.filling import Filling
from samebits_daemon.torch_core.state import attach_gradients, with_changes
from samebits_daemon.torch_core.widening import Widened

NEVER_COPIED = {f"{torch_core.__name__}.{name}" for name in ("failures", "packing", "values")}
NAMES_AND_NUMBERS = {"samebits_daemon.model.outputs", "samebits_daemon.model.dtypes"}


def imported_by(module):
    for node in bindings(module).values():
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield getattr(node, "module", None) or node.names[0].name


def test_it_imports_only_torch_and_the_standard_library():
    found = pkgutil.walk_packages(torch_core.__path__, f"{torch_core.__name__}.")
    core = {each.name for each in found} - NEVER_COPIED
    for module in core:
        for name in set(imported_by(module)) - core - NAMES_AND_NUMBERS:
            assert name.partition(".")[0] in {"torch", *sys.stdlib_module_names}, (module, name)


def test_all_the_long_helpers_fit_in_one_file_with_no_name_used_twice():
    source = Source()
    modes = (Canonical, Filling, Widened)
    for each in (*modes, Captured, Gradcheck, attach_gradients, autograd_grad, with_changes):
        source.take(each.__module__, each.__name__)
    imports = [*source.import_lines(standard=True), *source.import_lines(standard=False)]
    assert all(line.split()[1].startswith("torch") for line in source.import_lines(standard=False))
    exec("\n".join([*imports, source.body()]), {"__name__": __name__})
