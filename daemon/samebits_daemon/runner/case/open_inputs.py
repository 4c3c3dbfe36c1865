"""Keeps the last case's inputs open for the runner's next task."""

from collections.abc import Callable
from typing import TypeVar

import torch

from samebits.records import Check
from samebits_daemon.model.cases import Case, too_large
from samebits_daemon.runner.case.inputs import FrozenInputs
from samebits_daemon.runner.case.own_weights import map_from_store
from samebits_daemon.runner.devices.health import device_memory
from samebits_daemon.suites.workload import Workload
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.torch_core.errors import UnsupportedError

Answer = TypeVar("Answer")


class OpenInputs:
    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._file = ""
        self._inputs: FrozenInputs | None = None
        self._is_used = False  # by the present task
        self._resized: set[str] = set()  # the files of the inputs that cannot be mapped

    def of(
        self, case: Case, check: Check, workload: Workload, device: torch.device
    ) -> FrozenInputs:
        room = device_memory(device) if case.large else 0
        if room and (why := too_large(case.size, check, room, "the device has")):
            raise UnsupportedError(why)
        if self._inputs is None or self._file != case.inputs_file:
            self.close()  # first, since two large cases may not fit together
            self._file = file = case.inputs_file
            blob, may_map = self._store.view(file), file not in self._resized
            self._inputs = FrozenInputs(blob, self._store, may_map=may_map)
            if self._inputs.mapped:
                map_from_store(workload.captured.tensors.values(), self._inputs.mapped)
        self._inputs.classes = workload.classes  # two suites may have the same inputs
        self._is_used = True
        return self._inputs

    def close(self) -> None:
        self._inputs = None

    def verified(self, task: Callable[[], Answer]) -> Answer:
        """Runs a task. If its mapped inputs were damaged meanwhile, raises DamagedTensorError."""
        self._is_used = False
        try:
            return task()
        except RuntimeError as error:
            if not (self._uses_mapped() and "not resizable" in str(error)):
                raise
            self._resized.add(self._file)  # only a copy can be resized
            self.close()
            return task()
        finally:
            if (inputs := self._inputs) and self._uses_mapped():
                self.close()
                inputs.verify()
                self._inputs = inputs

    def _uses_mapped(self) -> bool:
        return self._is_used and self._inputs is not None and bool(self._inputs.mapped)
