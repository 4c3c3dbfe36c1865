"""The agent's end of a runner's connection.

It has the framing of multiprocessing's Connection, whose own reads and writes take no deadline.
"""

import socket
import struct

_LENGTH = struct.Struct("!I")
_CHUNK_BYTES = 1 << 16


class MessageFrames:
    """Sends and receives length-prefixed messages. No method blocks."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.closed = False  # by the other end
        self.unsent = memoryview(b"")
        self._received = bytearray()

    def begin(self, message: bytes) -> None:
        """Queue a message. Call it only when the previous one has been sent."""
        self.unsent = memoryview(_LENGTH.pack(len(message)) + message)

    def exchange(self) -> list[bytearray]:
        """Send as much as the socket takes, and return the complete messages that have arrived."""
        try:
            while self.unsent:
                self.unsent = self.unsent[self.socket.send(self.unsent, socket.MSG_NOSIGNAL) :]
        except (BlockingIOError, ConnectionError):
            pass  # its last answers can still be read
        try:
            while chunk := self.socket.recv(_CHUNK_BYTES):
                self._received += chunk
            self.closed = True
        except BlockingIOError:
            pass
        except ConnectionError:
            self.closed = True
        return self._whole()

    def _whole(self) -> list[bytearray]:
        received, messages, at = self._received, [], 0
        while (start := at + _LENGTH.size) <= len(received):
            if (end := start + _LENGTH.unpack_from(received, at)[0]) > len(received):
                break
            messages.append(received[start:end])
            at = end
        del received[:at]
        return messages
