import pytest

from samebits_daemon.store import Store
from tests.known_cases import WORKLOADS
from tests.sweeping import sweep

FILE = WORKLOADS / "draws.py"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("draws")


@pytest.fixture(scope="module")
def swept(home):
    return sweep(home, FILE, configs=("default",))


def at(comment):
    lines = FILE.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))
    return f"at draws.py:{number}"


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        ("all_three", [f"{name} {at(name)}" for name in ("torch", "numpy.random", "random")]),
        ("forgets_numpy", [f"numpy.random {at('numpy.random')}"]),
        ("draws_after_a_fork", [f"torch {at('after the fork')}"]),
        ("Forgetful", [f"torch {at('in eval')} (in eval mode)"]),
        ("Dropout", ["torch"]),
        ("seeds_all", []),
        ("own_generators", []),
    ],
)
def test_each_unseeded_generator_is_named_with_its_line(swept, home, workload, expected):
    with Store(home) as store:
        (case,) = (
            c for c in store.cases.get_cases(swept.report.sweep.id) if c.workload == workload
        )
    assert list(map(str, case.unseeded)) == expected
    notes = [note for note in swept.report.sweep.notes if note.endswith(f" {workload}.")]
    assert [" and ".join(expected) in note for note in notes] == [True] * bool(expected)
    kinds = [each.kind for each in swept.findings(workload)]
    assert kinds == ["side_effect"] * (workload == "Forgetful")


def test_a_generator_of_its_own_that_is_not_seeded_differs_between_processes(swept):
    (found,) = swept.findings("own_unseeded_generator", kind="nondeterministic")
    assert "within each process agreed" in found.message
