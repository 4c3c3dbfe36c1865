"""Scripts with no optimiser, where no weights say which differences matter."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.recordings.shell import answer, record, write

SERVE = """
    import os, threading, numpy, torch

    torch.manual_seed(0)
    numpy.random.seed(int("samples" in os.environ["WORDS"]))
    model, total = torch.nn.Linear(8, 3).eval(), torch.zeros(())
    for batch in range(4):
        scores = model(torch.randn(32, 8)).detach().sum(1)
        total += scores.sum()
        if batch == 2 and "logs" in os.environ["WORDS"]:
            print((total / 3).item())
        print(numpy.random.choice(32))
    print(scores[[0, 1 + ("picks" in os.environ["WORDS"])]])
    if "thread" in os.environ["WORDS"]:
        threading.Thread(target=model, args=[scores[:8]]).start()
"""
RUNS = {"plain": [], "harmless": ["logs", "samples"], "picks": ["picks"], "thread": ["thread"]}


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    path = tmp_path_factory.mktemp("inference")
    write(path, "serve.py", SERVE)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: record(path, name, "serve.py", WORDS=str(RUNS[name])), RUNS))
    return path


def test_a_logged_number_is_no_difference_and_draws_outside_torch_get_a_note(here):
    logged, drawn = answer(here, "diff", "plain", "harmless")["notes"]
    assert logged.startswith("Only harmless ran 2 ops")
    assert drawn.startswith("The job drew other numbers from numpy's global generator.")


def test_other_indices_into_a_result_are_a_difference(here):
    assert answer(here, "diff", "plain", "picks", status=1)["first_op"]["source"] == "serve.py:12"


def test_a_model_in_another_thread_is_never_identical(here):
    found = answer(here, "diff", "thread", "thread", status=3)
    assert found["identical"] is None
    assert found["message"].startswith("Linear ran in another thread")
