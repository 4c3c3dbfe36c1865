"""Connects the recorder to torch: to its optimisers, data loaders and compiler, and to exits."""

import atexit
import ctypes
import multiprocessing
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.data import _utils, dataloader

from samebits_daemon.model.recordings import BATCH_NUMBER, Request
from samebits_daemon.model.traces import BATCH, COMPILED
from samebits_daemon.recorder import mode_sensitive_ops
from samebits_daemon.recorder.capture.capturer import Capturer
from samebits_daemon.recorder.generators import Generators
from samebits_daemon.recorder.job_mode import JobMode
from samebits_daemon.recorder.mode_stack import set_active
from samebits_daemon.recorder.recorder import Recorder

_STEP_WRAPPER = Optimizer.profile_hook_step(lambda: None).__code__
_CALLS_A_MODULE = torch.nn.Module._call_impl.__code__
_MOST_WATCHED_CALLS = 1_000_000  # of a thread. Watching them costs it about half a second.


def install(request: Request, generators: Generators, after_import: Callable[..., None]) -> None:
    exec(f"{request.once}\n{request.always}", {"torch": torch})
    recorder = Capturer(request) if request.capture_bytes else Recorder(request, generators)
    _never_compile(JobMode.__torch_dispatch__, JobMode.after_step, _after_step)
    register_optimizer_step_post_hook(partial(_after_step, recorder))
    _ignore_data_workers(recorder)
    if isinstance(recorder, Recorder):
        _watch_batches(recorder)
        mode_sensitive_ops.keep_their_bits(recorder)
    _watch_exits_and_forks(recorder)
    _watch_threads(recorder)
    after_import("torch._inductor.output_code", partial(_watch_compiled_regions, recorder))
    set_active(recorder, recorder.in_window)


def _never_compile(*functions: Any) -> None:
    """As `torch.compiler.disable` does, but without importing the compiler."""
    skip = eval_frame._FrameAction.SKIP
    for function in functions:
        eval_frame.set_code_exec_strategy(
            function.__code__, eval_frame._FrameExecStrategy(skip, skip)
        )
        function._torchdynamo_disable = True


def _after_step(recorder: JobMode, optimizer: Optimizer, *_: object) -> None:
    depth = 0
    frame: FrameType | None = sys._getframe()
    while frame:
        depth += frame.f_code is _STEP_WRAPPER
        frame = frame.f_back
    if recorder.is_on and depth <= 1:  # an optimiser that wraps another takes one step
        recorder.after_step([each for group in optimizer.param_groups for each in group["params"]])


def _ignore_data_workers(recorder: JobMode) -> None:
    work = _utils.worker._worker_loop

    @wraps(work)
    def worker_loop(*args: Any, **kwargs: Any) -> None:
        recorder.discard()
        work(*args, **kwargs)

    _utils.worker._worker_loop = worker_loop


def _watch_batches(recorder: Recorder) -> None:
    """A data loader's batches are recorded when they arrive from its workers."""
    fetch = dataloader._BaseDataLoaderIter.__next__

    @wraps(fetch)
    def next_batch(iterator: Any) -> Any:
        first_op = recorder.rows.op_count
        batch = fetch(iterator)
        if recorder.in_window:
            recorder.outside_mode(record, batch, iterator._num_yielded - 1, first_op)
        return batch

    def record(batch: Any, number: int, first_op: int) -> None:
        if tensors := list(_tensors_of_batch(batch)):
            with recorder.running():
                begun = recorder.begin(BATCH, tensors)
                recorder.rows.add_event(BATCH_NUMBER, str(first_op), number)
                recorder.end(begun, recorder.outputs(tensors))

    _never_compile(next_batch)
    dataloader._BaseDataLoaderIter.__next__ = next_batch  # type: ignore[assignment]


def _tensors_of_batch(batch: Any) -> Iterator[Tensor]:
    if isinstance(batch, Tensor):
        yield batch
    elif isinstance(batch, Mapping):  # by name, since a dict's order may follow that of a set
        for name in sorted(batch, key=str):
            yield from _tensors_of_batch(batch[name])
    elif isinstance(batch, tuple | list):
        for item in batch:
            yield from _tensors_of_batch(item)


def _watch_compiled_regions(recorder: JobMode, module: Any) -> None:
    call = module.CompiledFxGraph.__call__

    @wraps(call)
    def call_region(graph: Any, inputs: Any) -> Any:
        if not recorder.sees_real_work():
            return call(graph, inputs)
        # The call empties `inputs`, to free them early. Only these are kept alive.
        mutated = [inputs[at] for at in graph.mutated_input_idxs]
        return recorder.as_one_op(
            COMPILED, inputs, partial(call, graph, inputs), lambda result: [result, mutated]
        )

    _never_compile(call_region)
    module.CompiledFxGraph.__call__ = call_region


def _watch_threads(recorder: JobMode) -> None:
    """Notices a model in another thread, so that its unseen ops are not called identical."""
    calls = Counter[int]()

    def profile(frame: FrameType, event: str, _: object) -> None:
        thread = threading.get_ident()
        calls[thread] += 1
        if event == "call" and frame.f_code is _CALLS_A_MODULE:
            module = frame.f_locals["self"]
            if next(module.parameters(), None) is not None:  # and so not a transform of data
                recorder.note_model_in_thread(type(module).__name__)
                sys.setprofile(None)
        elif calls[thread] > _MOST_WATCHED_CALLS:
            sys.setprofile(None)

    _never_compile(profile)
    threading.setprofile(profile)


def _watch_exits_and_forks(recorder: JobMode) -> None:
    leave, send = os._exit, Connection.send_bytes

    def exit_at_once(status: int) -> None:  # as the children of `multiprocessing` do
        try:
            recorder.stop()
        finally:
            leave(status)

    def send_bytes(*args: Any, **kwargs: Any) -> None:
        if multiprocessing.parent_process():  # which may terminate it as soon as it has its answer
            recorder.guarded(recorder.flush)
        send(*args, **kwargs)

    def in_child() -> None:
        recorder.restart()
        set_active(recorder, recorder.in_window)

    os._exit = exit_at_once  # type: ignore[assignment]
    Connection.send_bytes = send_bytes  # type: ignore[method-assign]
    atexit.register(recorder.stop)
    os.register_at_fork(after_in_child=in_child)
    # A forked child hangs if it uses OpenMP's threads after its parent did. The digests use them
    # where the job itself may not, so they are ended before each fork. They restart when needed.
    end_threads = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)
    if end_threads:
        os.register_at_fork(before=partial(end_threads, 1))
