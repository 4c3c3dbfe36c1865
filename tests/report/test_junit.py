from xml.etree.ElementTree import fromstring

from hypothesis import example, given, settings
from hypothesis import strategies as st

from samebits import Check, Severity, State, Status
from samebits_daemon.report.exports.junit import junit_xml
from tests.report.fleets import MARKUP, grid_of, seen, troubled
from tests.store.examples import finding


def parsed(grid, fail_on=Severity.ERROR):
    return fromstring(junit_xml(grid, fail_on=fail_on).encode())


def outcomes(root):
    return {
        test.get("name"): [child.tag for child in test if child.tag != "system-out"]
        for test in root.iter("testcase")
    }


def test_each_outcome_has_its_element():
    root = parsed(troubled())
    assert outcomes(root).items() >= {
        "wrong [default, a/cpu]": ["failure"],
        "wrong [default, b/cpu]": [],
        "excused [default, a/cpu]": [],
        "racy [default, c/odd]": [],
        "refused [default, a/cpu]": ["skipped"],
        "workload odd [default, a/cpu]": ["error"],
        "sound [default, a/cpu]": [],
        "sound [default, a/cpu] unsupported": ["skipped"],
        "problem 1": ["error"],
        "device gone/odd": ["skipped"],
    }.items()  # fmt: skip
    (failure,) = root.iter("failure")
    assert (failure.get("type"), failure.get("message")) == ("inaccurate", "wrong: odd")
    assert "samebits explain e1" in failure.text
    assert outcomes(parsed(troubled(), Severity.WARNING))["racy [default, c/odd]"] == ["failure"]


def test_what_was_not_judged_does_not_pass():
    root = parsed(grid_of([seen()], state=State.FAILED, error="Ray went away"))
    assert list(outcomes(root).values()) == [["error"], ["skipped"]]
    assert "Ray went away" in root.find(".//error").get("message")


@settings(max_examples=25)
@example(MARKUP)
@given(st.text(st.characters(exclude_categories=())))
def test_it_is_well_formed_whatever_the_text(text):
    root = parsed(troubled(text))
    assert (root.get("failures"), root.get("errors")) == ("1", "7")


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(Check), st.sampled_from(Status))),
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(Severity), st.booleans())),
    st.sampled_from([State.COMPLETE] * 6 + list(State)),
    st.sampled_from([(), (), ("a card is missing",)]),
    st.sampled_from(Severity),
)
def test_it_agrees_with_the_exit_status_and_its_own_counts(ran, found, state, problems, fail_on):
    grid = grid_of(
        [seen(name, status, check=check) for name, check, status in ran],
        [finding(workload=name, severity=s, waiver="w" * waived) for name, s, waived in found],
        state=state,
        problems=problems,
    )
    root, status = parsed(grid, fail_on), grid.report.exit_status(fail_on)
    assert (root.get("failures") != "0") == (status == 1)
    assert status == 1 or (root.get("errors") != "0") == (status != 0)
    assert len(outcomes(root)) == int(root.get("tests"))  # no two share a name
    for element in (root, *root):
        counted = [int(element.get(name)) for name in ("tests", "failures", "errors", "skipped")]
        tags = ("testcase", "failure", "error", "skipped")
        assert counted == [len(element.findall(f".//{tag}")) for tag in tags]
