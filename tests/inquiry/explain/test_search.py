"""The search, the candidates and the confidence, on plain values."""

from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits import Device, Fix
from samebits_daemon.inquiry.explain.confidence import all_clean, all_equal, runs_needed
from samebits_daemon.inquiry.explain.flag_search import Found, search
from samebits_daemon.inquiry.explain.flag_trials import FlagTrial
from samebits_daemon.model.configs import parse_flags
from samebits_daemon.model.flags.cures import CURES, Cure
from samebits_daemon.model.flags.values import FLAGS

NAMES = ("deterministic", "threads", "sdpa", "mkldnn", "mkl_cbwr", "cpu_isa")


def cures(*names):
    return [next(cure for cure in CURES if name in cure.flags) for name in names]


class World:
    """The finding goes once all the flags of any one remedy are set."""

    def __init__(self, *remedies, refused=(), flukes=(), slowdowns=None):
        self.remedies, self.refused, self.flukes = remedies, set(refused), set(flukes)
        self.slowdowns, self.looks = slowdowns or {}, []

    def cured(self, flags):
        return any(set(remedy) <= set(flags) for remedy in self.remedies)

    def failure(self, flags):
        return "refused: no such kernel" if self.refused & set(flags) else ""

    def is_gone(self, flags):
        self.looks.append(set(flags))
        return not self.failure(flags) and (self.cured(flags) or set(flags) == self.flukes)

    def confirm(self, flags):
        slowdown = sum(self.slowdowns.get(name, 1.0) for name in flags)
        return Fix(flags=flags, slowdown=slowdown, confidence=0.999) if self.cured(flags) else None

    def search(self, *names):
        search(cures(*names or NAMES), self, lambda _: None, found := Found())
        return found


def named(found):
    return [set(fix.flags) for fix in found.fixes]


def test_single_flags_come_fastest_first_and_no_combination_is_tried():
    world = World(["deterministic"], ["threads"], slowdowns={"deterministic": 3.0})
    assert named(world.search()) == [{"threads"}, {"deterministic"}]
    assert len(world.looks) == len(NAMES)


def test_that_no_flag_helps_costs_one_trial_more_than_the_flags():
    world = World()
    found = world.search()
    assert (found.fixes, len(found.tried), len(world.looks)) == ([], 7, 7)
    assert world.looks[-1] == set(NAMES)


@given(st.lists(st.sets(st.sampled_from(NAMES), min_size=1), min_size=1, max_size=3))
def test_a_remedy_is_always_found_and_no_flag_of_a_fix_is_spare(remedies):
    world = World(*remedies)
    fixes = named(world.search())
    assert fixes
    assert len(fixes) == len(set(map(frozenset, fixes)))
    for flags in fixes:
        assert world.cured(flags)
        assert not any(map(world.cured, combinations(flags, len(flags) - 1)))


def test_a_refusal_is_no_fix_and_spoils_no_combination():
    found = World(["deterministic"], ["threads", "sdpa"], refused=["deterministic"]).search()
    assert named(found) == [{"threads", "sdpa"}]
    assert found.notes == [
        "Under deterministic=true the case does not run (refused: no such kernel)."
    ]


def test_a_flag_that_passes_only_the_first_look_is_no_fix():
    found = World(flukes=["threads"]).search()
    assert found.fixes == []
    assert "threads=1" in found.tried


def test_giving_up_the_compiler_comes_last_and_its_own_flag_ends_the_search():
    world = World(["compile"], ["emulate_precision_casts"], slowdowns={"compile": 0.1})
    found = world.search("compile", "emulate_precision_casts", "threads")
    assert named(found) == [{"emulate_precision_casts"}, {"compile"}]
    assert found.notes == ["Not tried, since each would compile it again: threads=1."]


def test_a_narrower_flag_is_tried_only_if_the_broad_one_helps():
    assert named(World(["cpu_isa"], ["aten_isa"]).search("cpu_isa", "aten_isa"))[1:]
    idle = World()
    idle.search("cpu_isa", "aten_isa")
    assert idle.looks == [{"cpu_isa"}]


@pytest.mark.parametrize("cure", CURES, ids=lambda cure: ",".join(cure.flags))
def test_a_cure_is_valid_and_neither_hides_a_finding_nor_lowers_precision(cure: Cure):
    assert parse_flags(cure.flags) == cure.flags
    assert not {"nondet_tol", "warn_only"} & set(cure.flags)
    assert not any(value in FLAGS[name].lowers for name, value in cure.flags.items())


def test_flags_that_hold_already_or_do_not_apply_change_nothing():
    card = Device(id="c", node="n", vendor="nvidia", model="m", torch="t", features=("tf32",))
    trial = FlagTrial(card, {"threads": 2}, read_back={"tf32": "conv", "cudnn_benchmark": False})
    idle = {"cudnn_benchmark": False, "compile": False, "mkldnn": False, "max_autotune": False}
    assert trial.changed_by(idle | {"tf32": False}) == {"tf32": False}


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=5), st.integers(1, 4))
def test_confidence_is_the_share_of_deals_that_would_not_look_clean(before, runs):
    pooled = [*before, *"a" * runs]
    deals = list(combinations(pooled, runs))
    clean = sum(len(set(deal)) == 1 for deal in deals) / len(deals)
    assert all_equal(Counter(before), Counter(a=runs)) == pytest.approx(1 - clean)
    only_a = sum(set(deal) == {"a"} for deal in deals) / len(deals)
    race_free = before.count("a")
    assert all_clean(len(before) - race_free, race_free, runs) == pytest.approx(1 - only_a)


def test_a_rare_race_needs_many_more_clean_runs():
    common, rare = Counter(range(20)), Counter(a=4990, b=10)
    assert runs_needed(common, 10**6) < 10
    needed = runs_needed(rare, 10**6)
    assert all_equal(rare, Counter(a=50)) < 0.2
    assert all_equal(rare, Counter(a=needed)) == 0.999
    assert needed < 7000
