import threading
from concurrent.futures import Future

import pytest

from samebits_daemon.dispatch.routines import run_together

MANY = 2000


def never():
    return False


def test_waiting_routines_hold_no_thread():
    answer, threads, ended = Future(), set(), []

    def routine(number):
        threads.add(threading.get_ident())
        if number == MANY - 1:  # all the others have begun
            answer.set_result(None)
        while not answer.done():
            yield answer
        ended.append(number)

    run_together(list(map(routine, range(MANY))), never, print)
    assert sorted(ended) == list(range(MANY))
    assert len(threads) < MANY / 4


def test_routines_that_block_do_not_hold_up_the_others():
    together = threading.Barrier(70, timeout=120)

    def routine():
        yield None
        together.wait()

    run_together([routine() for _ in range(together.parties)], never, print)
    assert not together.broken


def test_a_failure_ends_those_that_wait_for_a_silent_node():
    failures, cleaned = [], []

    def stopped():
        if failures:
            raise failures[0]
        return False

    def waiting():
        try:
            while not stopped():
                yield Future()
        finally:
            cleaned.append(True)

    def failing():
        yield None
        raise ValueError("the first")

    with pytest.raises(ValueError, match="the first"):
        run_together([*(waiting() for _ in range(MANY)), failing()], stopped, failures.append)
    assert len(cleaned) == MANY
