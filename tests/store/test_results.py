import itertools
import math
from dataclasses import replace
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from samebits import (
    Check,
    InvalidRequestError,
    Kind,
    Observation,
    Severity,
    Status,
    UnavailableError,
)
from samebits_daemon.model.cases import Traits, WorkloadInfo
from samebits_daemon.model.evidence import (
    DISTANCE_METHOD,
    Difference,
    Disagreement,
    Measured,
    Reference,
    Runs,
)
from samebits_daemon.store import Store
from samebits_daemon.store.db.codec import pack_runs, unpack_runs
from tests.store.examples import PLAN, case, digest, finding, observed, sweep

digests = st.integers(0, 3).map(digest) | st.sampled_from(["", "abc", digest(0).upper()])
numbers = st.floats(allow_nan=False)
any_runs = st.builds(
    Runs,
    count=st.integers(0, 1000),
    digests=st.lists(digests, max_size=3).map(tuple),
    kept=st.lists(digests, max_size=2).map(tuple),
    differed_in_process=st.booleans(),
    canonical=digests,
    nondet_tol=st.none() | numbers,
    disagreement=st.none()
    | st.builds(Disagreement, analytical=numbers, numerical=numbers, allowed=numbers),
)


@settings(derandomize=True, deadline=None, database=None)
@given(any_runs, st.text())
def test_any_runs_survive_packing(runs, reason):
    assert unpack_runs(runs.count, *pack_runs(runs, reason)) == (runs, reason)


def test_frozen_cases(store):
    first, second = case(sample=0), case(sample=1)
    assert (store.cases.get_workloads("o"), store.cases.get_frozen("o")) == (None, {})
    store.cases.put_workloads("o", [WorkloadInfo(name="matmul", only=())])
    store.cases.put_frozen("o", {("matmul", ""): (second, first), ("matmul", "float16"): (first,)})
    store.cases.put_frozen("o", {("matmul", "float16"): ()})
    tried = replace(first, traits=Traits(random=True))
    store.sweeps.create_sweep(sweep(), PLAN)
    store.cases.set_cases("s1", [case("new"), tried])
    assert store.cases.get_workloads("o") == (WorkloadInfo(name="matmul", only=()),)
    assert store.cases.get_frozen("o") == {
        ("matmul", ""): (second, tried),
        ("matmul", "float16"): (),
    }
    assert store.cases.get_frozen("other") == {}
    assert store.cases.get_cases("s1") == [case("new"), tried]


def test_references_and_distances(store):
    plain = Reference(case="c", check=Check.BACKWARD, device="a/cpu", digest=digest(1))
    perturbed = replace(plain, floors={"out": math.inf})
    store.measures.put_references("o", [plain])
    store.measures.put_references("o", [perturbed])
    assert store.measures.get_references("o", ["c", "d"]) == {("c", Check.BACKWARD): perturbed}
    assert store.measures.get_references("other", ["c"]) == {}
    far = Difference(
        output="0", dtype="float32", size=4, differing=1, max_abs=math.inf, index=(1,), scale=2.0
    )
    current = {
        ("a", "b"): Measured((far,), DISTANCE_METHOD),
        ("a", "c"): Measured((), DISTANCE_METHOD),
    }
    store.measures.put_distances(current | {("a", "d"): Measured((far,), DISTANCE_METHOD - 1)})
    assert store.measures.get_distances(["a", "b"]) == current


def test_the_judge_gets_every_case_and_may_write_meanwhile(store):
    cases = [case(sample=number) for number in range(1200)]
    store.cases.put_frozen(
        "o", {("matmul", ""): cases[::-1]}
    )  # keys in another order than the sweep's
    for id in ("s1", "s2"):
        store.sweeps.create_sweep(sweep(id), PLAN)
        store.cases.set_cases(id, cases)
        for config in ("default", "mixed"):
            store.evidence.add_observations(id, [observed(one, config=config) for one in cases[1:]])
    seen = []
    for one, checks in store.evidence.checks_by_case("s1"):
        seen.append((one, list(checks.get(Check.FORWARD, ()))))
        if one.sample == 700:
            units = dict.fromkeys(checks[Check.FORWARD].outcomes, math.inf)
            store.evidence.set_error_units("s1", units)
    assert seen == [(cases[0], [])] + [
        (one, [observed(one), observed(one, config="mixed")]) for one in cases[1:]
    ]
    judged = [
        one for one in store.observations.list_observations("s1") if one.error_units is not None
    ]
    assert [(one.sample, one.config, one.error_units) for one in judged] == [
        (700, "default", math.inf),
        (700, "mixed", math.inf),
    ]


def test_lanes_that_agree_share_their_error_units_and_the_others_keep_their_own(store):
    store.sweeps.create_sweep(sweep(), PLAN)
    store.cases.set_cases("s1", [case()])
    units = {f"d{number}": 0.5 for number in range(250)} | {"far": 9.0, "undecided": None}
    judged = [observed(case(), device=name, error_units=each) for name, each in units.items()]
    judged.append(observed(case(), device="gone", status=Status.LOST))
    store.evidence.add_observations("s1", judged)
    listed = {each.device: each.error_units for each in store.observations.list_observations("s1")}
    assert listed == units | {"gone": None}
    assert list(store.evidence.observations_by_case("s1")) == [(case(), judged)]


def test_an_observation_in_public_form_is_a_gap_once(store):
    store.sweeps.create_sweep(sweep(), PLAN)
    store.cases.set_cases("s1", [case()])
    runs = Runs(count=3, digests=(digest(1), digest(2)), nondet_tol=0.5)
    crash = observed(case(), status=Status.CRASHED, reason="SIGSEGV", runs=runs)
    for _ in range(2):
        store.evidence.add_observations("s1", [crash, observed(case(), check=Check.BACKWARD)])
    store.evidence.add_observations("s1", [], {("a/cpu", "default"): {"threads": 2}})
    assert store.get_report("latest").gaps == (
        Observation(
            suite="mine",
            workload="matmul",
            dtype="float32",
            check=Check.FORWARD,
            config="default",
            device="a/cpu",
            status=Status.CRASHED,
            reason="SIGSEGV",
            runs=3,
            digests=runs.digests,
            inputs_digest=case().inputs,
            seconds=0.25,
            flags={"threads": 2},
            nondet_tol=0.5,
        ),
    )


CHOICES = {
    "checks": [Check.FORWARD, Check.BACKWARD],
    "configs": ["default", "mixed"],
    "devices": ["a/cpu", "b/cpu"],
    "dtypes": ["float32", "bfloat16"],
}
WORKLOADS = ["conv1d", "conv_2d", "it's"]


@pytest.fixture(scope="module")
def filled(tmp_path_factory, databases):
    with databases() as url, Store(tmp_path_factory.mktemp("filled"), url) as store:
        for id in ("s0", "s1", "s2"):
            store.sweeps.create_sweep(sweep(id), PLAN)
            store.cases.set_cases(id, [case(w, d) for w in WORKLOADS for d in CHOICES["dtypes"]])
            grid = itertools.product(*CHOICES.values(), WORKLOADS)
            for number, (check, config, device, dtype, workload) in enumerate(grid):
                where = {"check": check, "config": config}
                status = list(Status)[number % 5]
                one = observed(case(workload, dtype), device=device, status=status, **where)
                store.evidence.add_observations(id, [one])
                kind, severity = list(Kind)[number % 2], list(Severity)[number % 5 % 3]
                what = {"workload": workload, "dtype": dtype, "kind": kind, "severity": severity}
                store.findings.put_findings(
                    id, [finding(str(number), devices=(device,), **where, **what)]
                )
        yield store


def filters(**choices):
    every = CHOICES | choices | {"match": ["conv*", "conv?d", "it's", "CONV*", "%"]}
    lists = {name: st.lists(st.sampled_from(some), max_size=2) for name, some in every.items()}
    return st.fixed_dictionaries({}, optional=lists)


def passes(item, chosen):
    singular = {"statuses": "status", "severities": "severity"}

    def accepts(name, value):
        if name == "match":
            return fnmatchcase(item.workload, value)
        if name == "devices" and hasattr(item, "devices"):
            return value in item.devices
        return getattr(item, singular.get(name, name[:-1])) == value

    return all(any(accepts(name, v) for v in some) for name, some in chosen.items() if some)


def paged(page, size, chosen):
    items, token = page("s1", size, **chosen)
    while token:
        more, token = page("s1", size, token, **chosen)
        assert more, "a token led to an empty page"
        items += more
    return items


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(filters(statuses=list(Status)), st.integers(1, 20))
def test_filtered_pages_of_observations_add_up(filled, chosen, size):
    everything = list(filled.observations.list_observations("s1"))
    assert len(everything) == 48
    expected = [one for one in everything if passes(one, chosen)]
    assert paged(filled.observations.page_observations, size, chosen) == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(filters(kinds=list(Kind)[:3], severities=list(Severity)), st.integers(1, 20))
def test_filtered_pages_of_findings_add_up(filled, chosen, size):
    everything = list(filled.findings.list_findings("s1"))
    assert len(everything) == 48
    assert everything == sorted(everything, key=lambda one: (-one.severity.rank, int(one.id)))
    expected = [one for one in everything if passes(one, chosen)]
    assert paged(filled.findings.page_findings, size, chosen) == expected


def test_bad_tokens_sizes_and_filters_are_refused(filled):
    _, of_findings = filled.findings.page_findings("s0", 1)
    _, of_observations = filled.observations.page_observations("s0", 1)
    for token in ("x", of_findings, of_observations, "sweeps." + "9" * 30, "\udc80"):
        for page in (filled.findings.page_findings, filled.observations.page_observations):
            with pytest.raises(InvalidRequestError, match="page token"):
                page("s1", 1, token)
        with pytest.raises(InvalidRequestError, match="page token"):
            filled.sweeps.page_sweeps(1, token)
    with pytest.raises(InvalidRequestError, match="at least 1"):
        filled.findings.page_findings("s1", 0)
    with pytest.raises(InvalidRequestError, match="unknown severity 'eror': did you mean 'error'"):
        filled.findings.list_findings("s1", severities=["eror"])


def test_a_finding_is_replaced_by_id(store):
    store.sweeps.create_sweep(sweep(), PLAN)
    store.findings.put_findings("s1", [finding("a"), finding("b")])
    worse = finding("b", severity=Severity.ERROR, error_units=math.inf)
    store.findings.put_findings("s1", [worse])
    assert list(store.findings.list_findings("s1")) == [worse, finding("a")]


def test_an_observation_takes_under_45_bytes(tmp_path):
    cases = [case(sample=number) for number in range(200)]
    with Store(tmp_path) as store:
        store.sweeps.create_sweep(sweep(), PLAN)
        store.cases.set_cases("s1", cases)
        for node in range(100):
            batch = [observed(one, device=f"{node}/cpu", error_units=0.7) for one in cases]
            store.evidence.add_observations("s1", batch)
    assert (tmp_path / "store.sqlite").stat().st_size / 20_000 < 45


def test_a_batch_that_fails_leaves_nothing_and_can_be_given_again(store):
    store.sweeps.create_sweep(sweep(), PLAN)
    store.cases.set_cases("s1", [case()])
    store.evidence.add_observations("s1", [observed(case())])
    good = observed(case(), device="b/cpu")
    with pytest.raises(UnavailableError, match=r"(?i)not.null"):
        store.evidence.add_observations(
            "s1", [good, structs.replace(good, runs=Runs(count=None), config="mixed")]
        )
    assert [one.device for one in store.observations.list_observations("s1")] == ["a/cpu"]
    store.evidence.add_observations("s1", [good])
    assert [one.device for one in store.observations.list_observations("s1")] == ["a/cpu", "b/cpu"]
