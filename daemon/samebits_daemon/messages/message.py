"""The base classes of all messages."""

from msgspec import Struct

from samebits.records import Check
from samebits_daemon.model.cases import Case


class Message(Struct, frozen=True, tag=True, array_like=True, omit_defaults=True):
    """The class name is the tag on the wire, so no two tasks or answers may share a name."""


class Question(Message, frozen=True):
    """A task of an inquiry: something to find out about one check of one case."""

    case: Case
    check: Check
