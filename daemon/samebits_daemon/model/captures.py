"""The format of a capture, which docs/guides/capture.md describes.

A capture may come from anyone. So everything in it is checked as it is read, before it gets near a
file name, a tensor or a terminal.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from samebits.records import FlagValue

FORMAT = 1
KIND = "samebits capture"
MANIFEST = "capture.json"
INDEX = "ops.json"
TENSORS = "tensors"

Text = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z", max_length=4096)]
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**62)]
_NAME = "[A-Za-z_][A-Za-z0-9_]*"
OpName = Annotated[str, Meta(pattern=rf"\A{_NAME}\.{_NAME}\.{_NAME}\Z", max_length=512)]
ModuleName = Annotated[str, Meta(pattern=rf"\A({_NAME}(\.{_NAME})*)?\Z", max_length=512)]
Word = Annotated[str, Meta(pattern=rf"\A{_NAME}\Z", max_length=64)]
SparseLayout = Literal["sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"]


class Manifest(Struct, kw_only=True):
    kind: str
    format: int
    command: tuple[str, ...]
    step: int
    rank: int | None  # None: the job was not distributed
    torch: str
    index: Digest  # of the bytes of `INDEX`


class Storage(Struct, omit_defaults=True):
    dtype: Word
    bytes: Count
    file: Digest | None = None  # None: zeros, since the op does not read it


class Dense(Struct, tag="dense", omit_defaults=True):
    storage: Count
    shape: tuple[Count, ...]
    strides: tuple[Count, ...]
    offset: Count = 0
    conjugate: bool = False


class Sparse(Struct, tag="sparse", omit_defaults=True):
    layout: SparseLayout
    shape: tuple[Count, ...]
    parts: tuple[Count, ...]  # earlier tensors: its indices, and last its values
    coalesced: bool = False


class CapturedOp(Struct, kw_only=True, omit_defaults=True):
    name: Text
    op: OpName  # such as aten.add_.Tensor
    library: ModuleName = ""  # the module that registers a custom op
    source: Text = ""
    calls: Count = 1  # how often the step ran it
    flags: Count = 0  # an index into `Index.flags`
    dtype: Word
    device: Word = "cpu"  # the type of device that the job ran it on
    draws: bool = False  # whether it drew random numbers
    args: tuple[Any, ...] = ()
    kwargs: dict[Word, Any] = {}
    on_host: tuple[Count | Word, ...] = ()  # the arguments that were not on the op's device
    tensors: tuple[Dense | Sparse, ...] = ()
    storages: tuple[Storage, ...] = ()

    @property
    def files(self) -> dict[str, int]:
        """Their sizes, by digest."""
        return {each.file: each.bytes for each in self.storages if each.file}


class LeftOut(Struct, kw_only=True, omit_defaults=True):
    name: Text
    reason: Text
    bytes: Count = 0


class Index(Struct, kw_only=True):
    flags: Annotated[tuple[dict[Text, FlagValue], ...], Meta(min_length=1, max_length=256)]
    ops: Annotated[tuple[CapturedOp, ...], Meta(min_length=1)]
    left_out: tuple[LeftOut, ...] = ()

    @property
    def files(self) -> dict[str, int]:
        return {file: size for op in self.ops for file, size in op.files.items()}


def parse_index(text: bytes) -> Index:
    """Raises ValueError, with the place that is wrong."""
    try:
        return msgspec.json.decode(text, type=Index)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
