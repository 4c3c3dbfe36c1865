from collections import defaultdict

import pytest

from tests.known_cases import WORKLOADS
from tests.sweeping import sweep

EAGER, COMPILED, STEADY = "threads=4", "compiled,threads=4", "compiled_deterministic,threads=4"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture(scope="module")
def swept(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPH_NOTES", str(home / "graphs"))
        return sweep(
            home,
            WORKLOADS / "compiling.py",
            configs=(EAGER, COMPILED, STEADY),
            checks=("forward", "backward", "gradgradcheck"),
            repeats=20,
            processes=1,
            timeout_seconds=300,
        )


def test_index_add_races_only_when_compiled(swept):
    races = swept.findings("index_add", kind="nondeterministic")
    assert [(each.config, each.severity) for each in races] == [(COMPILED, "warning")]
    assert {each.status for each in swept.observations("index_add")} == {"ok"}


@pytest.mark.parametrize("workload", ["round_trip_64", "round_trip_200000"])
def test_a_dropped_round_trip_through_half_is_inaccurate(swept, workload):
    assert swept.findings(workload, config=EAGER) == []
    (found,) = swept.findings(workload, config=COMPILED, kind="inaccurate")
    assert found.severity == "error"
    assert 1e-4 < found.max_abs < 1e-2


def test_fused_bfloat16_arithmetic_differs_only_by_rounding(swept):
    (found,) = swept.findings("fused", config=COMPILED, check="forward")
    assert (found.kind, found.severity, found.max_abs) == ("config_mismatch", "info", 2**-7)
    assert swept.observations("fused", config=COMPILED, check="backward")[0].status == "ok"
    assert swept.alarms("fused") == []


@pytest.mark.parametrize(
    ("workload", "check", "reason"),
    [
        ("graph_break", "forward", "does not compile as one graph"),
        ("nothing_to_compile", "forward", "nothing in it was compiled"),
        ("fused", "gradgradcheck", "eager mode only"),
    ],
)
def test_nothing_falls_back_to_eager_unseen(swept, workload, check, reason):
    (observed,) = swept.observations(workload, config=COMPILED, check=check)
    assert observed.status == "unsupported"
    assert reason in observed.reason


def test_inductor_follows_the_flag_in_every_graph_and_no_two_processes_share_a_cache(swept, home):
    for config, expected in {COMPILED: False, STEADY: True}.items():
        flags = swept.observations("fused", config=config)[0].flags
        assert (flags["compile"], flags["inductor_deterministic"]) == (True, expected)
    seen_by_cache = defaultdict(set)
    for line in (home / "graphs").read_text().splitlines():
        deterministic, cache = line.split(" ", 1)
        seen_by_cache[cache].add(deterministic)
    assert list(seen_by_cache.values()) == [{"False"}, {"True"}]


def test_gradcheck_does_not_reuse_a_backward_graph_that_overwrites_its_activations(tmp_path):
    file, name = WORKLOADS / "compiling.py", "saves_an_activation"
    swept = sweep(tmp_path, file, configs=("compiled",), match=(name,), processes=1)
    assert swept.observations(name, check="gradcheck", status="ok")
    assert swept.alarms(name) == []
