"""The backward pass, as `gradcheck` repeats it and as `gradgradcheck` differentiates it."""

from samebits_daemon.torch_core.autograd import as_gradients, differentiable_once, gradients
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.outputs import Function, Tensors, dense, on_host

UPSTREAM = "the upstream gradient of "


def backward_again(outputs: Tensors, leaves: Tensors, upstream: Tensors) -> Tensors:
    """A backward pass that keeps the graph. It gets copies, since it may change its arguments."""
    return gradients(
        outputs, leaves, {n: x.clone() for n, x in upstream.items()}, retain_graph=True
    )


def as_torch_sends(upstream: Tensors) -> Tensors:
    """Makes each upstream gradient positive and of length 1, as torch's fast gradcheck does.

    The error from a race grows with the upstream gradient. With this scaling, `nondet_tol` means
    the same here as it does in torch.
    """
    made = {}
    for name, tensor in upstream.items():
        positive = on_host(tensor).real.double().abs()
        # CPUs sum in different orders. Rounding to float32 gives them all the same length.
        length = float(positive.norm().float())
        made[name] = (positive / length if length else positive + 1).to(tensor)
    return made


def with_upstream(leaves: Tensors, upstream: Tensors) -> Tensors:
    """The arguments of the function that `backward_of` returns."""
    return leaves | {UPSTREAM + name: x.requires_grad_() for name, x in upstream.items()}


def backward_of(function: Function) -> Function:
    """The backward pass, as a differentiable function of the inputs and upstream gradients."""

    def first_gradients(given: Tensors) -> Tensors:
        inputs = {n: x for n, x in given.items() if not n.startswith(UPSTREAM)}
        upstream = {n.removeprefix(UPSTREAM): x for n, x in given.items() if n not in inputs}
        found = gradients(function(inputs), inputs, upstream, create_graph=True)
        if differentiable_once(found.values()):
            raise UnsupportedError("a backward pass in it is marked once_differentiable")
        # A gradient with no graph claims to be constant, and differences must test that too.
        found = {name: dense(gradient) for name, gradient in found.items()}
        return as_gradients(
            {n: x if x.requires_grad else x.detach().requires_grad_() for n, x in found.items()}
        )

    return first_gradients
