"""One test for each workload of a test file."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_samebits.options import options_of
from pytest_samebits.sharing import outcomes_of
from samebits import FindingWarning, SamebitsError
from samebits._workload import Declaration, declared

Node = pytest.Item | pytest.Collector


def with_workloads(module: pytest.Module, collected: Sequence[Node]) -> list[Node]:
    """Add a test for each workload that the file declares or imports by name."""
    named = {id(value) for value in vars(module.obj).values()}
    file = getattr(module.obj, "__file__", None)
    ours = {each.name: each for each in declared if id(each.function) in named}
    # Skip an imported function, such as torch's, that another file only happened to declare.
    ours = {name: each for name, each in ours.items() if _is_own(each)}
    ours |= {each.name: each for each in declared if each.file == file}
    # A workload named test_... would also be called by pytest, with its inputs taken for fixtures.
    functions = {id(each.function) for each in ours.values()}
    others = [
        node
        for node in collected
        if not (isinstance(node, pytest.Function) and id(node.obj) in functions)
    ]
    items = (WorkloadItem.from_parent(module, name=n, declaration=d) for n, d in ours.items())
    return [*others, *items]


def _is_own(declaration: Declaration) -> bool:
    """Whether the function is defined in the file that declared it as a workload."""
    function = declaration.function
    if (names := getattr(function, "__globals__", None)) is not None:
        return bool(names.get("__file__") == declaration.file)
    return hasattr(function, "state_dict")  # an nn.Module


class WorkloadItem(pytest.Item):
    def __init__(self, *, declaration: Declaration, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._declaration = declaration
        self.add_marker("samebits")
        for mark in getattr(declaration.function, "pytestmark", ()):
            self.add_marker(getattr(pytest.mark, mark.name).with_args(*mark.args, **mark.kwargs))

    def reportinfo(self) -> tuple[Path, int, str]:
        here = Path(self._declaration.file) == self.path
        return self.path, self._declaration.line - 1 if here else 0, f"workload {self.name}"

    def runtest(self) -> None:
        options = options_of(self)
        together = sorted({self.name, *(i.name for i in self.session.items if self._shares(i))})
        verdict, text, warning = outcomes_of(self.config, self.path, together, options)[self.name]
        if warning:
            path, line, _ = self.reportinfo()
            warnings.warn_explicit(warning, FindingWarning, str(path), line + 1)
        if verdict == "failed":
            pytest.fail(text, pytrace=False)
        if verdict == "declined":
            raise pytest.skip.Exception(text, _use_item_location=True)

    def _shares(self, other: pytest.Item) -> bool:
        if not isinstance(other, WorkloadItem) or other.path != self.path or _is_skipped(other):
            return False
        try:
            return options_of(other) == options_of(self)
        except SamebitsError:  # it will fail for that by itself
            return False

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, SamebitsError | FindingWarning):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)


def _is_skipped(item: pytest.Item) -> bool:
    """Such a workload may crash or hang, so it stays out of the others' sweep."""
    conditions = (
        condition
        for mark in item.iter_markers("skipif")
        for condition in mark.args or [mark.kwargs.get("condition", True)]
    )
    unrun = any(not mark.kwargs.get("run", True) for mark in item.iter_markers("xfail"))
    return unrun or bool(item.get_closest_marker("skip")) or any(conditions)
