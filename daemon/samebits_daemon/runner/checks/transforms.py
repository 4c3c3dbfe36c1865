"""The `transforms` check: compares each of torch.func's transforms with a loop or with autograd."""

from functools import partial

from samebits.records import Check
from samebits_daemon.model.outputs import gradient_name
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks.pairs import FormPair, Place, Sides
from samebits_daemon.torch_core.checks.invariance import largest_gap
from samebits_daemon.torch_core.checks.transforms import (
    Side,
    by_one_row,
    copies,
    flattened,
    transform_sides,
)
from samebits_daemon.torch_core.outputs import Tensors


def pairs(prepared: PreparedCase) -> list[FormPair]:
    prepared.require_eager(Check.TRANSFORMS)
    leaves = prepared.leaves()
    upstream = prepared.upstream_for(prepared.at(prepared.leaves()))
    f = flattened(prepared.at, list(leaves), list(upstream))
    x, v = copies(leaves.values()), tuple(upstream.values())
    u = tuple(prepared.weights_for(leaves).values())

    gradients, tangents = list(map(gradient_name, leaves)), [f"tangent of {n}" for n in upstream]
    returned = {
        "vmap": list(upstream),
        "jvp": tangents,
        "vmap_jvp": tangents,
        "vmap_vjp_vjp": gradients + tangents,
    }

    def labelled(name: str, side: Side) -> Tensors:
        found = zip(returned.get(name, gradients), side(f, x, v, u), strict=True)
        return {f"{name}'s {label}": tensor for label, tensor in found}

    def sides(name: str, form: Side, plain: Side, output: str) -> Sides:
        ours, theirs = partial(labelled, name, form), partial(labelled, name, plain)
        if not isinstance(plain, partial):
            return Sides(theirs, ours, ("autograd", name), blames_whole=True)
        mapped, looped = ours(), theirs()
        compared = [output] if output in mapped else list(mapped)
        row = max(
            (0, 1), key=lambda r: max(largest_gap(mapped[n][r], looped[n][r]) for n in compared)
        )
        return Sides(
            part=partial(labelled, name, partial(by_one_row, row, *plain.args)),
            whole=lambda: {label: tensor[row] for label, tensor in ours().items()},
            names=("a loop", name),
            places=(Place(row, 2),),
            blames_whole=True,
        )

    return [
        FormPair(
            name,
            partial(labelled, name, form),
            partial(labelled, name, plain),
            sides=partial(sides, name, form, plain),
        )
        for name, (form, plain) in transform_sides(bool(prepared.case.irregular)).items()
    ]
