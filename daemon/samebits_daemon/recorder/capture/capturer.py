"""The dispatch mode of `samebits capture`. It saves the first call of each distinct op."""

import multiprocessing
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from samebits_daemon.model.capture_drafts import DRAFT_SUFFIX, LEFT_OUT, OP, PROCESS, TOO_LARGE
from samebits_daemon.model.recordings import FAILED_SUFFIX, Request
from samebits_daemon.model.traces import Site
from samebits_daemon.recorder.capture.arguments import Arguments, NotDataError
from samebits_daemon.recorder.capture.draft import Draft
from samebits_daemon.recorder.capture.flags import current_flags
from samebits_daemon.recorder.capture.tensor_lists import shortened
from samebits_daemon.recorder.capture.user_lines import UserLines
from samebits_daemon.recorder.job_mode import JobMode
from samebits_daemon.torch_core.ops import Args, Kwargs, Op, outputs_of, tensors_in
from samebits_daemon.tracer.op_libraries import library_of
from samebits_daemon.tracer.replayable import computes, is_custom, refusal
from samebits_daemon.tracer.schemas import schema_of
from samebits_daemon.tracer.sites import Sites
from samebits_daemon.tracer.tracer import generator_checksum

T = TypeVar("T")
_ALIASES = torch._C._is_alias_of  # type: ignore[attr-defined]
_MOST_OPS = 10_000
_LIST_SHARE = 8  # one foreach op may take an eighth of the size limit
_GENERATED = "has generated kernels, which are code. Set TORCHDYNAMO_DISABLE=1 to capture their ops"


@dataclass
class _Begun:
    """An op whose inputs have been saved. It joins the capture once it has run."""

    signature: tuple[str, ...]
    entry: dict[str, Any]
    generator: int


class Capturer(JobMode):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self.request = request
        self.restart()

    def restart(self) -> None:
        super().restart()
        self._path = Path(self.request.folder, f"{os.getpid()}{DRAFT_SUFFIX}")
        self._draft = Draft(self._path, self.request.capture_bytes)
        self._sites, self._lines = Sites(), UserLines()
        self._numbers: dict[tuple[str, ...], int] = {}  # by signature
        self._places: list[dict[str, Any]] = []  # where each number's op was called
        self._calls: Counter[int] = Counter()
        self._rank: int | None = None

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        begun = self.guarded(self._begin, op, args, kwargs)
        try:
            result = op(*args, **kwargs)
        except BaseException:
            if begun:
                self.guarded(self._forget, begun)
            raise
        if begun:
            self.guarded(self._end, begun, op, args, kwargs, result)
        return result

    def _begin(self, op: Op, args: Args, kwargs: Kwargs) -> _Begun | None:
        if not self._is_wanted():
            return None
        site = self._sites.here()
        source = self._lines.of(site)
        is_first = self.step == self.request.first_step  # which also builds the model
        if not computes(op) or (is_first and site.phase == "initialisation" and not site.module):
            return None
        name = schema_of(op).name
        place = {"called": name, "module": site.module, "phase": _phase(site)}
        try:
            if why := refusal(op):
                raise NotDataError(why)
            arguments = Arguments(op, args, kwargs)
        except NotDataError as error:
            self._leave_out(place, str(error))
            return None
        flags = current_flags(name)
        signature = (str(op), arguments.signature(), repr(flags))
        if signature not in self._numbers and len(self._numbers) >= _MOST_OPS:
            self._leave_out(place, f"came after the first {_MOST_OPS:,} distinct ops")
            return None
        if (number := self._count(signature, place)) is None:
            return None
        fewer = shortened(name, args, self.request.capture_bytes // _LIST_SHARE)
        if (entry := self._save(number, op, Arguments(op, fewer, kwargs))) is None:
            return None
        if fewer is not args:
            entry["shortened"] = [len(fewer[0]), len(args[0])]
        generator = generator_checksum(args, kwargs) if schema_of(op).may_draw else 0
        return _Begun(signature, entry | {"source": source, "flags": flags}, generator)

    def _save(self, number: int, op: Op, arguments: Arguments) -> dict[str, Any] | None:
        saved = self._draft.save(number, arguments.spans)
        for other, size in (saved.evicted if saved else {number: arguments.size}).items():
            self._draft.write(LEFT_OUT, self._places[other] | {"reason": TOO_LARGE, "bytes": size})
        if saved is None:
            return None
        custom = is_custom(op.namespace)
        return self._places[number] | {
            "op": str(op),
            "library": library_of(op.namespace, op.overloadpacket.__name__) if custom else "",
            "args": arguments.args,
            "kwargs": arguments.kwargs,
            "on_host": arguments.on_host,
            "tensors": arguments.tensors,
            "storages": [
                {"dtype": _name(span.tensor.dtype), "bytes": span.size, "file": file}
                for span, file in zip(arguments.spans, saved.files, strict=True)
            ],
        }

    def _end(self, begun: _Begun, op: Op, args: Args, kwargs: Kwargs, result: Any) -> None:
        outputs, entry = outputs_of(op, args, kwargs, result), begun.entry
        # In inference mode `reshape` and `to` arrive whole, and often only return a view.
        is_a_view = op.is_view and all(_ALIASES(args[0], each) for each in outputs)
        if is_a_view or not any(each.is_nested or each.numel() for each in outputs):
            self._forget(begun)
            return
        if any(each.is_nested or each.is_meta or each.is_mkldnn for each in outputs):
            self._draft.remove(entry["number"])
            why = "returns a nested, meta or oneDNN tensor"
            self._draft.write(LEFT_OUT, self._places[entry["number"]] | {"reason": why})
            return
        tensors = (*outputs, *tensors_in(args))
        entry["device"] = next((each.device.type for each in tensors if not each.is_cpu), "cpu")
        takes_dtype = any(each.name == "dtype" and each.kwarg_only for each in op._schema.arguments)
        if takes_dtype and next(tensors_in(args), None) is None:  # the job's default may be its own
            entry["kwargs"]["dtype"] = {"torch": _name(outputs[0].dtype)}
        entry["returns"] = _name(outputs[0].dtype)
        entry["draws"] = bool(begun.generator) and begun.generator != generator_checksum(
            args, kwargs
        )
        entry["threads"] = torch.get_num_threads()
        self._draft.write(OP, entry)

    def _forget(self, begun: _Begun) -> None:
        """The call computed nothing. A later one with the same signature still may."""
        self._draft.remove(self._numbers.pop(begun.signature))

    def _count(self, signature: tuple[str, ...], place: dict[str, Any]) -> int | None:
        """Count a call. If it is the first with this signature, returns its new number."""
        is_new = signature not in self._numbers
        number = self._numbers.setdefault(signature, len(self._places))
        self._calls[number] += 1
        if is_new:
            self._places.append(place | {"number": number})
        return number if is_new else None

    def _leave_out(self, place: dict[str, Any], reason: str) -> None:
        if (number := self._count((place["called"], reason), place)) is not None:
            self._draft.write(LEFT_OUT, self._places[number] | {"reason": reason})

    def as_one_op(
        self, name: str, given: Sequence[Any], call: Callable[[], T], written: Callable[[T], Any]
    ) -> T:
        """A compiled region calls its matmuls and attention as ops, and those are captured."""
        self.guarded(self._unseen, name, _GENERATED)
        return call()

    def note_model_in_thread(self, name: str) -> None:
        if self.in_window and not self._is_followed_thread():
            self.guarded(self._unseen, name, "runs in another thread, whose ops are not seen")

    def _unseen(self, name: str, reason: str) -> None:
        if self._is_wanted():
            self._leave_out({"called": name, "module": "", "phase": ""}, reason)

    def _is_wanted(self) -> bool:
        """Ranks mostly run the same ops, so only one is captured."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._rank = torch.distributed.get_rank()
        elif os.environ.get("RANK", "").isdecimal():
            self._rank = int(os.environ["RANK"])
        if self._rank is None:
            return True
        if self.request.capture_rank is not None:
            return self._rank == self.request.capture_rank
        if os.getppid() == self.request.launcher:  # as under `srun`, with a launcher for each rank
            return True
        spawned = self._rank if multiprocessing.parent_process() else 0
        return os.environ.get("LOCAL_RANK", str(spawned)) == "0"

    def failure_path(self) -> Path:
        return self._path.with_suffix(FAILED_SUFFIX)

    def end_step(self, parameters: list[Tensor]) -> None:
        if self.in_window:
            self._write_process(self.step + 1)

    def finish(self) -> None:
        if self._places or self.step > self.request.first_step:
            self._write_process(self.step)

    def _write_process(self, next_step: int) -> None:
        facts = {"wanted": self._is_wanted(), "rank": self._rank, "torch": str(torch.__version__)}
        self._draft.write(PROCESS, facts | {"next_step": next_step, "calls": self._calls})

    def wait_to_be_ended(self) -> None:
        """Another rank must not have the job ended while the captured one is still writing."""
        rank, distributed = self.request.capture_rank, torch.distributed
        started = distributed.is_available() and distributed.is_initialized()
        if self._is_wanted() or (started and (rank or 0) >= distributed.get_world_size()):
            super().wait_to_be_ended()


def _phase(site: Site) -> str:
    return "optimiser" if site.phase == "optimiser" else "backward" * site.backward


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
