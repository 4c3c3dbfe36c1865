import pytest

from tests.known_cases import WORKLOADS, given
from tests.sweeping import sweep

RACES = WORKLOADS / "races.py"
CONFIGS = ("default", "deterministic", "threads=1")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("races")


@pytest.fixture(scope="module")
def swept(home):
    return sweep(home, RACES, match=("accumulate", "put"), configs=CONFIGS, repeats=10, processes=1)


def test_accumulating_index_put_races_unless_deterministic_or_on_one_thread(swept):
    (race,) = swept.findings("accumulate", config="default")
    assert (race.kind, race.severity, race.runs) == ("nondeterministic", "warning", 10)
    assert race.distinct > 1
    assert 0 < race.max_abs < 0.01
    assert 0 < race.error_units < 256
    for config in CONFIGS[1:]:
        (steady,) = swept.observations("accumulate", config=config)
        assert (steady.status, steady.runs, len(steady.digests)) == ("ok", 10, 1)
        assert swept.findings("accumulate", config=config) == []  # its noise is no mismatch


def test_put_is_refused_under_deterministic_which_fails_nothing(swept):
    (gap,) = swept.report.gaps
    assert (gap.workload, gap.config, gap.status) == ("put", "deterministic", "refused")
    assert gap.reason == "put_ does not have a deterministic implementation"
    assert swept.alarms("put") == []
    assert swept.report.exit_status() == 0


def test_a_racy_gradient_is_not_reentrant_and_the_advised_tolerance_covers_it(home):
    request = {"match": ("pick",), "checks": ("backward", "gradcheck"), "processes": 1}
    swept = sweep(home, RACES, configs=("threads=4",), repeats=200, **request)
    assert {(f.kind, f.check) for f in swept.findings()} == {
        ("nondeterministic", "backward"),
        ("not_reentrant", "gradcheck"),
    }
    (found,) = swept.findings(kind="not_reentrant")
    assert 1e-6 < found.max_abs < found.nondet_tol < 1e-3

    enough, short = (f"nondet_tol={tol},threads=4" for tol in (found.nondet_tol, 1e-8))
    request["checks"] = ("gradcheck",)
    again = sweep(home, RACES, configs=(enough, short), repeats=200, **request)
    assert [(f.kind, f.config) for f in again.findings()] == [("not_reentrant", short)]


def test_least_squares_varies_on_one_thread(home):
    given(
        "lstsq varies from call to call",
        "torch.set_num_threads(1); a, b = uniform(0, 8, 5), uniform(1, 8, 3)\n"
        "print(len({torch.linalg.lstsq(a, b)[0].numpy().tobytes() for _ in range(200)}) > 1)",
    )
    swept = sweep(home, RACES, match=("least_squares",), configs=("threads=1",), repeats=200)
    assert [f.kind for f in swept.findings()] == ["nondeterministic"]
