"""The options in the commands that reports suggest."""

from samebits import Explanation, Kind
from samebits_daemon.report.commands import next_commands
from samebits_daemon.report.page.sweep import sweep_page
from samebits_daemon.report.terminal.explanation import explanation_text
from samebits_daemon.report.terminal.sweep import report_text
from tests.report.fleets import grid_of, seen
from tests.report.reports import console, report
from tests.store.examples import finding, sweep

ON_RAY = sweep(id="s1", ray="head:6379", interpreters={"next": "/my envs/next"})


def test_only_commands_that_run_cases_get_the_cluster_and_the_pythons():
    fleet = "--ray head:6379 --python 'next=/my envs/next'"
    assert next_commands("f1", ON_RAY, None) == [
        f"samebits explain f1 --sweep s1 {fleet}",
        f"samebits repro f1 -o repro-f1 --sweep s1 {fleet}",
        "samebits waive f1 --reason '' --expires 30d",
    ]


def test_a_daemon_needs_only_its_address():
    assert next_commands("f1", ON_RAY, "[::1]:7447") == [
        "samebits explain f1 --sweep s1 --server '[::1]:7447'",
        "samebits repro f1 -o repro-f1 --sweep s1 --server '[::1]:7447'",
        "samebits waive f1 --reason '' --expires 30d --server '[::1]:7447'",
    ]


def test_a_command_in_a_note_names_the_daemon():
    notes = ("See `samebits suspects`.",)
    wanted = "`samebits suspects --server host:1`"
    assert wanted in report_text(report(notes=notes), console(), server="host:1")
    assert wanted in sweep_page(grid_of([seen()], notes=notes), server="host:1")


def test_an_explanation_gives_the_whole_command_that_measures_nondet_tol():
    found = finding(kind=Kind.NOT_REENTRANT, workload="pool[2d]")
    explanation = Explanation(sweep="s1", finding=found, reproduced=True, message="It showed.")
    text = explanation_text(console(40), explanation, ["--ray", "head:6379"])
    assert text.endswith(": samebits tolerances s1 --match 'pool[[]2d]' --ray head:6379\n")
