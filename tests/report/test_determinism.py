import csv
import io
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from samebits import Check, Status
from samebits_daemon.report.columns import one_each
from samebits_daemon.report.exports.determinism import csv_table, markdown_table
from samebits_daemon.report.words import one_line
from tests.report.fleets import MARKUP, cards, grid_of, seen, troubled


def rows(grid):
    return list(csv.DictReader(io.StringIO(csv_table(grid))))


@pytest.mark.parametrize(
    ("observations", "result"),
    [
        ([seen()], "0 of 6 runs differed"),
        ([seen(), seen(sample=1)], "0 of 12 runs differed"),
        ([seen(results=6)], "5 of 6 runs differed"),
        ([seen(results=3)], "at least 2 of 6 runs differed"),
        ([seen(runs=1)], "not compared: one run each"),
        ([seen(status=Status.REFUSED)], "did not run: 1 refused"),
        ([seen(), seen(status=Status.CRASHED, runs=2)], "0 of 6 runs differed; 1 crashed"),
    ],
)
def test_it_says_what_was_seen_and_no_more(observations, result):
    grid = grid_of(observations)
    assert [row["result"] for row in rows(grid)] == [result]
    assert result in markdown_table(grid)
    assert "deterministic" not in (markdown_table(grid) + csv_table(grid)).lower()


def test_it_says_where_the_runs_differed():
    racy = seen(results=6, check=Check.BACKWARD, dtype="float16", error_units=3.5)
    grid = grid_of([seen(), racy, seen(config="strict", status=Status.REFUSED)])
    assert (
        "| `matmul` | **at least 5 of 12 runs differed** (backward in `float16`)"
        " | did not run: 1 refused |"
    ) in markdown_table(grid)
    differed, refused = rows(grid)
    names = ("runs", "runs_differed_at_least", "checks_differed", "dtypes_differed", "refused")
    assert [differed[name] for name in names] == ["12", "5", "backward", "float16", "0"]
    assert [refused[name] for name in names] == ["0", "", "", "", "1"]


def test_csv_keeps_every_device_where_markdown_folds_them():
    devices = cards(41)
    observations = [seen(device=one.id) for one in devices]
    listed = rows(grid_of(observations, devices=devices, columns=one_each))
    assert [row["device"] for row in listed] == [one.id for one in devices]
    assert markdown_table(grid_of(observations, devices=devices)).count("\n## ") == 3


def test_markdown_names_what_was_not_examined():
    text = markdown_table(troubled())
    assert "problem odd" in text
    assert "gone/odd was expected, and absent" in text


@given(st.text("=+-@\t\r\n ,;\"'|A1(\uff1d\0", min_size=1))
def test_no_field_of_the_csv_is_a_formula(name):
    text = csv_table(grid_of([seen(name, config=name, device=name, suite=name)]))
    header, row = csv.reader(io.StringIO(text))
    assert len(row) == len(header)
    for delimiter in ",;":
        for fields in csv.reader(io.StringIO(text), delimiter=delimiter):
            assert not [field for field in fields if re.match(r"\s*[-=+@\uff1d]", field)]


@example(MARKUP)
@example("[a](http://b) ![c](d) **e** _f_ ~~g~~ \\| www.h.com")
@given(st.text("`|\\<>&[]()*_~#!:;-. \nab", min_size=1).filter(str.strip))
def test_a_name_in_markdown_renders_as_itself(name):
    source = markdown_table(grid_of([seen(name, config=name, device=name)], problems=(name,)))
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} <= {"text", "code_inline"}
    texts = ["".join(child.content for child in children) for children in inline]
    assert texts[-4:] == ["Workload", one_line(name), one_line(name), "0 of 6 runs differed"]
    assert texts.count(one_line(name)) == 4
