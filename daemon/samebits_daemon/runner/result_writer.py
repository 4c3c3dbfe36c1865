"""Puts the tensors of one task where its node's agent can fetch them."""

from samebits_daemon.tensors.blob_store import LARGE_BYTES, BlobStore, Bytes, digest_of


class ResultWriter:
    def __init__(self, inputs: BlobStore, outputs: BlobStore) -> None:
        self._inputs, self._outputs = inputs, outputs
        self.kept: dict[str, None] = {}

    def __call__(self, parts: list[Bytes]) -> str:
        digest = digest_of(parts)
        # A large storage is shared with other cases, so nothing may have verified it yet.
        is_storage = len(parts) == 1 and len(parts[0]) >= LARGE_BYTES
        if not (self._inputs.is_whole(digest) if is_storage else digest in self._inputs):
            self._outputs.put_as(digest, parts)
        self.kept[digest] = None  # the store may have lost what this node still has
        return digest
