"""One call that sweeps a function, for users' own tests."""

import os
import warnings
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from samebits._invariances import Invariances, parse_invariances
from samebits._workload import name_of, require_forms, several
from samebits.errors import InvalidRequestError, SamebitsError
from samebits.records import Check, Report, Severity, Status, SweepRequest

_DEFAULT = SweepRequest()


class CheckFailedError(SamebitsError, AssertionError):
    """`check` found something, or could not run everything. `report` has it all."""

    __module__ = "samebits"  # as tracebacks show it

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.report)


class FindingWarning(UserWarning):
    """A test passed with a warning, such as a race that a flag cures, or an unseeded draw."""

    __module__ = "samebits"


def check(
    function: Callable[..., Any],
    /,
    *inputs: Any,
    configs: Sequence[str] = (),
    checks: Sequence[Check | str] = (),
    dtypes: Sequence[object] = (),
    devices: Sequence[str] = (),
    repeats: int = _DEFAULT.repeats,
    processes: int = _DEFAULT.processes,
    timeout_seconds: float = _DEFAULT.timeout_seconds,
    share_gpus: bool = False,
    name: str | None = None,
    same_as: Callable[..., Any] | None = None,
    batch_dim: int | tuple[int | None, ...] | None = None,
    invariant: Invariances = (),
    reference: Callable[..., Any] | None = None,
    skip: Sequence[str] = (),
    fail_on: Severity | str = Severity.ERROR,
    allow: Sequence[Status | str] = (),
    raise_exception: bool = True,
    ray: str | None = None,
    home: str | os.PathLike[str] | None = None,
    **keywords: Any,
) -> Report:
    """Sweep `function(*inputs, **keywords)` in fresh processes, and assert that it is sound.

    It may be a lambda, a closure or an `nn.Module`. It is never called in this process, whose
    flags, generators and tensors stay as they are. It needs the `runner` extra.

    Args:
        configs, checks, dtypes, devices, repeats, processes, timeout_seconds: As in `SweepRequest`.
        share_gpus: Also use the cards that other processes are using. This one does not count.
        name, same_as, batch_dim, invariant, reference, skip: As in `workload`.
        fail_on: The lowest severity that fails. A warning below it is a `FindingWarning`.
        allow: "refused", "unsupported" or both, to pass even if some observations have that status.
        raise_exception: False only returns the report, whatever is in it.
        ray: The address of a Ray cluster to run on. This needs the `daemon` extra.
        home: A store in which to record the sweep, and whose waivers then count.
        keywords: Any other keyword is an input, as in `check(model, **batch)`.

    Raises:
        CheckFailedError: On a finding at or above `fail_on`, or if anything did not run.
        InvalidRequestError: On bad options, or a function that cannot be sent to a runner.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    require_forms(same_as, batch_dim, reference)
    invariances = parse_invariances(invariant)
    _refuse_misspelt_options(function, keywords)
    name = name_of(function, name)
    request = SweepRequest(
        configs=several(configs),
        checks=several(checks),
        dtypes=tuple(map(str, several(dtypes))),
        devices=several(devices),
        repeats=repeats,
        processes=processes,
        timeout_seconds=timeout_seconds,
        share_gpus=share_gpus,
    )
    # This is the only place where the client imports the rest of samebits. That code is always
    # installed, but the libraries that it needs come with an extra.
    from samebits_daemon.local import extras

    extras.require("daemon" if ray else "runner")
    from samebits_daemon.testing import functions

    report, outcome = functions.check(
        function,
        inputs,
        keywords,
        {
            "name": name,
            "same_as": same_as,
            "batch_dim": batch_dim,
            "invariant": invariances,
            "reference": reference,
            "skip": tuple(map(str, several(skip))),
        },
        request,
        fail_on=fail_on,
        allow=several(allow),
        ray=ray,
        home=None if home is None else Path(home),
    )
    if raise_exception and outcome.verdict == "declined":
        gaps = sorted({str(gap.status) for gap in report.gaps})
        hint = f"To pass with these gaps, narrow the checks or configs, or give allow={gaps}."
        raise CheckFailedError(f"{outcome.text}\n{hint}", report)
    if raise_exception and outcome.verdict == "failed":
        raise CheckFailedError(outcome.text, report)
    if raise_exception and outcome.warning:
        warnings.warn(outcome.warning, FindingWarning, stacklevel=2)
    return report


def _refuse_misspelt_options(function: Any, keywords: dict[str, Any]) -> None:
    """A function that takes `**kwargs` would swallow `repeat=100`, and be run only three times."""
    code = getattr(getattr(function, "forward", function), "__code__", None)
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    for keyword, value in keywords.items():
        close = get_close_matches(keyword, check.__kwdefaults__ or (), n=1, cutoff=0.7)
        if close and keyword not in own and not hasattr(value, "shape"):
            raise InvalidRequestError(
                f"check has no option {keyword!r}: did you mean {close[0]!r}? "
                "To pass it to the function, use functools.partial"
            )
