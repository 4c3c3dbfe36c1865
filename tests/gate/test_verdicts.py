"""The table of verdicts in docs/reference/gate.md."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits.records import Status
from samebits_daemon.gate.devices import missing_cards
from samebits_daemon.gate.verdicts import NodeVerdict, judge
from samebits_daemon.messages import Result
from tests.gate.scripted import HANGS, RIGHT, ScriptedNode, gives, ran

WRONG, OTHERWISE_WRONG = gives("1" * 32), gives("2" * 32)
ECC = Result(Status.ERROR, "AcceleratorError: uncorrectable ECC error", retire=True)
ILLEGAL = Result(Status.ERROR, "CUDA error: an illegal memory access", retire=True)
ABORT = Result(Status.CRASHED, "the runner was killed by SIGABRT; Memory access fault by GPU")
NO_MEMORY = Result(Status.ERROR, "out of memory: tried to allocate 2 GiB", retire=True)
KILLED = Result(Status.CRASHED, "the runner was killed at its memory limit of 4 GiB")
NO_INPUT = Result(Status.LOST, "stored tensor 12 is missing")
TAKEN = Result(Status.ERROR, "AcceleratorError: all devices are busy or unavailable")


def judged(processes, peer=None, later=60, **facts):
    runs = [ran(ScriptedNode(*processes))]
    runs += [] if peer is None else [ran(ScriptedNode(*peer), 1, **facts)]
    return judge(runs[0], runs, time.monotonic() + later)


@pytest.mark.parametrize(
    ("processes", "alone", "beside_a_healthy_peer", "words"),
    [
        ([], "healthy", "healthy", "matched 3 golden results"),
        ([{"b": WRONG}] * 2, "faulty", "faulty", "wrong result for b (forward, int8), and again"),
        ([{"b": WRONG}, {"b": gives(RIGHT, "3" * 32)}], "faulty", "faulty", "and again"),
        ([{"a": WRONG}, {"c": WRONG}], "faulty", "faulty", "then gave a wrong result for c"),
        ([{"b": WRONG}], "unknown", "unknown", "but not when it was run again"),
        ([{"b": WRONG}, {"start": HANGS}], "unknown", "unknown", "ended before it was run again"),
        ([{"b": WRONG}, {"b": NO_MEMORY}], "unknown", "unknown", "wrong result for b"),
        ([{"b": ECC}] * 2, "faulty", "faulty", "ECC"),
        ([{"b": ILLEGAL}] * 2, "faulty", "faulty", "illegal memory access"),
        ([{"b": ECC}], "unknown", "unknown", "but not when it was run again"),
        ([{"b": ABORT}] * 2, "unknown", "faulty", "SIGABRT"),
        ([{"b": NO_MEMORY}] * 2, "unknown", "unknown", "out of memory"),
        ([{"b": KILLED}] * 2, "unknown", "unknown", "memory limit"),
        ([{"b": NO_INPUT}] * 2, "unknown", "unknown", "is missing"),
        ([{"start": TAKEN}] * 2, "unknown", "unknown", "busy or unavailable"),
        ([{"b": HANGS}], "unknown", "faulty", "did not finish b (forward, int8)"),
        ([{"start": HANGS}], "unknown", "unknown", "finished 0 of 3 results"),
    ],
)
def test_each_verdict(processes, alone, beside_a_healthy_peer, words):
    found = [judged(processes), judged(processes, peer=[])]
    assert [each.verdict for each in found] == [alone, beside_a_healthy_peer]
    assert all(words in each.reason for each in found), found


def test_a_slow_device_is_not_called_hung():
    found = judged([{"b": HANGS}], peer=[], later=0)
    assert (found.verdict, found.reason) == ("unknown", "finished 1 of 3 results in the budget")


def test_only_a_like_device_that_finished_convicts_a_hang():
    assert judged([{"b": HANGS}], peer=[{"b": HANGS}]).verdict == "unknown"
    assert judged([{"b": HANGS}], peer=[], peer_group="another").verdict == "unknown"


def test_like_devices_that_agree_with_each_other_point_to_the_software():
    found = judged([{"b": WRONG}] * 2, peer=[{"b": WRONG}] * 2)
    assert (found.verdict, "software" in found.reason) == ("unknown", True)
    assert judged([{"b": WRONG}] * 2, peer=[{"b": OTHERWISE_WRONG}] * 2).verdict == "faulty"


def test_a_rerun_repeats_the_failed_case_in_a_new_python_and_then_runs_the_rest():
    ran(node := ScriptedNode({"b": WRONG}))
    _, again = node.jobs
    assert again.process is None
    assert [(task.case.id, task.repeats) for task in again.tasks[1:]] == [("b", 2), ("c", 1)]


MISHAPS = st.sampled_from([WRONG, ECC, ABORT, NO_MEMORY, NO_INPUT, HANGS])


@given(st.dictionaries(st.sampled_from("abc"), MISHAPS, min_size=1), st.booleans())
def test_a_device_to_which_anything_happened_is_never_healthy(process, has_peer):
    assert judged([process], peer=[] if has_peer else None).verdict != "healthy"


def test_a_node_is_healthy_only_if_all_of_it_was_tested():
    healthy, faulty, unknown = (judged([{"a": WRONG}] * times) for times in (0, 2, 1))
    assert NodeVerdict((healthy, healthy)).verdict == "healthy"
    assert NodeVerdict((healthy, unknown)).verdict == "unknown"
    assert NodeVerdict((healthy,), ("A card cannot be opened.",)).verdict == "unknown"
    assert NodeVerdict().verdict == "unknown"
    assert NodeVerdict((unknown, faulty), ("A card cannot be opened.",)).verdict == "faulty"


@pytest.mark.parametrize(
    ("installed", "recorded", "expected"),
    [
        (7, [(8,)], 8),
        (7, [(4, 8)], 8),
        (3, [(4, 8)], 4),
        (0, [(8,)], 8),
        (4, [(4,), (8,)], 8),
        (8, [(8,)], None),
        (4, [(4, 8)], None),
        (8, [(1,)], None),
        (2, [()], None),
    ],
)
def test_a_missing_card_is_noticed(installed, recorded, expected):
    problems = missing_cards(installed, recorded)
    assert [f"a recorded node had {expected}." in each for each in problems] == [True] * bool(
        expected
    )
