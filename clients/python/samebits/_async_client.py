"""The asyncio client. Its public methods are in `_methods.py`."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, Unpack

import grpc

from samebits._address import DEFAULT_ADDRESS
from samebits._credentials import Credentials
from samebits._endpoint import DEFAULT_RECONNECT, DEFAULT_TIMEOUT, Endpoint
from samebits._files import Folder, write_files
from samebits._methods import ClientMethods
from samebits.errors import SamebitsError
from samebits.v1 import service_pb2_grpc


class AsyncClient(ClientMethods):
    """`Client` for asyncio: the same methods, awaited, or read with `async for`.

    It belongs to the event loop of its first call.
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
        self._channel: grpc.aio.Channel | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stub: Any = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connection. Sweeps keep running."""
        self._endpoint.closed = True
        if self._channel is not None:
            await self._channel.close(None)

    async def _call(self, method: str, request: Any) -> Any:
        with self._calling():
            return await getattr(self._stub, method)(
                request, timeout=self._endpoint.timeout, metadata=self._endpoint.access.metadata
            )

    async def _stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        with self._calling():
            stream = getattr(self._stub, method)(request, metadata=self._endpoint.access.metadata)
            try:
                async for response in stream:
                    yield response
            finally:
                stream.cancel()

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def _notify(self, callback: Callable[[Any], object], value: object) -> None:
        if inspect.isawaitable(result := callback(value)):
            await result

    async def _write_files(self, folder: Folder, files: Mapping[str, bytearray]) -> None:
        await asyncio.to_thread(write_files, folder, files)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._endpoint.calling():
            # A channel is bound to the loop that it is made in, and the constructor may have none.
            if self._channel is None:
                self._channel = self._endpoint.channel(grpc.aio)
                self._stub = service_pb2_grpc.SamebitsServiceStub(self._channel)
                self._loop = asyncio.get_running_loop()
            if self._loop is not asyncio.get_running_loop():
                raise SamebitsError("this client belongs to another event loop: make one in each")
            yield
