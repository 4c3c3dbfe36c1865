from rich.console import Console

from samebits.records import Check, Explanation, Finding, FirstOp, Fix, Kind, Severity
from samebits_daemon.report.terminal.explanation import explanation_text

HOSTILE = "[bold]x[/bold]\x1b[2J"


def test_users_text_stays_text_and_confidence_is_rounded_down():
    finding = Finding(
        id="1",
        kind=Kind.NONDETERMINISTIC,
        severity=Severity.WARNING,
        suite="s",
        workload=HOSTILE,
        check=Check.BACKWARD,
        dtype="float32",
        config="default",
        devices=("cpu:n",),
        message=HOSTILE,
    )
    explanation = Explanation(
        sweep="2",
        finding=finding,
        reproduced=True,
        fixes=(Fix(flags={"threads": 1, "mkldnn": False}, slowdown=1.5, confidence=0.9899),),
        first_op=FirstOp(name="aten.mm", backward=True, module=HOSTILE, code=HOSTILE),
        message=HOSTILE,
        notes=(HOSTILE,),
    )
    text = explanation_text(Console(width=80, color_system=None), explanation)
    assert text.count("[bold]x[/bold]\\x1b[2J") == 5
    assert "threads=1,mkldnn=false  1.50x           0       98.9%" in text
    assert "aten.mm, in the backward pass" in text
