"""In the order in which they run. `frail` cards go wrong on the ops named in `sim_backend`."""

import warnings

import torch

import samebits

CAPTURED = torch.nn.Linear(8, 8)


def plain():
    return (torch.randn(8, 8),)


def differentiable():
    return (torch.randn(8, 8, requires_grad=True),)


def quiet_atan(x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return x.atan()


def made_inside(x):
    return CAPTURED(x) @ torch.ones(8, 4) + x.sin().sum()


for name, inputs, function in (
    ("a_layer", differentiable, made_inside),
    ("b_sigmoid", differentiable, torch.sigmoid),
    ("c_poison", plain, torch.erf),
    ("d_after_poison", plain, torch.neg),
    ("e_late_poison", plain, torch.erfc),
    ("f_memory", plain, torch.expm1),
    ("g_after_memory", plain, torch.abs),
    ("h_fallback", plain, torch.atan),
    ("i_fallback_silenced", plain, quiet_atan),
    ("j_fallback_in_backward", differentiable, torch.tanh),
    ("k_fallback_past_python", differentiable, torch.nn.functional.softplus),
    ("l_after_fallback", plain, torch.exp),
):
    samebits.workload(inputs=inputs, name=name)(function)
