"""`explain`, `repro` and `tolerances` on a card's real races and real TF32."""

import subprocess
import sys

import pytest

from tests.hardware.sweeps import findings_of, sweep
from tests.runner.devices.command import samebits

# Counts how often torch's own gradcheck finds the backward pass of `atomic_gradient` reentrant.
GRADCHECK = """
import sys, torch
from torch.autograd.gradcheck import GradcheckError
device, nondet_tol = sys.argv[1], float(sys.argv[2])
x = torch.randn(100, device=device, requires_grad=True)
index = torch.randint(8, (1 << 20,), device=device)
passed = 0
for _ in range(100):
    try:
        passed += torch.autograd.gradcheck(
            lambda x: x.gather(0, index), x, eps=1, atol=1, fast_mode=True, nondet_tol=nondet_tol
        )
    except GradcheckError as error:
        assert "not reentrant" in str(error), error
print(passed)
"""


def ask(command, swept, finding, *more):
    done = samebits(command, finding.id, "--sweep", swept.sweep["id"], *more, "--json")
    assert done.status == 0, vars(done)
    return done


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def race(card, workload="atomic_adds", check="forward"):
    swept = sweep(workload, checks=(check,), devices=[card], repeats=10)
    (finding,) = findings_of(swept, card, kind="nondeterministic")
    return swept, finding


def tf32(card, kind):
    swept = sweep("matmul", configs=("tf32",))
    (finding,) = findings_of(swept, card, kind=kind)
    return swept, finding


def test_an_atomic_race_is_explained(card):
    found = ask("explain", *race(card))
    assert (found.cause, found.first_op["name"]) == ("race", "aten.index_add")
    assert {"deterministic": True} in [fix["flags"] for fix in found.fixes]


def test_a_race_in_fused_attention_is_traced_to_its_backward_op(card):
    if card.vendor != "nvidia":
        pytest.skip("only NVIDIA's fused attention is known to race")
    op = ask("explain", *race(card, "attention", "backward")).first_op
    assert op["backward"]
    assert op["name"].endswith("attention_backward")


def test_tf32_is_explained(tf32_cards):
    found = ask("explain", *tf32(tf32_cards[0], "inaccurate"))
    assert (found.cause, found.first_op["name"]) == ("lower_precision", "aten.mm")
    assert {"tf32": False} in [fix["flags"] for fix in found.fixes]


def test_a_races_reproducer_shows_it(card, tmp_path):
    ask("repro", *race(card), "-o", tmp_path / "out")
    done = python(tmp_path / "out" / "repro.py")
    assert done.returncode == 1, done


def test_a_mismatchs_reproducer_shows_it_until_tf32_is_off(tf32_cards, tmp_path):
    ask("repro", *tf32(tf32_cards[0], "device_mismatch"), "-o", tmp_path / "out")
    script = tmp_path / "out" / "repro.py"
    assert python(script).returncode == 1
    lines = script.read_text().splitlines()
    script.write_text("\n".join(line for line in lines if not line.endswith("# tf32=true")))
    assert python(script).returncode == 0


def test_the_advised_nondet_tol_passes_torchs_gradcheck_and_none_does_not(card):
    swept = sweep("atomic_gradient", checks=("gradcheck",), devices=[card], repeats=10)
    assert findings_of(swept, card, kind="not_reentrant")
    (row,) = samebits("tolerances", swept.sweep["id"], "--json").tolerances
    advised, none = (python("-c", GRADCHECK, card.torch_device, x) for x in (row["nondet_tol"], 0))
    print(f"nondet_tol={row['nondet_tol']}: {advised.stdout}; 0: {none.stdout}")
    assert int(advised.stdout or 0) >= 99, advised
    assert int(none.stdout or 100) < 50, none
