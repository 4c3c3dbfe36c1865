"""The result of comparing two recordings."""

from dataclasses import dataclass, field

from samebits.records import FirstOp, Fix


@dataclass(frozen=True, kw_only=True)
class ScriptOp(FirstOp):
    step: int  # optimiser steps completed before it, from 0
    rank: int = 0
    phase: str = ""  # "optimiser", "initialisation" or ""


@dataclass(frozen=True, kw_only=True)
class ScriptFix(Fix):
    lines: tuple[str, ...] = ()  # to add at the top of the script
    environment: dict[str, str] = field(default_factory=dict)  # to set before Python starts
    instruction: str = ""  # what to do, where it is neither of those
    until_step: int | None = None  # set if the runs were ended after this step


@dataclass(frozen=True, kw_only=True)
class Divergence:
    """One place at which the runs part."""

    step: int
    rank: int = 0
    first_op: ScriptOp | None = None  # None if the step's ops were not recorded
    cause: str = ""
    message: str
    advice: str = ""  # what is likely to help. It has not been tried.
    suspects: tuple[str, ...] = ()  # what else differs between the runs, and may be the cause
    relative_difference: float | None = None  # in the op's output, estimated
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Jump:
    """The first op whose output is beyond rounding, and differs far more than its inputs."""

    op: ScriptOp
    relative_difference: float
    of_inputs: float


@dataclass(frozen=True, kw_only=True)
class Curves:
    """Estimated relative differences, on one rank. A point of `ops` may stand for several."""

    rank: int = 0
    ops: tuple[tuple[int, int, float, str], ...] = ()  # number, step, difference and description
    steps: tuple[tuple[int, float], ...] = ()  # in the parameters after each step
    marks: tuple[tuple[int, str], ...] = ()  # the numbers of the first op and of the jump


@dataclass(frozen=True, kw_only=True)
class Comparison:
    names: tuple[str, str]
    identical: bool | None  # None: nothing could be compared, or the recorder failed
    message: str
    ops: int = 0  # how many were compared, on all ranks
    steps: int = 0
    ranks: int = 1
    divergences: tuple[Divergence, ...] = ()  # each shows once those before it are cured
    jump: Jump | None = None
    fixes: tuple[ScriptFix, ...] = ()  # one for each divergence, as far as they were found
    cured: bool = False  # whether the runs were identical with all the fixes
    tried: tuple[str, ...] = ()
    differing_settings: dict[str, tuple[str, str]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    curves: Curves = Curves()

    @property
    def exit_status(self) -> int:
        return 3 if self.identical is None else int(not self.identical)
