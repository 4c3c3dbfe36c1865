"""Runs a check with the module that its row in `model.checks.CHECKS` names."""

from collections.abc import Callable, Iterable
from importlib import import_module

from samebits.records import Check
from samebits_daemon.messages import Observe
from samebits_daemon.model.checks import CHECKS, PAIRED
from samebits_daemon.model.evidence import Runs
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks.pairs import FormPair, observe_pairs
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.torch_core.errors import UnsupportedError

_MODULES = {check: import_module(f".{row.module}", __package__) for check, row in CHECKS.items()}


def observe(
    prepared: PreparedCase, task: Observe, keep: SaveTensors, form: str = ""
) -> Runs | Callable[[], Runs]:
    """A check may return a function, which finishes its work without using the device.

    If `form` is given, a check of pairs runs only that pair.
    """
    if task.check in PAIRED:
        pairs = (each for each in pairs_of(prepared, task.check) if form in ("", each.name))
        return observe_pairs(pairs, prepared, task, keep)
    runs: Runs | Callable[[], Runs] = _MODULES[task.check].observe(prepared, task, keep)
    return runs


def pairs_of(prepared: PreparedCase, check: Check) -> Iterable[FormPair]:
    pairs: Iterable[FormPair] = _MODULES[check].pairs(prepared)
    return pairs


def pair_named(prepared: PreparedCase, check: Check, form: str) -> FormPair:
    for pair in pairs_of(prepared, check):
        if pair.name == form:
            return pair
    raise UnsupportedError(f"it has no form {form}")
