"""What each op reads and writes, where that is not plain from its schema."""

import re
from dataclasses import dataclass
from functools import cache

import torch

from samebits_daemon.torch_core.ops import ALLOCATING, Op, is_view, op_name

# In their in-place form, these never read their first argument.
_OVERWRITING = re.compile(
    r"(_foreach_)?(copy|fill|zero)|uniform|normal|random|exponential|cauchy|geometric|log_normal"
)
# These take only a shape and a dtype from their first argument.
_SHAPED_LIKE = re.compile(r"\w+_like|new_(zeros|ones|full)")
# These copy some elements of their first argument, which may be a whole data set.
_GATHERING = {"index", "index_select", "embedding", "gather", "take"}
# These neither read nor write values.
_NO_VALUES = re.compile(
    r"wait_tensor|_wrap_tensor_autograd|(monitored_)?barrier|record_stream|resize_storage_bytes"
    r"|set|is_\w+|sym_\w+|size|stride|dim|numel|_has_\w+|_nested_tensor_\w*(size|strides|offsets)"
)
# Outputs that a forward op only hands to its backward op, and may leave unwritten. A trace ignores
# their bits. They are attention's generator state, unset without dropout, and library workspaces.
_OPAQUE_BY_NAME = {"philox_seed", "philox_offset", "rng_state", "unused", "debug_attn_mask"}
_WITH_WORKSPACE = {"_cudnn_rnn", "miopen_rnn", "mkldnn_rnn_layer"}
_WITH_WORKSPACE |= {"cudnn_batch_norm", "_batch_norm_with_update"}
_WORKSPACE_PLACE = 3  # among the returns of each
# These update their running statistics, though their schemas do not say so.
_BATCH_NORMS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}
_COLLECTIVES = {"c10d", "_c10d_functional", "_c10d_functional_autograd"}


@dataclass(frozen=True)
class Schema:
    name: str
    passes: bool = False  # it computes nothing: a view, for example
    allocates: bool = False
    may_draw: bool = False
    gathers: bool = False
    is_collective: bool = False
    mutates: bool = False
    may_fill: bool = False  # a custom op, which is often given empty tensors for its results
    updates_statistics: bool = False
    first_read: int = 0  # it reads the values of the positional arguments from this one on
    first_unread: int | None = None
    outs: frozenset[str] = frozenset()  # keyword arguments that it only writes
    opaque: tuple[int, ...] = ()  # places among its returns


@cache
def schema_of(op: Op) -> Schema:
    if not isinstance(op, torch._ops.OpOverload):  # such as `cond` or `flex_attention`
        return Schema(f"{op.namespace}.{op.name()}")
    name, schema = op_name(op), op._schema
    is_torchs = op.namespace in ("aten", "prim", "inductor", *_COLLECTIVES)
    overwrites = op.overloadpacket.__name__.endswith("_") and (
        _OVERWRITING.fullmatch(name) or name == "bernoulli"
    )
    # In inference mode, `to` and `reshape` arrive whole. They may or may not return a view.
    composite = (
        torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")
        if torch._C._dispatch_has_kernel(op.name())
        else False
    )
    may_copy = composite and name in ("to", "contiguous", "reshape", "flatten", "dropout")
    return Schema(
        name=f"{op.namespace}.{op.overloadpacket.__name__}",
        passes=(is_view(op) and name != "lift_fresh" and not may_copy)
        or op.namespace == "profiler"
        or (is_torchs and bool(_NO_VALUES.fullmatch(name))),
        allocates=is_torchs and name in ALLOCATING,
        may_draw=torch.Tag.nondeterministic_seeded in op.tags or not is_torchs,
        gathers=is_torchs and name in _GATHERING,
        is_collective=op.namespace in _COLLECTIVES,
        mutates=schema.is_mutable,
        may_fill=schema.is_mutable and not is_torchs,
        updates_statistics=name in _BATCH_NORMS,
        first_read=int(is_torchs and bool(overwrites or _SHAPED_LIKE.fullmatch(name))),
        # FSDP's op fills a part of its second argument, though its schema does not say so.
        first_unread=1 if name == "all_gather_copy_in" else None,
        outs=frozenset(each.name for each in schema.arguments if each.is_out),
        opaque=(_WORKSPACE_PLACE,)
        if name in _WITH_WORKSPACE
        else tuple(at for at, each in enumerate(schema.returns) if each.name in _OPAQUE_BY_NAME),
    )
