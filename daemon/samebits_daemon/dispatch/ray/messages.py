"""The messages between a RayFleet and its driver, as MessagePack over a Connection.

The first request is `Connect`. Each gets one `Reply`, in any order, except `Share` and
`StopAgent`.
"""

from importlib import metadata

from msgspec import Struct


class Request(Struct, frozen=True, tag=True, array_like=True):
    id: int


class Connect(Request, frozen=True):
    address: str  # "": embed Ray
    extra_nodes: int
    folder: str


class ListNodes(Request, frozen=True):
    """Answered by a list of `RayNodeInfo`, the driver's own node first."""


class StartAgent(Request, frozen=True):
    """Put an agent on a node. Answered by the node's name."""

    agent: str
    node_id: str
    version: str
    options: bytes


class ReserveGpus(Request, frozen=True):
    """Start an actor that holds GPUs until `StopAgent`. Answered by Ray's ids for the GPUs."""

    agent: str
    node_id: str
    gpus: float


class Call(Request, frozen=True):
    """Call an agent. The driver reads neither the arguments nor the answer."""

    agent: str
    method: str
    arguments: bytes


class CallWithPiece(Call, frozen=True):
    """Like `Call`, with part of a file as the last argument. Ray's object store carries it."""

    path: str
    offset: int
    length: int


class Share(Request, frozen=True):
    """Put bytes into Ray's object store, for `CallWithShared`."""

    key: str
    data: bytes
    drop: list[str]  # the keys that no later call will name


class CallWithShared(Call, frozen=True):
    """Like `Call`, with the bytes of a `Share` as the last argument."""

    key: str


class StopAgent(Request, frozen=True):
    agent: str


AnyRequest = (
    Connect
    | ListNodes
    | StartAgent
    | ReserveGpus
    | Call
    | CallWithPiece
    | Share
    | CallWithShared
    | StopAgent
)


class Reply(Struct, frozen=True, array_like=True):
    id: int
    answer: bytes = b""
    error: str = ""
    fatal: bool = False  # the agent is gone, as opposed to this one call having failed
    late: bool = False  # there was no answer by the deadline


class RayNodeInfo(Struct, frozen=True):
    node_id: str
    host: str
    embedded: int | None  # 0 for an embedded head, then the extra nodes in their order
    gpus: float = 0  # as Ray counts them


class AgentOptions(Struct, frozen=True):
    """An agent's start-up options.

    Nodes of a user's cluster use their own environment and folder.
    """

    environment: dict[bytes, bytes] | None = None  # bytes, since it need not be valid UTF-8
    folder: str | None = None
    interpreters: dict[str, str] | None = None


def version() -> str:
    try:
        return metadata.version("samebits")
    except metadata.PackageNotFoundError:
        return "of no known version"
