import math
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from samebits import Check, Status, Suspect
from samebits_daemon.judge import odds
from samebits_daemon.judge.docket import NewReference
from samebits_daemon.model.accusations import Accusation, Precedent
from samebits_daemon.model.cases import Traits
from samebits_daemon.model.evidence import Variant
from tests.judge.bench import off_by
from tests.judge.court import (
    BIT,
    Court,
    always,
    in_processes,
    once,
    per_process,
    per_run,
    sound,
    unless,
)
from tests.store.examples import NOON

faulty = always(BIT)
TWO = {"p1": sound, "p2": sound}


def flaky(process, flags, runs):
    return [BIT * (run % 3 == 1) for run in range(runs)]


def earlier(device, digest="", check=Check.FORWARD, group="p", **flags):
    return Precedent(check=check, device=device, peer_group=group, flags=flags, digest=digest)


def standing(court):
    return [
        Accusation(
            suspect=Suspect(device=found.devices[0], since=NOON, sweep="s", finding=found),
            grounds=grounds,
        )
        for found, grounds in court.verdict().charges
    ]


def test_one_bit_on_one_of_three_is_an_error_that_names_it_alone():
    (found,) = Court(**TWO, p3=faulty).verdict().findings
    assert (found.kind, found.severity) == ("suspect_device", "error")
    assert (found.devices, found.peers, found.max_abs) == (("p3",), ("p1", "p2"), 2**-24)
    assert found.message == (
        "w (forward, float32) on p3 under default: it differs from its peers p1, p2 by up to 6e-08 "
        "in output at [1], and peers must agree bit for bit. The fault is persistent: it differed "
        "again in 4 of 4 fresh processes, while p1 kept its answer in 400 further runs."
    )


@pytest.mark.parametrize(
    ("script", "persistence"),
    [
        (faulty, "persistent"),
        (in_processes(0, 1), "transient"),
        (once, "transient"),
        (flaky, "unsteady"),
        (in_processes(0, *range(2, 99)), "unsteady"),
    ],
)
def test_reruns_tell_the_kinds_of_fault_apart_and_it_is_reported_once(script, persistence):
    court = Court(**TWO, p3=script)
    (found,) = court.verdict().findings
    assert (found.kind, found.devices, found.persistence) == (
        "suspect_device",
        ("p3",),
        persistence,
    )
    assert {want.device for want in court.reruns} == {"p1", "p3"}


def test_a_rare_fault_gets_longer_reruns():
    def rare(process, flags, runs):
        return [BIT * (run == 150 or (process, run) == (0, 1)) for run in range(runs)]

    assert Court(**TWO, p3=rare).suspects() == [("p3", "unsteady")]


def test_peers_that_agree_are_not_rerun():
    court = Court(**TWO, p3=sound, q1=always(2), q2=always(2))
    assert court.findings() == [("device_mismatch", "info", "q1", "q2", "p1")]
    assert not court.reruns


def test_another_architecture_is_never_a_suspect():
    assert Court(**TWO, p3=sound, q1=always(9000)).suspects() == []


def test_each_of_a_minority_is_named():
    court = Court(**TWO, p3=sound, p4=faulty, p5=faulty)
    assert court.suspects() == [("p4", "persistent"), ("p5", "persistent")]


def test_two_that_agree_outweigh_any_number_that_each_differ():
    assert len(Court(**TWO, p3=always(1), p4=always(2), p5=always(3)).suspects()) == 3


def test_two_installs_on_one_device_are_one_witness():
    court = Court(**{"p1": faulty, "p1@new": faulty, "p2": sound})
    court.setting.devices["p1@new"] = replace(court.setting.devices["p1@new"], interpreter="new")
    assert court.suspects() == []


def test_a_random_case_is_held_against_peers():
    court = Court(**TWO, p3=faulty, q1=always(9000), more={"traits": Traits(random=True)})
    assert court.findings(reference=None) == [("suspect_device", "error", "p3")]


@pytest.mark.parametrize("check", [Check.BACKWARD, Check.GRADCHECK, Check.GRADGRADCHECK])
def test_the_gradient_checks_name_suspects_and_report_ties(check):
    three, two = Court(**TWO, p3=faulty), Court(p1=sound, p2=faulty)
    three.check = two.check = check
    assert three.findings() == [("suspect_device", "error", "p3")]
    assert two.findings() == [("device_mismatch", "warning", "p2", "p1")]


@pytest.mark.parametrize(("form", "suspects"), [("split", ["p3"]), ("strided", [])])
def test_forms_are_compared_only_where_the_same_ones_ran(form, suspects):
    court = Court(**TWO, p3=faulty)
    court.check = Check.VARIANTS
    for place, each in enumerate(court.observations):
        name, results = form if each.device == "p3" else "split", each.runs.digests
        variants = (Variant(name=name, results=results, plain=results[0]),)
        court.observations[place] = structs.replace(
            each, runs=structs.replace(each.runs, variants=variants)
        )
    assert [found.devices[0] for found in court.verdict().findings] == suspects


def test_a_faulty_reference_device_causes_no_mismatch_for_the_others():
    court = Court(
        "default", "threads=1", p1=unless(faulty, threads=1), a1=sound, p2=sound, p3=sound
    )
    assert court.findings() == [("suspect_device", "error", "p1")]


def test_a_reference_that_the_suspect_made_is_made_again_by_a_peer():
    court = Court(p1=always(9000), p2=sound, p3=sound)
    court.verdict(reference=court.referenced(off_by(9000), device="p1"))
    assert NewReference("p2") in court.last.wants
    assert court.findings(reference=court.referenced(off_by(0), device="p2")) == [
        ("inaccurate", "error", "p1"),
        ("suspect_device", "error", "p1"),
    ]


def test_a_fault_under_two_configs_needs_fewer_reruns():
    court = Court("default", "deterministic", **TWO, p3=faulty)
    assert court.suspects() == [("p3", "persistent")] * 2
    assert len(court.reruns) == 4


# Ties


@pytest.mark.parametrize("more", [{}, {"p3": sound, "p4": faulty}, {"p3": always(2)}])
def test_a_tie_blames_nobody(more):
    found = Court(p1=sound, p2=faulty, **more).verdict().findings
    assert {(each.kind, each.severity) for each in found} == {("device_mismatch", "warning")}
    assert all(each.message.endswith("so none is blamed.") for each in found)


@pytest.mark.parametrize(
    ("history", "suspects"),
    [
        ([("p2", 0, {})], ["p2"]),  # it gave the other's bits before
        ([("p1", BIT, {})], ["p1"]),
        ([("p9", 0, {})], ["p2"]),  # a peer that is away now
        ([("p1", 0, {}), ("p2", BIT, {})], []),  # the same tie
        ([("p1", BIT, {}), ("p2", 0, {})], []),
        ([("p2", 0, {"group": "before the upgrade"})], []),
        ([("p2", 0, {"threads": 1})], []),
        ([("p2", 0, {"check": Check.BACKWARD})], []),
    ],
)
def test_history_settles_a_tie_only_if_it_is_of_the_same_thing(history, suspects):
    court = Court(p1=sound, p2=faulty)
    court.precedents = [earlier(name, court.digest(units), **how) for name, units, how in history]
    assert [device for device, _ in court.suspects()] == suspects


def test_a_standing_accusation_settles_a_tie():
    accusations = standing(Court(**TWO, p3=faulty))
    assert Court(p1=sound, p3=faulty).suspects(accusations=accusations) == [("p3", "persistent")]


def test_of_two_the_one_that_changes_its_own_answer_is_the_suspect():
    assert Court(p1=in_processes(0, 1), p2=sound).suspects() == [("p1", "transient")]
    assert Court(p1=sound, p2=flaky).suspects() == [("p2", "unsteady")]


def test_two_that_both_change_their_answers_show_a_race():
    court = Court(p1=in_processes(0, 1), p2=in_processes(2))
    assert {kind for kind, *_ in court.findings()} == {"nondeterministic"}


# Races


def test_a_race_on_two_peers_is_not_even_rerun():
    court = Court(p1=sound, p2=flaky, p3=flaky, p4=faulty)
    assert (court.suspects(), court.reruns) == ([], [])


def test_a_race_that_a_peer_shows_in_reruns_is_reported_as_one():
    def later(process, flags, runs):
        return flaky(process, flags, runs) if process > 1 else [0] * runs

    assert Court(p1=later, p2=sound, p3=faulty).findings() == [
        ("nondeterministic", "warning", "p1")
    ]


def test_a_race_that_only_a_busy_node_shows_is_no_fault():
    (found,) = Court(**TWO, p3=unless(flaky, threads=1)).verdict().findings
    assert (found.kind, found.devices) == ("nondeterministic", ("p3",))
    assert "not a suspect: it agrees with its peers with one thread" in found.message


def test_a_race_that_showed_once_is_brought_out_by_more_threads():
    def crowded(process, flags, runs):
        return (flaky if flags.get("threads", 2) > 2 else sound)(process, flags, runs)

    (found,) = Court(p1=crowded, p2=sound, p3=once).verdict().findings
    assert found.message.endswith("not a suspect: the case races on p1 with 8 threads.")


@pytest.mark.parametrize(
    ("config", "script", "court", "why"),
    [
        ("default", once, {"seconds": 0.1}, "ruling out a rare race would take"),
        ("default", in_processes(0), {}, "a race can strike a whole process"),
        ("default", once, {"vendor": "nvidia"}, "a card's load can bring out a race"),
    ],
)
def test_a_single_lapse_is_no_fault_where_a_race_cannot_be_ruled_out(config, script, court, why):
    (found,) = Court(config, **TWO, p3=script, **court).verdict().findings
    assert found.kind == "nondeterministic"
    assert why in found.message


def test_one_wrong_process_is_no_fault_though_the_sweep_had_no_other():
    assert Court(processes=1, **TWO, p3=in_processes(0)).suspects() == []
    assert Court(processes=1, **TWO, p3=faulty).suspects() == [("p3", "persistent")]


def test_a_single_lapse_takes_thousands_of_runs_to_believe():
    court = Court("deterministic", vendor="nvidia", **TWO, p3=once)
    assert court.suspects() == [("p3", "transient")]
    # Each of 18 runs may be the one, and the worst rate for N more is 1/N.
    assert sum(want.repeats for want in court.reruns) == pytest.approx(18_000 / math.e, rel=0.01)


@pytest.mark.parametrize(
    ("config", "race", "excused"),
    [
        ("default", earlier("p1"), True),
        ("default", earlier("p1", deterministic=True), True),
        ("deterministic", earlier("p1"), False),
        ("threads=1", earlier("p1"), False),
        ("default", earlier("p1", compile=True), False),
        ("default", earlier("p3"), False),  # its own fault, too rare to accuse it then
        ("default", earlier("q1", group="q"), False),
        ("default", earlier("p1", check=Check.BACKWARD), False),
    ],
)
def test_a_race_in_an_earlier_sweep_is_remembered(config, race, excused):
    court = Court(config, **TWO, p3=flaky)
    court.precedents = [race]
    assert court.suspects() == ([] if excused else [("p3", "unsteady")])
    assert bool(court.reruns) != excused


def test_a_race_under_another_config_is_evidence():
    court = Court("default", "threads=4", p1=unless(flaky, threads=4), p2=sound, p3=sound)
    court.scripts["p3"] = flaky
    court.observations[-1] = court.observed("p3", 0, BIT, config="threads=4")
    assert (court.suspects(), court.reruns) == ([], [])


def test_a_race_under_default_hides_no_fault_under_deterministic():
    def racy(units):
        return lambda p, flags, runs: (always(units) if flags else flaky)(p, flags, runs)

    court = Court("default", "deterministic", p1=racy(0), p2=racy(0), p3=racy(BIT))
    assert [(f.devices, f.config) for f, _ in court.verdict().charges] == [
        (("p3",), "deterministic")
    ]


@pytest.mark.parametrize(
    ("race", "rate"), [(per_run, 0.02), (per_run, 0.06), (per_run, 0.1), (per_process, 0.5)]
)
def test_a_race_on_every_peer_accuses_none(race, rate):
    script = race(rate, random.Random(0))
    courts = [Court(p1=script, p2=script, p3=script) for _ in range(100)]
    assert not any(court.suspects() for court in courts)
    assert sum(bool(court.reruns) for court in courts) > 5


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
    assert sum(terms) * (1 - rate) ** clean <= odds.framing(strayed, among, clean) + 1e-12


# Kernels chosen by timing

TUNED = [
    ("nvidia", "conv", {"cudnn_benchmark": True}, {"cudnn_benchmark": False}),
    ("nvidia", "matmul", {"tunableop": True}, {"tunableop": False}),
    ("amd", "conv", {"miopen_immediate": True}, {"cudnn": False}),
    ("cpu", "matmul", {"compile": True}, {"max_autotune": False}),
]


@pytest.mark.parametrize(("vendor", "family", "flags", "off"), TUNED)
def test_a_tuned_kernel_accuses_only_if_the_difference_survives_without(vendor, family, flags, off):
    more = {"traits": Traits(families=(family,)), "read_back": {("p3", "default"): flags}}
    tuned = Court(vendor=vendor, more=more, **TWO, p3=unless(faulty, **off))
    assert tuned.findings() == [("device_mismatch", "info", "p3", "p1")]
    assert len(tuned.reruns) == 2
    assert Court(vendor=vendor, more=more, **TWO, p3=faulty).suspects() == [("p3", "persistent")]


# Without reruns


@pytest.mark.parametrize("reruns", [None, Status.LOST, Status.CRASHED])
def test_without_reruns_only_a_device_convicted_elsewhere_is_accused(reruns):
    court = Court(**TWO, p3=faulty)
    assert court.findings(reruns=reruns) == [("device_mismatch", "warning", "p3", "p1")]
    assert court.suspects(reruns=reruns, convicted={"p3"}) == [("p3", "")]
    assert Court(**TWO, p3=flaky).suspects(reruns=reruns, convicted={"p3"}) == []


# Clearing


@pytest.mark.parametrize(
    ("scripts", "cleared"),
    [
        ({**TWO, "p3": sound}, True),
        ({"p3": sound}, True),  # the bits that its peers gave
        ({"p1": always(7), "p3": always(7)}, True),  # all have been upgraded
        ({"p1": faulty, "p3": faulty}, True),  # so much so that an accuser gives its bits
        ({"p3": always(7)}, False),
        ({"p3": faulty}, False),
        ({"p3": faulty, "p9": faulty}, False),
        ({"p1": always(7), "p3": always(8)}, False),
        ({"p1": flaky, "p3": flaky}, False),
        ({"q1": always(7), "p3": always(7)}, False),
        (TWO, False),
    ],
)
def test_an_accusation_clears_only_on_agreement(scripts, cleared):
    accusations = standing(Court(**TWO, p3=faulty))
    assert bool(Court(**scripts).verdict(accusations=accusations).cleared) == cleared


def test_a_gap_or_another_config_clears_nothing():
    accusations = standing(Court(**TWO, p3=faulty))
    assert not Court("threads=1", **TWO, p3=sound).verdict(accusations=accusations).cleared
    court = Court(**TWO, p3=sound)
    court.observations[-1] = structs.replace(court.observations[-1], status=Status.TIMEOUT)
    assert not court.verdict(accusations=accusations).cleared


def test_two_suspects_do_not_clear_each_other():
    accusations = standing(Court(**TWO, p3=sound, p4=faulty, p5=faulty))
    assert not Court(p4=always(7), p5=always(7)).verdict(accusations=accusations).cleared


def test_an_unsteady_device_is_not_cleared_by_a_lucky_sweep():
    def lucky(process, flags, runs):
        return (flaky if process > 1 else sound)(process, flags, runs)

    accusations = standing(Court(**TWO, p3=flaky))
    verdict = Court(**TWO, p3=lucky).verdict(accusations=accusations)
    assert not verdict.cleared
    assert [each.id for each in verdict.findings] == [accusations[0].suspect.finding.id]
    assert not Court(**TWO, p3=sound).verdict(accusations=accusations, reruns=None).cleared
    assert Court(**TWO, p3=sound).verdict(accusations=accusations).cleared
