"""The functions that scripts are made of. They are copied into a script, and never run from here.

Their readers know torch and have never seen samebits. A script may define annotated names itself.
"""
# ruff: noqa: F821

import dataclasses
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from samebits_daemon.torch_core.default_device import default_device  # noqa: F401
from samebits_daemon.torch_core.outputs import text_digest

Named = dict[str, torch.Tensor]
Flat = tuple[torch.Tensor, ...]

DEVICE: torch.device = torch.device("cpu")
gradients_of: Callable[..., Flat] = torch.autograd.grad
ENVIRONMENT: dict[str, str]
LIMITS: dict[str, tuple[float, float]]
load: Callable[[str], Named]
run: Callable[[Named], Named]

HERE = Path(__file__).resolve().parent
UPSTREAM = "the upstream gradient of "


def seed() -> None:
    random.seed(0)
    torch.manual_seed(0)
    if sys.modules.get("numpy"):
        sys.modules["numpy"].random.seed(0)


def declared_in(path: Path, modules: list[str], exported: list[str]) -> dict[str, Any]:
    """Run a workload file with a stand-in for samebits, and return its workloads by name."""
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
    seed()
    loader.exec_module(module)
    return declared


def named(value: Any, name: str = "output") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in what the workload returned."""
    if isinstance(value, torch.Tensor) and not value.is_nested:
        yield name, value.dequantize() if value.is_quantized else value.to_dense()
    elif isinstance(value, (torch.Tensor, tuple, list)):
        for index, item in enumerate(value.unbind() if isinstance(value, torch.Tensor) else value):
            yield from named(item, f"{name}[{index}]")
    elif isinstance(value, Mapping):
        for key in sorted(value, key=repr):
            yield from named(value[key], f"{name}[{key!r}]")
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from named(getattr(value, field.name), f"{name}.{field.name}")
    elif isinstance(value, (str, bytes)):
        yield f"the text of {name}", text_digest(value)
    elif value is not None and not isinstance(value, torch.dtype):
        wide = {float: torch.float64, complex: torch.complex128}.get(type(value))
        yield name, torch.tensor(value, dtype=wide)


def leaves_of(t: Named) -> Named:
    return {name: x for name, x in t.items() if x.requires_grad}


def gradients(outputs: Named, leaves: Named, upstream: Named, **options: Any) -> Named:
    found = gradients_of(
        [outputs[name] for name in upstream],
        list(leaves.values()),
        [weights.to(outputs[name].device) for name, weights in upstream.items()],
        materialize_grads=True,
        **options,
    )
    return {f"gradient of {name}": found[i] for i, name in enumerate(leaves)}


def backward(function: Callable[[Named], Named], t: Named, upstream: Named) -> Named:
    leaves = leaves_of(t)
    return gradients(function(t), leaves, upstream)


def with_gradients(function: Callable[[Named], Named], t: Named, upstream: Named) -> Named:
    leaves, outputs = leaves_of(t), function(t)
    upstream = {name: upstream[name] for name in upstream if name in leaves_of(outputs)}
    return outputs | gradients(outputs, leaves, upstream) if upstream else outputs


def with_upstream() -> Named:
    upstream = {UPSTREAM + name: x.requires_grad_() for name, x in load("upstream.pt").items()}
    return load("inputs.pt") | upstream


def first_gradients(t: Named) -> Named:
    """The backward pass, as a function of the inputs and the upstream gradients."""
    inputs = {name: x for name, x in t.items() if not name.startswith(UPSTREAM)}
    upstream = {name.removeprefix(UPSTREAM): x for name, x in t.items() if name not in inputs}
    leaves = leaves_of(inputs)
    found = gradients(run(inputs), leaves, upstream, create_graph=True)
    return {n: x if x.requires_grad else x.detach().requires_grad_() for n, x in found.items()}


def each_changed(t: Named, change: Callable[[torch.Tensor], torch.Tensor]) -> Named:
    return {name: change(x.detach()).requires_grad_(x.requires_grad) for name, x in t.items()}


def to_float64(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.complex128) if x.is_complex() else x.double() if x.is_floating_point() else x


def row_of(t: Named, dims: dict[str, int], row: int) -> Named:
    cut = {name: t[name].detach().narrow(dim, row, 1).clone() for name, dim in dims.items()}
    return t | {name: x.requires_grad_(t[name].requires_grad) for name, x in cut.items()}


def filled_with_row(t: Named, dims: dict[str, int], row: int) -> Named:
    rows = row_of(t, dims, row)
    full = {name: t[name].detach().clone().copy_(rows[name].detach()) for name in dims}
    return t | {name: x.requires_grad_(t[name].requires_grad) for name, x in full.items()}


def flattened() -> tuple[Callable[..., Flat], Flat, Flat]:
    """The workload as a function of the inputs that require gradients, those, and cotangents."""
    t, upstream = load("inputs.pt"), load("upstream.pt")
    leaves = leaves_of(t)

    def function(*primals: torch.Tensor) -> Flat:
        constants = {name: x.clone() for name, x in t.items() if name not in leaves}
        outputs = run(constants | {name: primals[i] for i, name in enumerate(leaves)})
        return tuple(outputs[name] for name in upstream)

    return function, tuple(x.detach().clone() for x in leaves.values()), tuple(upstream.values())


def by_autograd(function: Callable[..., Flat], primals: Flat) -> Callable[..., Flat]:
    """From cotangents to gradients, on one graph."""
    leaves = [x.detach().clone().requires_grad_() for x in primals]
    outputs = function(*leaves)
    return lambda *v: torch.autograd.grad(
        outputs, leaves, v, retain_graph=True, materialize_grads=True
    )


def by_dual_numbers(function: Callable[..., Flat], primals: Flat, tangents: Flat) -> Flat:
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        outputs = function(*map(forward_ad.make_dual, primals, tangents))
        parts = [forward_ad.unpack_dual(output) for output in outputs]
        return tuple(torch.zeros_like(p) if t is None else t for p, t in parts)


def snapshot(results: Named) -> Named:
    """Copies on the CPU, with a complex number as two real ones."""
    copies = {}
    for name, x in results.items():
        copy = torch.empty(x.shape, dtype=x.dtype, device="cpu").copy_(x.detach().to_dense().cpu())
        copies[name] = torch.view_as_real(copy) if x.is_complex() else copy
    return copies


def distance(a: torch.Tensor | None, b: torch.Tensor) -> float:
    """The largest difference. For integers, how many differ."""
    if a is None or a.shape != b.shape:
        return math.inf
    if not a.is_floating_point() or not a.numel():
        return int((a != b).sum())
    a, b, rounded = a.double(), b.double(), b.to(a.dtype).double()
    agree = (a.isnan() & b.isnan()) | (a.isinf() & (a == rounded))
    return float((a - b).abs().masked_fill(agree, 0).nan_to_num(math.inf, math.inf).max())


def differs(result: Named, other: Named, names: Iterable[str]) -> bool:
    """Whether any bit differs, but for those within a NaN."""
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


def beyond_rounding(result: Named, other: Named) -> bool:
    beyond = False
    for name, (unit, limit) in LIMITS.items():
        gap = distance(result.get(name), other[name])
        print(f"{name} differs by {gap:.3g}: {gap / unit:.4g} error units, of {limit:.4g} allowed")
        beyond |= gap / unit > limit
    return beyond


def weighted_errors(result: Named, other: Named, name: str) -> torch.Tensor:
    """weights.pt has 1 / unit for each element, where a unit is what rounding can do to it."""
    weights: torch.Tensor = torch.load(HERE / "weights.pt", weights_only=True)[name]
    errors = (result[name].double() - other[name].double()).flatten()
    return errors.masked_fill(weights == 0, 0).nan_to_num(math.inf) * weights


def exceeds(what: str, units: torch.Tensor, limit: float) -> bool:
    print(f"{what} is {units:.4g} error units, of {limit:.4g} allowed")
    return bool(units > limit)


def holds_nan(result: Named, names: Iterable[str]) -> bool:
    counts = {name: int(result[name].isnan().sum()) for name in names if name in result}
    for name, count in counts.items():
        print(f"{name} has {count} NaNs in {result[name].numel()} elements")
    return any(counts.values())


def attempts(most: int) -> Iterator[int]:
    """Counts up to `most`, but stops at ten once half a minute has passed."""
    deadline = time.monotonic() + 30
    return (n for n in range(1, most + 1) if n <= 10 or time.monotonic() < deadline)


def changes(result: Callable[[], Named], most: int) -> bool:
    first = result()
    for count in attempts(most):
        if differs(result(), first, first):
            print(f"between run 1 and run {count + 1}, on the same inputs")
            return True
    print(f"{count + 1} runs gave the same bits")
    return False


def in_another_process() -> Named:
    """Runs this script again, with REPRO_RESULT naming the file for its result."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "result.pt"))
        command = [sys.executable, str(HERE / Path(__file__).name)]
        subprocess.run(command, env=ENVIRONMENT | {"REPRO_RESULT": path}, check=True)
        result: Named = torch.load(path, weights_only=True)
        return result


def hand_over(result: Named) -> bool:
    torch.save(result, os.environ["REPRO_RESULT"])
    return False


def not_reentrant(
    function: Callable[[Named], Named], t: Named, upstream: Named, nondet_tol: float
) -> bool:
    leaves, outputs = leaves_of(t), function(t)
    # Positive and of length 1, as torch's gradcheck sends them: nondet_tol goes with their size.
    sizes = {name: gradient.real.abs() for name, gradient in upstream.items()}
    upstream = {n: (s / (float(s.float().norm()) or 1)).to(upstream[n]) for n, s in sizes.items()}
    first = snapshot(gradients(outputs, leaves, upstream, retain_graph=True))
    for count in attempts(100):
        again = snapshot(gradients(outputs, leaves, upstream, retain_graph=True))
        if (gap := max(distance(again[name], first[name]) for name in first)) > nondet_tol:
            print(f"backward passes 1 and {count + 1} of one graph differ by {gap:.3g}")
            return True
    print(f"{count + 1} backward passes of one graph agreed within {nondet_tol}")
    return False


def wrong_gradient(
    function: Callable[[Named], Named], inputs: Callable[[], Named], upstream: Named, name: str
) -> bool:
    """Compares a gradient with central differences in float64, along random directions.

    torch's fast gradcheck widens its tolerance with the input's size, and passes large inputs.
    """
    torch.set_default_dtype(torch.float64)
    point = to_float64(inputs()[name].detach().cpu()).resolve_conj()
    weights = snapshot(upstream)

    def at(shift: torch.Tensor | float) -> tuple[Named, Named]:
        moved = {name: (point + shift).to(DEVICE).requires_grad_()}
        return function(each_changed(inputs(), to_float64) | moved), moved

    def agrees(direction: torch.Tensor, step: float) -> bool:
        ahead, behind = (snapshot(at(sign * step * direction)[0]) for sign in (1, -1))
        slopes = torch.cat([((ahead[n] - behind[n]) * w).flatten() for n, w in weights.items()])
        slopes = slopes.nan_to_num(0, 0, 0) / (2 * step)
        terms = gradient * snapshot({name: direction})[name]
        print(f"step {step}: gradient {terms.sum():.6g}, finite differences {slopes.sum():.6g}")
        allowed = 1e-4 * max(terms.nan_to_num(0, 0, 0).norm().item(), slopes.norm().item())
        return bool((terms.sum() - slopes.sum()).abs() <= allowed)

    (gradient,) = snapshot(gradients(*at(0.0), upstream)).values()
    size = point.abs().nan_to_num(0, 0, 0)
    size = size.clamp_min(0.01 * float(size.mean()) or 1.0)
    square = point.dim() >= 2 and point.shape[-1] == point.shape[-2]
    for number in range(3):
        generator = torch.Generator().manual_seed(number)
        direction = size * torch.randn(point.shape, dtype=point.dtype, generator=generator)
        if square and torch.allclose(point, point.mH, atol=1e-5 * float(size.max())):
            direction = (direction + direction.mH) / 2  # some ops read only one triangle
        if not any(agrees(direction, step) for step in (1e-6, 1e-7, 1e-8, 1e-5, 1e-4)):
            return True
    return False
