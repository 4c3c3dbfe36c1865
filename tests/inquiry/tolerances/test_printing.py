import io
from dataclasses import replace

import pytest
import torch
from rich.console import Console

from samebits import Check, Status, Tolerance, Tolerances
from samebits_daemon.cli import main
from samebits_daemon.cli.commands.tolerances import _exit_status
from samebits_daemon.report.exports.tolerance_code import snippet
from samebits_daemon.report.terminal.tolerances import tolerances_text
from tests.known_cases import in_plain_torch

NAME = "a'\"\\ {0} [red]é\x1b[2J\nraise SystemExit #"
FORWARD = Tolerance(
    suite="mine",
    workload=NAME,
    dtype="float32",
    check=Check.FORWARD,
    config="default",
    vendor="cpu",
    model="One",
    device_type="cpu",
    devices=("cpu:a",),
    atol=0.001,
    rtol=0.0,
    against=("float64", "runs"),
)
NOTHING = {"atol": None, "rtol": None}
FOUND = Tolerances(
    sweep="0123abcd",
    margin=2.0,
    tolerances=(
        FORWARD,
        replace(FORWARD, model="Other", atol=0.01),
        replace(FORWARD, check=Check.BACKWARD, atol=0.0, rtol=1e-5),
        replace(FORWARD, dtype="bfloat16", atol=0.5),
        replace(FORWARD, check=Check.GRADCHECK, nondet_tol=0.001, **NOTHING),
        replace(FORWARD, workload="faulty"),
        replace(
            FORWARD, workload="faulty", model="Other", refusal=NAME, fault=True, finding="f00d"
        ),
    ),
    notes=(NAME,),
)


def run(kind):
    names = {}
    exec(snippet(kind, FOUND).encode("ascii"), names)
    return names


def test_the_assert_close_snippet_takes_the_widest_of_a_device_type_and_no_refused_one():
    made, key = run("assert_close"), (NAME, torch.float32, "forward", "default", "cpu")
    expected = torch.tensor([1.0, torch.nan])
    made["assert_close"](expected + 0.009, expected, *key)
    with pytest.raises(AssertionError, match="not close"):
        made["assert_close"](expected + 0.011, expected, *key)
    assert {key[0] for key in made["TOLERANCES"]} == {NAME}


def test_the_gradcheck_snippet_hands_nondet_tol_to_torch():
    def noisy(size):
        def function(x):
            (y := x * 1).register_hook(lambda gradient: gradient * (1 + size * torch.rand(())))
            return y

        x = torch.ones(3, dtype=torch.float64, requires_grad=True)
        key = (NAME, torch.float32, "gradcheck", "default", "cpu")
        return run("gradcheck")["gradcheck"](function, x, *key, atol=1, check_undefined_grad=False)

    assert noisy(0.0009)
    with pytest.raises(RuntimeError, match="not reentrant"):
        noisy(0.5)


@pytest.mark.slow
def test_the_opinfo_snippet_loosens_a_test_of_torchs_own_kind():
    # In a process of its own, since importing torch's test library freezes the flags.
    printed = in_plain_torch(
        snippet("opinfo", FOUND)
        + f"""
import unittest
from torch.testing._internal.common_device_type import instantiate_device_type_tests, ops
from torch.testing._internal.common_utils import TestCase
from torch.testing._internal.opinfo.core import OpInfo
from torch.testing._internal.common_dtype import floating_types_and

key = ({NAME!r}, "default")
op = OpInfo(
    "sin", dtypes=floating_types_and(torch.bfloat16), sample_inputs_func=lambda *_, **__: [],
    decorators=DECORATORS[key], gradcheck_nondet_tol=GRADCHECK_NONDET_TOL[key],
)
seen = {{}}

class Test(TestCase):
    @ops([op])
    def test(self, device, dtype, op):
        seen[str(dtype)] = self.precision, self.rel_tol
        self.assertEqual(torch.full((1,), 0.009, dtype=dtype), torch.zeros(1, dtype=dtype))

instantiate_device_type_tests(Test, globals(), only_for="cpu")
result = unittest.defaultTestLoader.loadTestsFromTestCase(TestCPU).run(unittest.TestResult())
print([seen["torch.float32"], seen["torch.bfloat16"], op.gradcheck_nondet_tol, len(DECORATORS)])
print(*(test.id().rpartition("_")[2] for test, _ in result.failures + result.errors))
"""
    )
    assert printed.splitlines()[-2:] == ["[(0.01, 1e-05), (0.5, 0.0), 0.001, 1]", "float64"]


def test_the_table_keeps_names_as_text_and_gives_the_next_command():
    text = tolerances_text(Console(file=io.StringIO(), width=80), FOUND, ["--ray", "a b"])
    assert "\x1b" not in text
    assert r"[red]é\x1b[2J raise SystemExit #  float32   forward    default  1.0e-03  0" in text
    assert "samebits explain f00d --ray 'a b'\n" in text
    assert "6 tolerances, 1 refused" in text


def test_only_a_workload_with_a_reference_is_said_to_hold_against_float64():
    def closing(*rows):
        text = tolerances_text(Console(file=io.StringIO()), replace(FOUND, tolerances=rows))
        return " ".join(text.split())

    random = replace(FORWARD, workload="noisy", against=("runs",))
    assert "float64" not in closing(random)
    assert "For noisy, atol and rtol hold only between runs under one seed." in closing(random)
    assert "Without random numbers, atol and rtol hold against the float64" in closing(
        FORWARD, random
    )
    assert "random" not in closing(FORWARD)


@pytest.mark.parametrize(
    ("others", "status"),
    [
        ([{}, {"refusal": "x", "status": Status.UNSUPPORTED}], 0),
        ([{"refusal": "x", "status": Status.UNSUPPORTED}], 3),
        ([{}, {"refusal": "x", "status": Status.CRASHED}], 3),
        ([{"refusal": "x", "fault": True}, {"refusal": "x", "status": Status.CRASHED}], 1),
    ],
)
def test_exit_status(others, status):
    rows = tuple(replace(FORWARD, **fields) for fields in others)
    assert _exit_status(replace(FOUND, tolerances=rows)) == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--json", "--snippets", "opinfo"], "cannot be combined"), (["f00d"], "no sweep 'f00d'")],
)
def test_bad_usage_is_exit_2(arguments, message, capsys):
    assert main(["tolerances", *arguments]) == 2
    assert message in capsys.readouterr().err
