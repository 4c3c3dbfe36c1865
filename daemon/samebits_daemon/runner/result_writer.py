"""Puts the tensors of one task where its node's agent can fetch them."""

from samebits.errors import LimitError
from samebits_daemon.tensors.blob_store import BlobStore, Bytes, digest_of

# Of one file of tensors. It is copied whole several times, and measured in float64.
MOST_BYTES = 1 << 30


def require_within_limit(size: int) -> None:
    if size > MOST_BYTES:
        raise LimitError(
            f"its inputs or its result take {size / 2**30:.2f} GiB, and the most is"
            f" {MOST_BYTES / 2**30:g} GiB: return less, or split the workload"
        )


class ResultWriter:
    def __init__(self, inputs: BlobStore, outputs: BlobStore) -> None:
        self._inputs, self._outputs = inputs, outputs
        self.kept: dict[str, None] = {}

    def __call__(self, parts: list[Bytes]) -> str:
        require_within_limit(sum(map(len, parts)))
        digest = digest_of(parts)
        if digest not in self._inputs:
            self._outputs.put_as(digest, parts)
        self.kept[digest] = None  # the store may have lost what this node still has
        return digest
