"""How `trace` ends, zooms and bounds its runs."""

import pytest

from tests.recordings.shell import answer, samebits, write

ENDLESS = """
    import itertools, os, random, sys, torch

    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.ones(32))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    try:
        for step in itertools.count():
            factor = random.random() if step == 7 else 1.0
            (weight * factor).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            print("step", step)
    finally:
        open("checkpoint", "w").close()
"""


def test_the_job_is_ended_after_the_window_and_saves_nothing(tmp_path):
    write(tmp_path, "job.py", ENDLESS)
    printed = samebits(tmp_path, "trace", "--steps", "2:4", "python", "job.py").stdout
    assert (printed.count("step 3\n"), printed.count("step 2\n")) == (0, 2)
    assert "ops and 4 steps agree." in printed
    assert not (tmp_path / "checkpoint").exists()


@pytest.mark.slow
def test_runs_that_part_before_the_window_are_zoomed_into_and_cured(tmp_path):
    write(tmp_path, "job.py", ENDLESS)
    found = answer(tmp_path, "trace", "--steps", "20:21", "python", "job.py", status=1)
    assert (found["cause"], found["step"], found["first_op"]["source"]) == (
        "random_numbers",
        7,
        "job.py:9",
    )
    (fix,) = found["fixes"]
    assert (fix["lines"], fix["runs"]) == (["import random; random.seed(0)"], 4)


def test_the_search_ends_with_its_budget_and_each_run_reads_the_same_input(tmp_path):
    write(
        tmp_path,
        "job.py",
        """
        import sys, time, torch
        print(input())
        if torch.initial_seed() == 0:  # as under the cure
            time.sleep(300)
        torch.rand(4)
    """,
    )
    write(tmp_path, "input.txt", "from a file")
    with (tmp_path / "input.txt").open() as file:
        done = samebits(
            tmp_path, "trace", "--budget", "1s", "python", "job.py", status=1, stdin=file
        )
    assert done.stdout.count("from a file") == 2
    assert "ran out of time" in done.stdout
    assert "confirmed" not in done.stdout
    assert "trying torch_seed=0" in done.stderr
