"""The parts of a script that load its data, compare results, and print what they found.

They are copied into a script, and never run from here. What a check computes is in `torch_core`,
and is copied from there. Write for a reader who knows torch and has never seen samebits.
"""
# ruff: noqa: F821

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial  # noqa: F401
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from samebits_daemon.model.outputs import gradient_name
from samebits_daemon.torch_core.autograd import as_gradients, gradients
from samebits_daemon.torch_core.checks.backward import (
    as_torch_sends,
    backward_again,
    backward_of,  # noqa: F401
    with_upstream,  # noqa: F401
)
from samebits_daemon.torch_core.checks.derivatives import GradientMismatch
from samebits_daemon.torch_core.checks.layouts import one_row
from samebits_daemon.torch_core.checks.transforms import Flat, FlatFunction, copies, flattened
from samebits_daemon.torch_core.default_device import default_device  # noqa: F401
from samebits_daemon.torch_core.outputs import Function, Tensors, dense, named_tensors  # noqa: F401
from samebits_daemon.torch_core.seeding import seed_everything
from samebits_daemon.torch_core.widening import float64_default, widen  # noqa: F401

# A script may define these names for itself. The imports marked F401 are for its own code too.
DEVICE: torch.device = torch.device("cpu")
ENVIRONMENT: dict[str, str]
LIMITS: dict[str, tuple[float, float]]
load: Callable[[str], Tensors]
run: Function

HERE = Path(__file__).resolve().parent


def declared_in(path: Path, modules: list[str], exported: list[str]) -> dict[str, Any]:
    """Run a workload file with a mock in place of samebits, and return its workloads by name."""
    declared = {}

    def workload(*, name: str | None = None, same_as: Any = None, **_: Any) -> Any:
        def declare(function: Any) -> Any:
            own_name = getattr(function, "__name__", type(function).__name__)
            declared[name or own_name] = function, same_as
            return function

        return declare

    sys.modules.update(dict.fromkeys(modules, mock.MagicMock(workload=workload, __all__=exported)))
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True
    loader = SourceFileLoader("workload_file", str(path))
    module = module_from_spec(ModuleSpec(loader.name, loader))
    module.__file__, sys.modules[loader.name] = str(path), module
    seed_everything()
    loader.exec_module(module)
    return declared


def leaves_of(t: Tensors) -> Tensors:
    return {name: x for name, x in t.items() if x.requires_grad}


def upstream_for(outputs: Tensors, stored: Tensors) -> Tensors:
    wanted = {name: x for name, x in outputs.items() if x.requires_grad and name in stored}
    return {name: stored[name].to(x.device, x.dtype) for name, x in wanted.items()}


def backward(function: Function, t: Tensors, stored: Tensors) -> Tensors:
    leaves, outputs = leaves_of(t), function(t)
    upstream = {name: x.to(outputs[name].device) for name, x in stored.items()}
    return {gradient_name(name): x for name, x in gradients(outputs, leaves, upstream).items()}


def with_gradients(function: Function, t: Tensors, stored: Tensors) -> Tensors:
    leaves, outputs = leaves_of(t), function(t)
    upstream = upstream_for(outputs, stored)
    return outputs | as_gradients(gradients(outputs, leaves, upstream)) if upstream else outputs


def each_changed(t: Tensors, change: Callable[[torch.Tensor], torch.Tensor]) -> Tensors:
    return {name: change(x.detach()).requires_grad_(x.requires_grad) for name, x in t.items()}


def float64_constants(t: Tensors) -> Tensors:
    return {name: widen(x) for name, x in t.items() if not x.requires_grad}


def row_of(t: Tensors, dims: dict[str, int], row: int, repeated: bool = False) -> Tensors:
    cut = {name: one_row(t[name].detach(), dim, row, repeated) for name, dim in dims.items()}
    return t | {name: x.requires_grad_(t[name].requires_grad) for name, x in cut.items()}


def flat_problem(
    t: Tensors, upstream: Tensors, tangents: Tensors
) -> tuple[FlatFunction, Flat, Flat, Flat]:
    leaves = leaves_of(t)

    def function(given: Tensors) -> Tensors:
        return run({name: x.clone() for name, x in t.items() if name not in leaves} | given)

    f = flattened(function, list(leaves), list(upstream))
    return f, copies(leaves.values()), tuple(upstream.values()), tuple(tangents.values())


def snapshot(results: Tensors) -> Tensors:
    """Copies on the CPU, with a complex number as two real ones."""
    found = {name: dense(x.detach()).cpu() for name, x in results.items()}
    made = {n: torch.empty(x.shape, dtype=x.dtype, device="cpu").copy_(x) for n, x in found.items()}
    return {name: torch.view_as_real(x) if x.is_complex() else x for name, x in made.items()}


def distance(a: torch.Tensor | None, b: torch.Tensor) -> float:
    """The largest difference. For integers, how many differ."""
    if a is None or a.shape != b.shape:
        return math.inf
    if not a.is_floating_point() or not a.numel():
        return int((a != b).sum())
    a, b, rounded = a.double(), b.double(), b.to(a.dtype).double()
    agree = (a.isnan() & b.isnan()) | (a.isinf() & (a == rounded))
    return float((a - b).abs().masked_fill(agree, 0).nan_to_num(math.inf, math.inf).max())


def differs(result: Tensors, other: Tensors, names: Iterable[str]) -> bool:
    """Whether any bit differs, not counting the bits inside a NaN."""
    for name in names:
        gap = distance(a := result.get(name), b := other[name])
        if a is None or gap:
            print(f"{name} differs by {gap:.3g}" + " elements" * (not b.is_floating_point()))
            return True
        flipped = (a.double() == 0) & (a.double().signbit() != b.double().signbit())
        if a.dtype != b.dtype or flipped.any():
            print(f"{name} differs in its dtype, or in the sign of a zero")
            return True
    return False


def beyond_rounding(result: Tensors, other: Tensors) -> bool:
    beyond = False
    for name, (unit, limit) in LIMITS.items():
        gap = distance(result.get(name), other[name])
        print(f"{name} differs by {gap:.3g}: {gap / unit:.4g} error units, of {limit:.4g} allowed")
        beyond |= gap / unit > limit
    return beyond


def weighted_errors(result: Tensors, other: Tensors, name: str) -> torch.Tensor:
    """weights.pt has 1 / unit for each element, where a unit is what rounding can do to it."""
    weights: torch.Tensor = torch.load(HERE / "weights.pt", weights_only=True)[name]
    errors = (result[name].double() - other[name].double()).flatten()
    return errors.masked_fill(weights == 0, 0).nan_to_num(math.inf) * weights


def exceeds(what: str, units: torch.Tensor, limit: float) -> bool:
    print(f"{what} is {units:.4g} error units, of {limit:.4g} allowed")
    return bool(units > limit)


def holds_nan(result: Tensors, names: Iterable[str]) -> bool:
    counts = {name: int(result[name].isnan().sum()) for name in names if name in result}
    for name, count in counts.items():
        print(f"{name} has {count} NaNs in {result[name].numel()} elements")
    return any(counts.values())


def attempts(most: int) -> Iterator[int]:
    """Counts up to `most`, but stops at ten once half a minute has passed."""
    deadline = time.monotonic() + 30
    return (n for n in range(1, most + 1) if n <= 10 or time.monotonic() < deadline)


def changes(result: Callable[[], Tensors], most: int) -> bool:
    first = result()
    for count in attempts(most):
        if differs(result(), first, first):
            print(f"between run 1 and run {count + 1}, on the same inputs")
            return True
    print(f"{count + 1} runs gave the same bits")
    return False


def in_another_process() -> Tensors:
    """Runs this script again, with REPRO_RESULT naming the file for its result."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "result.pt"))
        command = [sys.executable, str(HERE / Path(__file__).name)]
        subprocess.run(command, env=ENVIRONMENT | {"REPRO_RESULT": path}, check=True)
        result: Tensors = torch.load(path, weights_only=True)
        return result


def hand_over(result: Tensors) -> bool:
    torch.save(result, os.environ["REPRO_RESULT"])
    return False


def not_reentrant(outputs: Tensors, leaves: Tensors, stored: Tensors, nondet_tol: float) -> bool:
    upstream = as_torch_sends(upstream_for(outputs, stored))
    first = snapshot(backward_again(outputs, leaves, upstream))
    for count in attempts(100):
        again = snapshot(backward_again(outputs, leaves, upstream))
        if (gap := max(distance(again[name], first[name]) for name in first)) > nondet_tol:
            print(f"backward passes 1 and {count + 1} of one graph differ by {gap:.3g}")
            return True
    print(f"{count + 1} backward passes of one graph agreed within {nondet_tol}")
    return False


def is_wrong_gradient(found: GradientMismatch | None) -> bool:
    if found is None:
        print("the gradient agrees with finite differences")
        return False
    print(f"along a random direction in {found.input}, the gradient gives {found.analytical:.6g}")
    print(f"finite differences give {found.numerical:.6g}, with {found.allowed:.2g} allowed")
    return True
