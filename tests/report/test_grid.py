import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits import Check, Kind, Severity, State, Status
from samebits_daemon.report.columns import MOST_COLUMNS, folded
from samebits_daemon.report.grid import BINS, EDGES, CellKey, bin_of
from samebits_daemon.report.page.marks import cell_mark
from samebits_daemon.report.verdicts import judged
from tests.report.fleets import grid_of, seen, with_a_suspect
from tests.report.reports import report
from tests.store.examples import device, finding


def test_a_thousand_devices_fold_around_the_reference_and_the_suspect():
    grid = with_a_suspect()
    assert [(column.name, column.role) for column in grid.columns] == [
        ("a/cpu", "reference"),
        ("n9/gpu4", "suspect"),
        ("512 \N{MULTIPLICATION SIGN} H100", ""),
        ("510 \N{MULTIPLICATION SIGN} MI300X", ""),
    ]
    cells = [grid.cells[CellKey("mine", "matmul", "default", column)] for column in range(4)]
    # One crash among 512 is not outvoted.
    assert [cell_mark(cell, True) for cell in cells] == ["clean", "error", "broken", "clean"]


@given(
    st.lists(st.tuples(*[st.integers(0, 12)] * 3), min_size=1, max_size=60),
    st.sets(st.integers(0, 59), max_size=8),
)
def test_every_device_is_in_one_of_a_few_columns_with_distinct_names(kinds, suspected):
    devices = [
        device(f"n{n}/x", vendor=f"v{vendor}", model=f"m{model % 3}", peer_group=f"p{peers}")
        for n, (vendor, model, peers) in enumerate(kinds)
    ]
    suspects = {one.id for n, one in enumerate(devices) if n in suspected}
    findings = [finding(id, kind=Kind.SUSPECT_DEVICE, devices=(id,)) for id in suspects]
    columns = folded(report(findings, devices=devices))
    assert len({column.name for column in columns}) == len(columns) <= MOST_COLUMNS
    assert sorted(id for column in columns for id in column.devices) == sorted(
        one.id for one in devices
    )
    assert {id for c in columns if c.role == "suspect" for id in c.devices} == suspects


@given(st.floats(min_value=0))
def test_an_error_falls_between_the_edges_of_its_bin(units):
    bounds = [-1, 0, *EDGES, math.nextafter(math.inf, 0), math.inf]
    assert len(bounds) == BINS + 1
    assert bounds[bin_of(units)] < units <= bounds[bin_of(units) + 1]


def test_an_error_just_over_an_edge_is_in_the_next_bin():
    assert bin_of(math.nextafter(256, math.inf)) == bin_of(256) + 1


INFO = {"severity": Severity.INFO}


@pytest.mark.parametrize(
    ("observations", "findings", "fields", "mark"),
    [
        ([seen()], [], {}, "clean"),
        ([seen(status=Status.REFUSED)], [], {}, "declined"),
        ([seen(), seen(status=Status.TIMEOUT)], [], {}, "broken"),
        ([seen()], [], {"state": State.RUNNING}, "unjudged"),
        ([seen()], [], {"state": State.FAILED, "error": "Ray went away"}, "unjudged"),
        ([seen()], [], {"state": State.CANCELLED, "error": "cancelled"}, "unjudged"),
        ([seen(results=2, check=Check.GRADCHECK)], [], {}, "tolerated"),
        ([seen(results=2)], [], {}, "warning"),
        ([seen(results=2)], [finding(waiver="w")], {}, "waived"),
        ([seen()], [finding(kind=Kind.INACCURATE, undecided=True, **INFO)], {}, "undecided"),
        ([seen()], [finding(kind=Kind.CONFIG_MISMATCH, **INFO)], {}, "rounding"),
    ],
)
def test_only_what_ran_and_was_judged_looks_like_a_pass(observations, findings, fields, mark):
    grid = grid_of(observations, findings, **fields)
    (cell,) = grid.cells.values()
    assert cell_mark(cell, judged(grid.report.sweep)) == mark


def test_a_mismatch_is_not_held_against_the_device_compared_with():
    mismatch = finding(kind=Kind.DEVICE_MISMATCH, devices=("b/cpu", "a/cpu"))
    grid = grid_of([seen(), seen(device="b/cpu")], [mismatch])
    assert [cell.findings for _, cell in grid.in_order()] == [[], [mismatch]]


def test_endless_reasons_are_pooled_and_still_counted():
    gaps = [seen(status=Status.ERROR, reason=f"{n} " + "x" * 9000) for n in range(500)]
    (cell,) = grid_of(gaps).cells.values()
    assert cell.statuses() == {Status.ERROR: 500}
    assert sum(len(gap.reason) for gap in cell.gaps) < 9000
