"""What a runner is asked for the sake of the tolerances."""

from samebits_daemon.messages.message import Message, Question


class Tolerate(Question, frozen=True):
    """Answered by `Tolerated`."""


class Tolerated(Message, frozen=True):
    pass


Task = Tolerate
Answer = Tolerated
