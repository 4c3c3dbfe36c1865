"""Notices when the job seeds or draws from the generators of Python and numpy."""

import ctypes
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from samebits_daemon.model.recordings import ENTROPY, GENERATOR


class Generators:
    def __init__(self) -> None:
        self._readers: dict[str, Callable[[], int]] = {
            "random": lambda: hash(random.getstate()[1][-3:])
        }
        self._states = {name: read() for name, read in self._readers.items()}
        self._unseeded: dict[str, None] = {}  # the lines that made a generator with no seed

    def watch_numpy(self, module: Any) -> None:
        # `get_state` is too slow for every op. The state ends in two words and a position, and
        # every draw or seed changes those.
        self._twister = module.mtrand._rand._bit_generator  # kept, so that the address stays valid
        address = self._twister.ctypes.state_address + 4 * 622

        def state() -> int:
            return zlib.crc32(ctypes.string_at(address, 12))

        def randbits(bits: int) -> int:
            frame: FrameType | None = sys._getframe(1)
            while frame and frame.f_globals.get("__name__", "").startswith("numpy."):
                frame = frame.f_back
            if frame and "-packages/" not in frame.f_code.co_filename:
                self._unseeded[f"{frame.f_code.co_filename}:{frame.f_lineno}"] = None
            return int(entropy(bits))

        self._readers["numpy.random"], self._states["numpy.random"] = state, state()
        entropy, module.bit_generator.randbits = module.bit_generator.randbits, randbits

    def changes(self) -> Iterator[tuple[str, str, object]]:
        """An event's kind, name and value, for each change since the last call."""
        for name, read in self._readers.items():
            if (state := read()) != self._states[name]:
                self._states[name] = state
                yield GENERATOR, name, state & 0xFFFFFFFF
        while self._unseeded:
            yield ENTROPY, self._unseeded.popitem()[0], ""
