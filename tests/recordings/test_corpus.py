"""Ordinary scripts with one planted cause each. `corpus/cases.toml` has the right answers."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from tests.recordings.shell import answer, free_port, run, samebits

CORPUS = Path(__file__).with_name("corpus")
CASES = tomllib.loads((CORPUS / "cases.toml").read_text())
# `make test` runs a few, and confirms the cure in the README. The rest are left to `make test-all`.
KINDS = ("race_checkpoint", "numpy_dataset", "worker_sample", "empty_padding", "ddp_race")
QUICK = {"worker_sample", "ddp_race"}
QUICK_TWINS = {"race_router"}


def cases(quick, names=CASES):
    return [pytest.param(name, marks=[] if name in quick else [pytest.mark.slow]) for name in names]


def command(name):
    return [word.replace("{port}", str(free_port())) for word in CASES[name]["command"]]


def marked_line(name, mark):
    lines = (CORPUS / f"{name}.py").read_text().splitlines()
    (number,) = (at for at, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))
    return f"{name}.py:{number}"


def assert_is_right(found, name):
    case, op = CASES[name], found["first_op"]
    assert (found["identical"], found["cause"]) == (False, case["cause"]), found
    assert (op["step"], op["rank"]) == (case["step"], case.get("rank", 0))
    assert (case.get("op", "") in op["name"], op["backward"]) == (True, case["backward"])
    if case["cause"] == "uninitialised_memory":  # the op is the one that read it
        assert marked_line(name, "planted") in found["message"]
    else:
        assert op["source"] == marked_line(name, "planted")


@pytest.mark.parametrize("name", cases(QUICK, KINDS))
def test_two_runs_alone_give_the_line_step_rank_and_cause(name):
    found = answer(CORPUS, "trace", "--no-fixes", *command(name), status=1)
    assert_is_right(found, name)
    assert found["fixes"] == found["tried"] == []


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", cases(quick=()))
def test_trace_names_the_cause_and_confirms_its_cure(name):
    case, found = CASES[name], answer(CORPUS, "trace", *command(name), status=1)
    assert_is_right(found, name)
    cures = [[case[key]] for key in ("cure", "then_cure") if key in case]
    assert ([list(fix["flags"]) for fix in found["fixes"]], found["cured"]) == (cures, bool(cures))
    later = [(each["cause"], each["step"], each["first_op"]["source"]) for each in found["later"]]
    if "then" in case:
        assert later == [(case["then"], case["then_step"], marked_line(name, "then"))]
    else:
        assert later == []


@pytest.mark.parametrize("name", cases(QUICK_TWINS))
def test_a_clean_twin_is_identical_and_ends_with_its_untraced_bits(name):
    def digests(text):
        return sorted(re.findall(r"digest (?:\d )?[0-9a-f]{64}", text))

    untraced = digests(run(CORPUS, *command(name), "--clean").stdout)
    traced = samebits(CORPUS, "trace", "--json", *command(name), "--clean")
    assert json.loads(traced.stdout)["message"].startswith("Identical: ")
    assert untraced
    assert digests(traced.stderr) == sorted(untraced * 2)
