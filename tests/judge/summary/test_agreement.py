import io
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from samebits import ConfigSummary, Report
from samebits_daemon.judge.summary.agreement import Agreements
from samebits_daemon.judge.summary.totals import SweepTotals
from samebits_daemon.report.terminal.screen import Screen, to_text
from samebits_daemon.report.terminal.suspects import agreement
from tests.judge.evidence_builder import DEVICES
from tests.judge.scripted_peers import BIT, ScriptedPeers, always, in_processes, once, sound
from tests.store.examples import sweep


def classes(*checks, random=False):
    """Each check is a letter for each of c1, n1, n2 and n3: its result, or a dash for none."""
    agreements = Agreements(list(DEVICES.values()))
    for check in checks:
        results = {d: result for d, result in zip(DEVICES, check, strict=True) if result != "-"}
        agreements.add(results, random=random)
    return {" ".join(each.devices): each.compared for each in agreements.summary()}


def tallied(*courts):
    devices = courts[0].context.devices
    totals = SweepTotals(devices.values(), next(iter(devices)))
    for scripted in courts:
        verdict = scripted.verdict()
        totals.add(scripted.case, verdict.observations, verdict.findings)
    summed = totals.onto(sweep(configs=(ConfigSummary(name="default"),)))
    return Report(sweep=summed, devices=tuple(devices.values()))


def test_one_difference_parts_devices_and_the_largest_class_comes_first():
    assert list(classes("aaaa", "abbb", "aaaa").items()) == [("n1 n2 n3", 3), ("c1", 3)]


def test_a_gap_is_never_agreement():
    assert classes("aaaa", "aaa-") == {"c1 n1 n2 n3": 1}
    assert classes("aaa-", "aaa-") == {"c1 n1 n2": 2}
    assert classes("aa--", "--aa") == {"c1 n1": 1, "n2 n3": 1}
    assert classes("aaaa", "abb-") == {"n1 n2": 2, "c1": 2, "n3": 1}
    assert classes("a---") == {}


def test_a_random_case_joins_and_parts_peers_only():
    assert classes("abbb", random=True) == {"n1 n2 n3": 1, "c1": 1}
    assert classes("abcc", random=True) == {"n2 n3": 1, "c1": 1, "n1": 1}


@given(st.lists(st.text("ab-", min_size=4, max_size=4), max_size=6))
def test_no_class_holds_two_that_differed_or_were_never_compared(checks):
    for names, compared in classes(*checks).items():
        places = [list(DEVICES).index(name) for name in names.split()]
        for one, other in combinations(places, 2):
            assert not any({check[one], check[other]} == {"a", "b"} for check in checks)
            assert compared == sum(all(check[p] != "-" for p in places) for check in checks) > 0


def test_a_race_parts_nobody_but_an_unsteady_suspect_stands_alone():
    race_free = ScriptedPeers(p1=sound, p2=sound, p3=sound)
    race = ScriptedPeers(p1=once, p2=in_processes(0), p3=always(BIT))
    (config,) = tallied(race_free, race).sweep.configs
    assert [(each.devices, each.compared) for each in config.agreement] == [(("p1", "p2", "p3"), 1)]
    (config,) = tallied(race_free, ScriptedPeers(p1=sound, p2=sound, p3=once)).sweep.configs
    assert [each.devices for each in config.agreement] == [("p1", "p2"), ("p3",)]


def test_a_peer_stands_in_for_a_suspect_reference_device_in_the_ratio_and_the_report_shows_it():
    report = tallied(ScriptedPeers(p1=always(BIT), p2=sound, p3=sound, p4=sound))
    (cpu,) = report.sweep.configs[0].divergence
    assert (cpu.devices_differed, cpu.devices_compared) == (1, 3)
    console = Console(file=io.StringIO(), width=100)
    section = agreement(Screen(console, everything=False), report)
    assert to_text(console, section.draw(section.size)) == (
        "bits     under default: p2, p3, p4 agree in 1 check; p1 is alone\n"
    )
