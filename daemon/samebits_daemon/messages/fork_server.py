"""The messages between a node agent and a fork server.

A fork server is started as `python -m samebits_daemon.runner --fork-server [MODULE...] FD`, where
FD is its end of a `SOCK_SEQPACKET` socket. It imports torch and those modules, and sends its pid.
If it is not safe to fork, it exits instead. After that it answers each request with one packet.
"""

from samebits_daemon.messages.message import Message

OPTION = "--fork-server"
PACKET_BYTES = 1 << 17


class Fork(Message, frozen=True):
    """Start a runner. Its connection and output come with the packet. Answered by its pid."""

    folder: bytes  # its working directory
    variables: dict[bytes, bytes]  # to add to its environment


class Wait(Message, frozen=True):
    """Call `os.waitid` for a runner. Answered by `si_code` and `si_status`, or by None."""

    pid: int
    options: int
