"""Says which ops a capture may hold.

The recorder leaves the others out. A runner refuses them, since a folder may have been edited.
"""

import re
from functools import cache

import torch

from samebits_daemon.torch_core.ops import Op, op_name
from samebits_daemon.tracer.schemas import schema_of

# Besides `aten`, these are torch's own. Some of their ops use files, the network or Python objects.
_TORCHS = re.compile(
    r"_?c10d(_functional(_autograd)?)?|_?quantized(_decomposed)?|quantization|prim|higher_order"
    r"|(debug|rng|inductor_)?prims|inductor|_inductor_test|_dtensor|_test|_native|debug_mode_ops"
    r"|mkl|mkldnn(_prepacked)?|onednn|prepacked|symm_mem|static_runtime|profiler|sparse|export"
    r"|fsdp|streams|cuda"
)
# The arguments of aten ops whose text only chooses a formula. Any other could name a file.
_CHOICES = {"UPLO", "activation", "algorithm", "approximate", "driver", "equation", "indexing"}
_CHOICES |= {"interpolation", "mode", "norm", "ord", "p", "pad_mode", "padding", "padding_side"}
_CHOICES |= {"reduce", "rounding_mode", "side"}
_PLAIN_TYPES = {"Optional", "List", "Tensor", "int", "float", "complex", "bool", "number", "str"}
_PLAIN_TYPES |= {"Device", "Generator"}  # a dtype or a layout is an `int` here
_ABOUT_FILES = re.compile(r"(?i)file|path|folder|(\b|_)(dir|ur[li]|save|load|read|write)(\b|_)")
_WORD = re.compile(r"[A-Za-z0-9_]*")

NO_TENSOR_OP = "is not a tensor op"


def is_custom(namespace: str) -> bool:
    return namespace != "aten" and not _TORCHS.fullmatch(namespace)


@cache
def computes(op: Op) -> bool:
    """Whether it makes or changes the values of a tensor. Views and `item`, for example, do not."""
    schema = schema_of(op)
    if not isinstance(op, torch._ops.OpOverload):
        return True
    gives = any("Tensor" in str(each.type) for each in op._schema.returns) or schema.mutates
    return gives and not (schema.passes or schema.allocates or op_name(op) == "lift_fresh")


@cache
def refusal(op: Op) -> str:
    """Why the op cannot be in a capture, or an empty string."""
    if not isinstance(op, torch._ops.OpOverload):
        return "runs Python code"
    if schema_of(op).is_collective:
        return "is a collective"
    if op.namespace != "aten" and not is_custom(op.namespace):
        return "is internal to torch"
    # TorchScript's own ops, such as `aten.save`, are not in the dispatcher.
    if not (computes(op) and torch._C._dispatch_has_kernel(op.name())):
        return NO_TENSOR_OP
    types = {each.name: set(re.findall(r"\w+", str(each.type))) for each in op._schema.arguments}
    for name, words in types.items():
        if not words <= _PLAIN_TYPES:
            return f"takes an object as `{name}`"
    texts = [name for name, words in types.items() if "str" in words]
    if op.namespace == "aten":
        return "may use a file" if set(texts) - _CHOICES else ""
    if texts and any(map(_ABOUT_FILES.search, [op_name(op), *texts])):
        return "may use a file"
    return "" if any("Tensor" in words for words in types.values()) else NO_TENSOR_OP


def takes_text(op: Op, text: str) -> bool:
    """A custom op is given only plain words, and never a path or an address."""
    return op.namespace == "aten" or bool(_WORD.fullmatch(text))
