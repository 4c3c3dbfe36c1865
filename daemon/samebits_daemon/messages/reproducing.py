"""What a runner is asked for the sake of the reproducer."""

from samebits_daemon.messages.message import Message, Question


class Reproduce(Question, frozen=True):
    """Answered by `Reproduced`."""


class Reproduced(Message, frozen=True):
    pass


Task = Reproduce
Answer = Reproduced
