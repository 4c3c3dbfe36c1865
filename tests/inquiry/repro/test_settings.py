"""The lines that a script has for a flag set it, as far as this build of torch has the flag."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from samebits_daemon.model.flags.table import INDUCTOR_OPTIONS, TABLE
from samebits_daemon.runner.repro import settings
from tests.inquiry.repro.script_writer import CPU

# Each flag's lines run in a forked process, and the runner's own setter in another.
COMPARE = """
import contextlib, json, os, sys, torch
from samebits_daemon.model.flags.values import FLAGS
from tests.inquiry.repro.script_writer import CPU

def state():
    found = {}
    for name, flag in FLAGS.items():
        if flag.read and flag.needs != "compile":
            with contextlib.suppress(RuntimeError):  # an old getter, after a new setter
                found[name] = flag.read(torch, CPU)
    return found

def after(action):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            action()
            answer = state()
        except Exception as error:
            answer = type(error).__name__
        os.write(writing, json.dumps(answer).encode())
        os._exit(0)
    os.waitpid(child, 0)
    return json.loads(os.read(reading, 1 << 16))

print(json.dumps([
    (after(lambda: exec(text, {"torch": torch})), after(lambda: FLAGS[name].apply(torch, value)))
    for name, value, text in json.load(sys.stdin)
]))
"""


def values(flag):
    return {bool: (True, False), int: (1, 3), float: (0.5,)}.get(flag.type, flag.choices)


SWITCHES = [
    (flag.name, value)
    for flag in TABLE
    if flag.apply and flag.name not in ("compile", *INDUCTOR_OPTIONS)
    for value in values(flag)
]


def test_every_switch_reads_back_as_it_does_in_a_runner(request):
    texts = [(name, value, "\n".join(settings.calls({name: value}))) for name, value in SWITCHES]
    done = subprocess.run(
        [sys.executable, "-c", COMPARE],
        input=json.dumps(texts),
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
        check=True,
    )
    lacking = set()
    for (name, value, text), (ours, runners) in zip(texts, json.loads(done.stdout), strict=True):
        assert text.startswith("torch."), name
        assert ours == runners, text
        if not (isinstance(ours, dict) and ours.get(name) == value):
            lacking.add(name)
    assert lacking <= {flag.name for flag in TABLE if flag.feature or "nvidia" in flag.vendors}


@pytest.mark.parametrize("flag", [f for f in TABLE if f.environment], ids=lambda flag: flag.name)
def test_every_variable_is_set_over_the_nodes_own(flag):
    value = values(flag)[0]
    wanted = flag.environment(value)
    card = replace(CPU, vendor="nvidia", environment=dict.fromkeys([*wanted, "OWN"], "the node's"))
    assert settings.variables({flag.name: value}, card) == {"OWN": "the node's", **wanted}


def test_inductors_flags_are_options_of_torch_compile():
    flags = {"compile": True, "fullgraph": False, "inductor_deterministic": True}
    assert settings.compiled("f", flags) == (
        'torch.compile(f, dynamic=False, fullgraph=False, options={"deterministic": True})'
    )


def test_no_flag_is_left_out_of_scripts():
    elsewhere = {"fullgraph", "autocast", "nondet_tol"}  # of the call, or of the comparison
    assert {flag.name for flag in TABLE if not flag.apply and not flag.environment} == elsewhere
