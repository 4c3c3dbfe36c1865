"""What a runner is asked for the sake of the explanation."""

from samebits_daemon.messages.message import Message, Question


class Trace(Question, frozen=True):
    """Answered by `Traced`."""


class Traced(Message, frozen=True):
    pass


Task = Trace
Answer = Traced
