"""The results of rerunning a sweep's cases: explanations, reproducers and tolerances."""

from dataclasses import dataclass

from samebits.records.sweeps import Check, Finding, FlagValue, Status


@dataclass(frozen=True, kw_only=True)
class Fix:
    """Flags that remove a finding when they are added to its config; in a mismatch, to both."""

    flags: dict[str, FlagValue]
    slowdown: float | None = None  # the time with these flags, divided by the time without
    runs: int = 0  # how many runs confirmed it
    confidence: float | None = None  # from 0 to 1: how sure it is that the clean runs were not luck


@dataclass(frozen=True, kw_only=True)
class FirstOp:
    """The first op whose inputs were equal on both sides, and whose output was not.

    For `inaccurate`, the first that is beyond rounding from float64 on its own inputs.
    """

    name: str  # such as aten.index_put
    backward: bool = False
    position: int = 0  # among the ops of one run, from 0
    module: str = ""  # its path in the workload's nn.Module, or from the variable that holds one
    source: str = ""  # the user's FILE:LINE; in torch's own backward ops, that of the forward op
    code: str = ""  # the text of that line
    # In compiled code that no single op gets wrong, the fewest ops that do, this one first.
    region: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Explanation:
    sweep: str
    finding: Finding
    reproduced: bool  # whether it showed again; if not, no fix can be found
    # race, thread_count, instruction_set, layout, batch_size, compiler, lower_precision,
    # hardware, and so on; "" if none was established
    cause: str = ""
    closer: str = ""  # the side that is closer to float64, if either is
    fixes: tuple[Fix, ...] = ()  # best first
    tried: tuple[str, ...] = ()  # the flags that did not help, as key=value,...
    first_op: FirstOp | None = None
    message: str
    notes: tuple[str, ...] = ()
    partial: bool = False  # it was interrupted or ran out of budget, and this is what it had


@dataclass(frozen=True, kw_only=True)
class Reproducer:
    sweep: str
    finding: Finding
    reproduced: bool  # whether the finding showed again on the inputs that were written
    files: tuple[str, ...] = ()  # relative to the folder; the first is repro.py
    elements_before: int = 0  # in all its inputs
    elements: int = 0  # after shrinking
    message: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """What one check of a workload needs, in one dtype on one kind of device under one config."""

    suite: str
    workload: str
    dtype: str
    check: Check
    config: str
    vendor: str
    model: str
    atol: float | None = None
    rtol: float | None = None
    nondet_tol: float | None = None
    runs: int = 0  # how many runs it was fitted to
    fresh_runs: int = 0  # how many more it was checked on; it is advised only if all passed
    refits: int = 0  # earlier fits that fresh runs broke
    refusal: str = ""  # why no tolerance is advised
    fault: bool = False  # it was refused for an error beyond rounding, or a suspect device
    finding: str = ""  # the id of the finding behind the refusal, if the sweep has one
    status: Status = Status.OK  # how it ended, if the reason is that it did not run
    against: tuple[str, ...] = ()  # what it is valid against: float64, runs, plain, ...
    samples: int = 0  # the workload's sets of inputs; `runs` and `fresh_runs` count them all
    torch: str = ""
    device_type: str = ""  # torch's name for it, such as cuda
    devices: tuple[str, ...] = ()  # those that it was measured on
    variant: str = ""  # under variants and transforms, the form that is compared with the plain one


@dataclass(frozen=True, kw_only=True)
class Tolerances:
    sweep: str
    margin: float  # each tolerance is this many times the largest measured difference
    tolerances: tuple[Tolerance, ...] = ()
    notes: tuple[str, ...] = ()
    partial: bool = False  # it was interrupted, and this is what it had
