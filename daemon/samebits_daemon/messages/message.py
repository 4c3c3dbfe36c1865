"""What every message is made of."""

from msgspec import Struct

from samebits.records import Check
from samebits_daemon.model.cases import Case


class Message(Struct, frozen=True, tag=True, array_like=True, omit_defaults=True):
    """Its class's name is its tag, so no two tasks, and no two answers, may share a name."""


class Question(Message, frozen=True):
    """A task of an inquiry: something to find out about one check of one case."""

    case: Case
    check: Check
