"""The `forward` and `backward` checks: the same call again and again, each time on fresh inputs."""

from collections.abc import Callable

from samebits_daemon.messages import Observe
from samebits_daemon.model.evidence import Runs
from samebits_daemon.runner.canonical import Canonical
from samebits_daemon.runner.outputs import to_result
from samebits_daemon.runner.subject import Subject
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import unpack_result
from samebits_daemon.tensors.shelf import Bytes, digest_of

Keep = Callable[[list[Bytes]], str]


def observe(subject: Subject, task: Observe, keep: Keep) -> Runs:
    # A copy: the workload may return the same buffer next time, with other values in it.
    first = b"".join(to_result(subject.evaluate(task.check)))
    digests = [keep([first])]
    # Only two results are kept however many differ, so that repeats cost no memory or traffic.
    farthest, reach = b"", -1.0
    for _ in range(task.repeats - 1):
        parts = to_result(subject.evaluate(task.check))
        if (digest := digest_of(parts)) not in digests:
            digests.append(digest)
            blob = b"".join(parts)
            if (gap := _relative_gap(blob, first)) > reach:
                farthest, reach = blob, gap

    canonical = ""
    not_unique = subject.case.traits and subject.case.traits.not_unique
    if task.first and not_unique and not subject.flags.get("compile"):
        canonical = keep(to_result(subject.evaluate(task.check, mode=Canonical(task.case.dtype))))
    return Runs(
        count=task.repeats,
        digests=tuple(digests),
        kept=(digests[0], keep([farthest])) if farthest else (digests[0],),
        differed_in_process=len(digests) > 1,
        canonical=canonical,
    )


def _relative_gap(blob: bytes, first: bytes) -> float:
    differences = distance(unpack_result(blob), unpack_result(first))
    return max(each.max_abs / (each.scale or 1.0) for each in differences)
