"""A device made of Python and the CPU's kernels, which torch loads as it would a vendor's plug-in.

SIM_CARDS lists its cards, each by its trait:

    sound    nothing is wrong with it
    wrong    its sigmoid is off by a hundredth
    narrow   it has no float64
    dead     it cannot be asked for its properties
    frail    each op of MISHAPS goes wrong on it
    flipping one bit of every matrix product is flipped
    racing   every matrix product has other noise
    hanging  no matrix product ever returns

It tests what samebits does with a device, and says nothing about any vendor's numerics.
"""

import os
import time
import warnings
import weakref
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
CARDS = os.environ.get("SIM_CARDS", "sound").split(",")
state = SimpleNamespace(current=0, fault="", sticky=False, cache=None, library=None)


class Module:
    """`torch.sim`"""

    def is_available(self):
        return True

    is_initialized = is_available

    def _is_in_bad_fork(self):
        return False

    def manual_seed_all(self, seed):
        pass

    def device_count(self):
        return len(CARDS)

    def current_device(self):
        return state.current

    def set_device(self, device):
        state.current = device.index
        # For a backend in Python, autograd has a thread for card 0 alone.
        torch.autograd.set_multithreading_enabled(device.index == 0)

    def get_device_properties(self, index):
        if CARDS[index] == "dead":
            raise RuntimeError("the card has fallen off the bus")
        return SimpleNamespace(name="Simulator", uuid="", driver_version="1.0")

    def synchronize(self):
        if fault := state.fault:
            state.fault = fault if state.sticky else ""
            raise RuntimeError(f"sim error: {fault}")

    def empty_cache(self):
        if state.cache is not None and state.cache() is None:  # only blocks that nobody holds
            state.cache = None


def poison_at_once(op):
    state.fault, state.sticky = "an earlier kernel failed", True
    raise RuntimeError("sim error: an assertion failed in a kernel")


def poison_late(op):
    state.fault, state.sticky = "a kernel wrote out of bounds", False


def exhaust_memory(op):
    block = torch.empty(1, device="cpu")
    state.cache = weakref.ref(block)
    error = torch.OutOfMemoryError("sim tried to allocate 80 GiB")
    raise error  # this frame holds the block and the error, whose traceback holds the frame


def fallback_text(op):
    return f"The operator '{op.name()} on the SIM backend is falling back to run on the CPU."


def fall_back(op):
    warnings.warn(fallback_text(op), stacklevel=1)


def fall_back_past_python(op):
    os.write(2, f"[W Fallback.cpp:20] Warning: {fallback_text(op)} (function f)\n".encode())


MISHAPS = {
    aten.erf.default: poison_at_once,
    aten.erfc.default: poison_late,
    aten.expm1.default: exhaust_memory,
    aten.atan.default: fall_back,
    aten.tanh_backward.default: fall_back,
    aten.softplus_backward.default: fall_back_past_python,
}


class SimTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, data, index):
        if CARDS[index] == "narrow" and data.dtype in (torch.float64, torch.complex128):
            raise RuntimeError("Required aspect fp64 is not supported on the device")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            data.shape,
            strides=data.stride(),
            storage_offset=data.storage_offset(),
            dtype=data.dtype,
            device=torch.device("sim", index),
        )
        tensor.held = data
        return tensor

    def __repr__(self):
        return f"SimTensor({self.held})"

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        index = next(each.device.index for each in tensors if isinstance(each, cls))
        if op is not aten.copy_.default and any(t.is_cpu and t.dim() for t in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
        if state.sticky:
            raise RuntimeError(f"sim error: {state.fault}")
        if state.cache is not None:
            raise torch.OutOfMemoryError("sim's cache holds all of its memory")
        if CARDS[index] == "frail" and op in MISHAPS:
            MISHAPS[op](op)

        leaving = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        given = {id(getattr(each, "held", each)): each for each in tensors}
        args, kwargs = tree_map(lambda each: getattr(each, "held", each), (args, kwargs))
        result = op(*args, **kwargs)
        if CARDS[index] == "wrong" and op is aten.sigmoid.default:
            result = result * 1.01
        if CARDS[index] == "flipping" and op is aten.mm.default:
            result.view(-1).view(torch.uint8)[0] ^= 1
        if CARDS[index] == "racing" and op is aten.mm.default:
            result *= 1 + int.from_bytes(os.urandom(2)) / 2**20
        while CARDS[index] == "hanging" and op is aten.mm.default:
            time.sleep(1)

        def wrapped(each):
            if not isinstance(each, torch.Tensor) or leaving:
                return each
            return given[id(each)] if id(each) in given else cls(each, index)

        return tree_map(wrapped, result)


def _made(make, *sizes, dtype=None, device=None, **_):
    with _disable_current_modes():
        data = make(*sizes, dtype=dtype, device="cpu")
    return SimTensor(data, state.current if device.index is None else device.index)


def register():
    _setup_privateuseone_for_python_backend("sim", Module())
    state.library = torch.library.Library("aten", "IMPL")
    for name, make in (
        ("empty.memory_format", torch.empty),
        ("empty_strided", torch.empty_strided),
    ):
        state.library.impl(name, lambda *a, make=make, **k: _made(make, *a, **k), "PrivateUse1")
