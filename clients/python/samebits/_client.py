"""The blocking client.

Its public methods are the coroutines of `_methods.py`. Here every step that waits blocks the
thread, so those coroutines never suspend, and can be run without an event loop.
"""

import inspect
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator, Mapping
from functools import update_wrapper
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, get_args

import grpc

from samebits._address import DEFAULT_ADDRESS
from samebits._credentials import Credentials
from samebits._endpoint import DEFAULT_RECONNECT, DEFAULT_TIMEOUT, Endpoint
from samebits._files import Folder, write_files
from samebits._methods import ClientMethods
from samebits.v1 import service_pb2_grpc

P = ParamSpec("P")
T = TypeVar("T")


class _BlockingMethods(ClientMethods):
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.channel = endpoint.channel(grpc)
        self._stub = service_pb2_grpc.SamebitsServiceStub(self.channel)

    async def _call(self, method: str, request: Any) -> Any:
        with self._endpoint.calling():
            return getattr(self._stub, method)(
                request, timeout=self._endpoint.timeout, metadata=self._endpoint.access.metadata
            )

    async def _stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        with self._endpoint.calling():
            stream = getattr(self._stub, method)(request, metadata=self._endpoint.access.metadata)
            try:
                for response in stream:
                    yield response
            finally:
                stream.cancel()

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def _notify(self, callback: Callable[[Any], object], value: object) -> None:
        callback(value)

    async def _write_files(self, folder: Folder, files: Mapping[str, bytearray]) -> None:
        write_files(folder, files)


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    # An event loop in this thread, as in a notebook, would otherwise adopt our async generators
    # and close them when it ends.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, None)
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        sys.set_asyncgen_hooks(*hooks)
    raise AssertionError("a method of the blocking client awaited something of asyncio")


def _iterate(items: AsyncIterator[T]) -> Iterator[T]:
    async def next_item() -> T | None:
        return await anext(items, None)

    try:
        while (item := _run(next_item())) is not None:
            yield item
    finally:
        if isinstance(items, AsyncGenerator):
            _run(items.aclose())


def _blocking(
    method: Callable[Concatenate[ClientMethods, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    """Turn a coroutine method into a method of `Client` that returns its result."""

    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run(method(self._methods, *args, **kwargs))

    _describe(call, method, method.__annotations__["return"])
    return call


def _iterating(
    method: Callable[Concatenate[ClientMethods, P], AsyncIterator[T]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    """Turn a method that is read with `async for` into one that is read with `for`."""

    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return _iterate(method(self._methods, *args, **kwargs))

    item = get_args(method.__annotations__["return"])[0]
    _describe(call, method, Iterator[item])  # type: ignore[valid-type]
    return call


def _describe(call: Any, method: Callable[..., object], returns: object) -> None:
    """Give `call` the name, docstring and signature that `help` should show."""
    update_wrapper(call, method, assigned=("__name__", "__doc__"))
    call.__qualname__ = f"Client.{method.__name__}"
    call.__annotations__ = method.__annotations__ | {"return": returns}
    call.__signature__ = inspect.signature(method).replace(return_annotation=returns)


class Client:
    """A connection to a daemon. Threads may share it.

    A `sweep_id` is a whole id, a unique prefix of one, or "latest". A bare string where a sequence
    is expected means one item, and enums may be given as text. Methods raise only `SamebitsError`
    and its subclasses.

    Args:
        address: The daemon's HOST:PORT. Nothing is contacted before the first call.
        timeout: Seconds for each call or page, or None for no limit. Waiting for a sweep has none.
        reconnect_seconds: How long starting or watching a sweep keeps trying when the daemon goes
            away. If the daemon was never reached, the call fails at once.
        credentials: `token` or `token_file`, `tls`, `tls_ca`, `tls_certificate` and `tls_key`.
            Each defaults to an environment variable, such as SAMEBITS_TOKEN.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        reconnect_seconds: float = DEFAULT_RECONNECT,
        **credentials: Unpack[Credentials],
    ) -> None:
        self._endpoint = Endpoint(address, timeout, credentials, reconnect_seconds)
        self._methods = _BlockingMethods(self._endpoint)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. Sweeps keep running."""
        self._endpoint.closed = True
        self._methods.channel.close()

    sweep = _blocking(ClientMethods.sweep)
    start_sweep = _blocking(ClientMethods.start_sweep)
    watch_sweep = _iterating(ClientMethods.watch_sweep)
    cancel_sweep = _blocking(ClientMethods.cancel_sweep)
    get_sweep = _blocking(ClientMethods.get_sweep)
    get_report = _blocking(ClientMethods.get_report)
    list_sweeps = _iterating(ClientMethods.list_sweeps)
    list_devices = _blocking(ClientMethods.list_devices)
    get_inventory = _blocking(ClientMethods.get_inventory)
    list_findings = _iterating(ClientMethods.list_findings)
    list_observations = _iterating(ClientMethods.list_observations)
    diff_sweeps = _blocking(ClientMethods.diff_sweeps)
    list_schedules = _blocking(ClientMethods.list_schedules)
    trigger_schedule = _blocking(ClientMethods.trigger_schedule)
    list_baselines = _blocking(ClientMethods.list_baselines)
    pin_baseline = _blocking(ClientMethods.pin_baseline)
    unpin_baseline = _blocking(ClientMethods.unpin_baseline)
    list_waivers = _blocking(ClientMethods.list_waivers)
    add_waiver = _blocking(ClientMethods.add_waiver)
    remove_waiver = _blocking(ClientMethods.remove_waiver)
    list_suspects = _blocking(ClientMethods.list_suspects)
    explain_finding = _blocking(ClientMethods.explain_finding)
    write_reproducer = _blocking(ClientMethods.write_reproducer)
    measure_tolerances = _blocking(ClientMethods.measure_tolerances)
