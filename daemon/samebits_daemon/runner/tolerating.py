"""Answers the tasks of `messages.tolerating`."""

from samebits_daemon.messages.tolerating import Answer, Task
from samebits_daemon.runner.checks.repeats import Keep
from samebits_daemon.runner.subject import Subject


def answer(task: Task, subject: Subject, keep: Keep) -> Answer:
    raise NotImplementedError
