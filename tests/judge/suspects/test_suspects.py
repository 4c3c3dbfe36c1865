"""Which of a group of peers is the odd one."""

from dataclasses import replace

import pytest
from msgspec import structs

from samebits import Check
from samebits_daemon.judge.evidence import NewReference
from samebits_daemon.model.cases import Traits
from samebits_daemon.model.evidence import Variant
from tests.judge.evidence_builder import off_by
from tests.judge.faults import TWO, earlier, faulty, flaky, rating
from tests.judge.scripted_peers import BIT, ScriptedPeers, always, in_processes, once, sound, unless


def test_one_bit_on_one_of_three_is_an_error_that_names_it_alone():
    (found,) = ScriptedPeers(**TWO, p3=faulty).verdict().findings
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
    scripted = ScriptedPeers(**TWO, p3=script)
    (found,) = scripted.verdict().findings
    assert (found.kind, found.devices, found.persistence) == (
        "suspect_device",
        ("p3",),
        persistence,
    )
    assert {need.device for need in scripted.reruns} == {"p1", "p3"}


def test_a_rare_fault_gets_longer_reruns():
    def rare(process, flags, runs):
        return [BIT * (run == 150 or (process, run) == (0, 1)) for run in range(runs)]

    assert ScriptedPeers(**TWO, p3=rare).suspects() == [("p3", "unsteady")]


def test_peers_that_agree_are_not_rerun():
    scripted = ScriptedPeers(**TWO, p3=sound, q1=always(2), q2=always(2))
    assert scripted.findings() == [("device_mismatch", "info", "q1", "q2", "p1")]
    assert not scripted.reruns


def test_another_architecture_is_never_a_suspect():
    assert ScriptedPeers(**TWO, p3=sound, q1=always(9000)).suspects() == []


def test_each_of_a_minority_is_named():
    scripted = ScriptedPeers(**TWO, p3=sound, p4=faulty, p5=faulty)
    assert scripted.suspects() == [("p4", "persistent"), ("p5", "persistent")]


def test_two_that_agree_outweigh_any_number_that_each_differ():
    assert len(ScriptedPeers(**TWO, p3=always(1), p4=always(2), p5=always(3)).suspects()) == 3


def test_two_installs_on_one_device_count_once():
    scripted = ScriptedPeers(**{"p1": faulty, "p1@new": faulty, "p2": sound})
    scripted.context.devices["p1@new"] = replace(
        scripted.context.devices["p1@new"], interpreter="new"
    )
    assert scripted.suspects() == []


def test_a_random_case_is_held_against_peers():
    scripted = ScriptedPeers(
        **TWO, p3=faulty, q1=always(9000), more={"traits": Traits(random=True)}
    )
    assert scripted.findings(reference=None) == [("suspect_device", "error", "p3")]


@pytest.mark.parametrize("check", [Check.BACKWARD, Check.GRADCHECK, Check.GRADGRADCHECK])
def test_the_gradient_checks_name_suspects_and_report_ties(check):
    three, two = ScriptedPeers(**TWO, p3=faulty), ScriptedPeers(p1=sound, p2=faulty)
    three.check = two.check = check
    assert three.findings() == [("suspect_device", "error", "p3")]
    assert two.findings() == [("device_mismatch", "warning", "p2", "p1")]


@pytest.mark.parametrize(("form", "suspects"), [("split", ["p3"]), ("strided", [])])
def test_forms_are_compared_only_where_the_same_ones_ran(form, suspects):
    scripted = ScriptedPeers(**TWO, p3=faulty)
    scripted.check = Check.VARIANTS
    for place, each in enumerate(scripted.observations):
        name, results = form if each.device == "p3" else "split", each.runs.digests
        variants = (Variant(name=name, results=results, plain=results[0]),)
        scripted.observations[place] = structs.replace(
            each, runs=structs.replace(each.runs, variants=variants)
        )
    assert [found.devices[0] for found in scripted.verdict().findings] == suspects


def test_a_faulty_reference_device_causes_no_mismatch_for_the_others():
    scripted = ScriptedPeers(
        "default", "threads=1", p1=unless(faulty, threads=1), a1=sound, p2=sound, p3=sound
    )
    assert scripted.findings() == [("suspect_device", "error", "p1")]


def test_a_reference_that_the_suspect_made_is_made_again_by_a_peer():
    scripted = ScriptedPeers(p1=always(9000), p2=sound, p3=sound)
    scripted.verdict(reference=scripted.referenced(off_by(9000), device="p1"))
    assert NewReference("p2") in scripted.last.needs
    assert scripted.findings(reference=scripted.referenced(off_by(0), device="p2")) == [
        ("inaccurate", "error", "p1"),
        ("suspect_device", "error", "p1"),
    ]


def test_a_fault_under_two_configs_needs_fewer_reruns():
    scripted = ScriptedPeers("default", "deterministic", **TWO, p3=faulty)
    assert scripted.suspects() == [("p3", "persistent")] * 2
    assert len(scripted.reruns) == 4


# Ties


@pytest.mark.parametrize("more", [{}, {"p3": sound, "p4": faulty}, {"p3": always(2)}])
def test_a_tie_blames_nobody(more):
    found = ScriptedPeers(p1=sound, p2=faulty, **more).verdict().findings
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
    scripted = ScriptedPeers(p1=sound, p2=faulty)
    scripted.earlier_results = [
        earlier(name, scripted.digest(units), **how) for name, units, how in history
    ]
    assert [device for device, _ in scripted.suspects()] == suspects


def test_an_open_suspect_settles_a_tie():
    suspect_records = rating(ScriptedPeers(**TWO, p3=faulty))
    assert ScriptedPeers(p1=sound, p3=faulty).suspects(suspect_records=suspect_records) == [
        ("p3", "persistent")
    ]


def test_of_two_the_one_that_changes_its_own_answer_is_the_suspect():
    assert ScriptedPeers(p1=in_processes(0, 1), p2=sound).suspects() == [("p1", "transient")]
    assert ScriptedPeers(p1=sound, p2=flaky).suspects() == [("p2", "unsteady")]


def test_two_that_both_change_their_answers_show_a_race():
    scripted = ScriptedPeers(p1=in_processes(0, 1), p2=in_processes(2))
    assert {kind for kind, *_ in scripted.findings()} == {"nondeterministic"}
