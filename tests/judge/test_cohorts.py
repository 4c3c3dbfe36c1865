from hypothesis import given, settings
from hypothesis import strategies as st

from samebits import ConfigSummary, Status
from samebits_daemon.judge.assessment import assess
from samebits_daemon.judge.cohorts import CohortFinder
from samebits_daemon.judge.summary.totals import SweepTotals
from samebits_daemon.judge.verdict import judge
from samebits_daemon.model.cases import Traits
from samebits_daemon.model.evidence import Runs
from samebits_daemon.model.outcomes import UNOBSERVED, CheckObservations, Outcome
from tests.judge.evidence_builder import EvidenceBuilder
from tests.store.examples import device, sweep

CONFIGS = ("default", "deterministic")
DEVICES = {
    name: device(name, vendor=name[0], peer_group=name[0])
    for name in ("a1", "b1", "a2", "a3", "a4", "a5", "a6", "b2", "b3", "c1")
}
LANES = [(name, config) for config in CONFIGS for name in DEVICES]
UNITS = st.sampled_from([(0,)] * 6 + [(1,), (4,), (9000,), (0, 1), "lost", "missing"])


def in_columns(builder, units):
    outcomes, numbers = {}, []
    for lane in LANES:
        if units(lane) == "missing":
            numbers.append(UNOBSERVED)
            continue
        status, runs = Status.LOST, Runs()
        if units(lane) != "lost":
            status, runs = Status.OK, builder.observed(lane[0], *units(lane)).runs
        outcome = Outcome(builder.case.id, builder.reference.check, status, "", runs)
        numbers.append(outcomes.setdefault(outcome, len(outcomes) + 1))
    by_number = {number: outcome for outcome, number in outcomes.items()}
    return CheckObservations(LANES, numbers, [0.5] * len(LANES), by_number)


def judged(evidence):
    assessment = assess(evidence, judge)
    verdict, totals = assessment.conclusion, SweepTotals(DEVICES.values(), "a1")
    totals.add(evidence.case, verdict.observations, verdict.findings, evidence.cohorts)
    summed = totals.onto(sweep(configs=tuple(ConfigSummary(name=name) for name in CONFIGS)))
    units = {each.runs: each.error_units for each in verdict.observations}
    return verdict.findings, assessment.needs, units, summed, totals.without_evidence()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.fixed_dictionaries({(group, config): UNITS for group in "abc" for config in CONFIGS}),
    st.dictionaries(st.sampled_from(LANES), UNITS, max_size=2),
    st.booleans(),
    st.sampled_from([0.0, None]),
)
def test_judging_by_cohort_changes_no_finding_need_or_total(of_groups, strays, random, floor):
    builder = EvidenceBuilder(*CONFIGS, devices=DEVICES, traits=Traits(random=random), floor=floor)
    columns = in_columns(builder, lambda lane: strays.get(lane, of_groups[lane[0][0], lane[1]]))
    cohorts = CohortFinder(DEVICES.values()).of(columns)
    assert len(cohorts.sizes) <= 3 + len(strays)
    one_by_one = judged(builder.evidence(observations=list(columns)))
    assert judged(builder.evidence(observations=columns, cohorts=cohorts)) == one_by_one
