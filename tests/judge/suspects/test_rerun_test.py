"""What the reruns must rule out before a differing device becomes a suspect."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits import Check, Status
from samebits_daemon.judge.suspects import odds
from samebits_daemon.model.cases import Traits
from tests.judge.faults import TWO, earlier, faulty, flaky
from tests.judge.scripted_peers import (
    BIT,
    ScriptedPeers,
    always,
    in_processes,
    once,
    per_process,
    per_run,
    sound,
    unless,
)

# Races


def test_a_race_on_two_peers_is_not_even_rerun():
    scripted = ScriptedPeers(p1=sound, p2=flaky, p3=flaky, p4=faulty)
    assert (scripted.suspects(), scripted.reruns) == ([], [])


def test_a_race_that_a_peer_shows_in_reruns_is_reported_as_one():
    def later(process, flags, runs):
        return flaky(process, flags, runs) if process > 1 else [0] * runs

    assert ScriptedPeers(p1=later, p2=sound, p3=faulty).findings() == [
        ("nondeterministic", "warning", "p1")
    ]


def test_a_race_that_only_a_busy_node_shows_is_no_fault():
    (found,) = ScriptedPeers(**TWO, p3=unless(flaky, threads=1)).verdict().findings
    assert (found.kind, found.devices) == ("nondeterministic", ("p3",))
    assert "not a suspect: it agrees with its peers with one thread" in found.message


def test_a_race_that_showed_once_is_brought_out_by_more_threads():
    def many_threads(process, flags, runs):
        return (flaky if flags.get("threads", 2) > 2 else sound)(process, flags, runs)

    (found,) = ScriptedPeers(p1=many_threads, p2=sound, p3=once).verdict().findings
    assert found.message.endswith("not a suspect: the case races on p1 with 8 threads.")


@pytest.mark.parametrize(
    ("config", "script", "scripted", "why"),
    [
        ("default", once, {"seconds": 0.1}, "ruling out a rare race would take"),
        ("default", in_processes(0), {}, "a race can strike a whole process"),
        ("default", once, {"vendor": "nvidia"}, "a card's load can bring out a race"),
    ],
)
def test_a_single_lapse_is_no_fault_where_a_race_cannot_be_ruled_out(config, script, scripted, why):
    (found,) = ScriptedPeers(config, **TWO, p3=script, **scripted).verdict().findings
    assert found.kind == "nondeterministic"
    assert why in found.message


def test_one_wrong_process_is_no_fault_though_the_sweep_had_no_other():
    assert ScriptedPeers(processes=1, **TWO, p3=in_processes(0)).suspects() == []
    assert ScriptedPeers(processes=1, **TWO, p3=faulty).suspects() == [("p3", "persistent")]


def test_a_single_lapse_takes_thousands_of_runs_to_believe():
    scripted = ScriptedPeers("deterministic", vendor="nvidia", **TWO, p3=once)
    assert scripted.suspects() == [("p3", "transient")]
    # Each of 18 runs may be the one, and the worst rate for N more is 1/N.
    assert sum(need.repeats for need in scripted.reruns) == pytest.approx(18_000 / math.e, rel=0.01)


@pytest.mark.parametrize(
    ("config", "race", "excused"),
    [
        ("default", earlier("p1"), True),
        ("default", earlier("p1", deterministic=True), True),
        ("deterministic", earlier("p1"), False),
        ("threads=1", earlier("p1"), False),
        ("default", earlier("p1", compile=True), False),
        ("default", earlier("p3"), False),  # its own fault, too rare to make it a suspect then
        ("default", earlier("q1", group="q"), False),
        ("default", earlier("p1", check=Check.BACKWARD), False),
    ],
)
def test_a_race_in_an_earlier_sweep_is_remembered(config, race, excused):
    scripted = ScriptedPeers(config, **TWO, p3=flaky)
    scripted.earlier_results = [race]
    assert scripted.suspects() == ([] if excused else [("p3", "unsteady")])
    assert bool(scripted.reruns) != excused


def test_a_race_under_another_config_is_evidence():
    scripted = ScriptedPeers(
        "default", "threads=4", p1=unless(flaky, threads=4), p2=sound, p3=sound
    )
    scripted.scripts["p3"] = flaky
    scripted.observations[-1] = scripted.observed("p3", 0, BIT, config="threads=4")
    assert (scripted.suspects(), scripted.reruns) == ([], [])


def test_a_race_under_default_hides_no_fault_under_deterministic():
    def racy(units):
        return lambda p, flags, runs: (always(units) if flags else flaky)(p, flags, runs)

    scripted = ScriptedPeers("default", "deterministic", p1=racy(0), p2=racy(0), p3=racy(BIT))
    assert [(f.devices, f.config) for f, _ in scripted.verdict().suspect_findings] == [
        (("p3",), "deterministic")
    ]


@pytest.mark.parametrize(
    ("race", "rate"), [(per_run, 0.02), (per_run, 0.06), (per_run, 0.1), (per_process, 0.5)]
)
def test_a_race_on_every_peer_makes_no_suspect(race, rate):
    script = race(rate, random.Random(0))
    courts = [ScriptedPeers(p1=script, p2=script, p3=script) for _ in range(100)]
    assert not any(scripted.suspects() for scripted in courts)
    assert sum(bool(scripted.reruns) for scripted in courts) > 5


@given(st.floats(0, 1))
def test_no_race_of_any_rate_gains_from_a_pair_of_reruns(rate):
    strayed, quiet = rate * (1 - rate), (1 - rate) ** 2
    assert strayed * odds.against_a_race(1, 0) + quiet * odds.against_a_race(0, 1) <= 1 + 1e-12


@given(st.floats(0, 1), st.integers(1, 6), st.integers(0, 6), st.integers(0, 50))
def test_the_chance_of_a_framing_is_the_worst_over_all_rates(rate, strayed, more, clean):
    among = strayed + more
    terms = (
        math.comb(among, k) * rate**k * (1 - rate) ** (among - k) for k in range(strayed, among + 1)
    )
    assert sum(terms) * (1 - rate) ** clean <= odds.chance_by_race(strayed, among, clean) + 1e-12


def test_a_cards_race_that_survives_warn_only_makes_no_suspect():
    """As in fused attention, on a card that is busier than its peers."""

    def racy(process, flags, runs):
        strict = flags.get("deterministic") and not flags.get("warn_only")
        return (sound if strict else flaky)(process, flags, runs)

    assert ScriptedPeers(vendor="nvidia", **TWO, p3=racy).suspects() == []
    assert ScriptedPeers(vendor="nvidia", **TWO, p3=flaky).suspects() == [("p3", "unsteady")]


# Kernels chosen by timing

TUNED = [
    ("nvidia", "conv", {"cudnn_benchmark": True}, {"cudnn_benchmark": False}),
    ("nvidia", "matmul", {"tunableop": True}, {"tunableop": False}),
    ("amd", "conv", {"miopen_immediate": True}, {"cudnn": False}),
    ("cpu", "matmul", {"compile": True}, {"max_autotune": False}),
]


@pytest.mark.parametrize(("vendor", "family", "flags", "off"), TUNED)
def test_a_tuned_kernel_is_suspect_only_if_it_differs_with_tuning_off(vendor, family, flags, off):
    more = {"traits": Traits(families=(family,)), "read_back": {("p3", "default"): flags}}
    tuned = ScriptedPeers(vendor=vendor, more=more, **TWO, p3=unless(faulty, **off))
    assert tuned.findings() == [("device_mismatch", "info", "p3", "p1")]
    assert len(tuned.reruns) == 2
    assert ScriptedPeers(vendor=vendor, more=more, **TWO, p3=faulty).suspects() == [
        ("p3", "persistent")
    ]


# Without reruns


@pytest.mark.parametrize("reruns", [None, Status.LOST, Status.CRASHED])
def test_without_reruns_only_a_known_suspect_is_reported(reruns):
    scripted = ScriptedPeers(**TWO, p3=faulty)
    assert scripted.findings(reruns=reruns) == [("device_mismatch", "warning", "p3", "p1")]
    assert scripted.suspects(reruns=reruns, known_suspects={"p3"}) == [("p3", "")]
    assert ScriptedPeers(**TWO, p3=flaky).suspects(reruns=reruns, known_suspects={"p3"}) == []
