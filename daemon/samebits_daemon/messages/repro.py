"""The runner's tasks for `samebits repro`, and their answers."""

from msgspec import Struct

from samebits.records import Device, FlagValue, Kind
from samebits_daemon.messages.message import Message, Question
from samebits_daemon.model.cases import Case, Defect, Suite
from samebits_daemon.model.evidence import LocalTest, Runs


class Window(Struct, frozen=True):
    """The part of one dimension of one input that is kept."""

    tensor: str
    dim: int
    start: int
    length: int


class CutCase(Question, frozen=True):
    """Make a smaller case with the same traits. Answered by `CaseCut`."""

    windows: tuple[Window, ...]


class CaseCut(Message, frozen=True):
    case: Case


class RepeatCase(Question, frozen=True):
    """Run a check for its digests, and keep no tensor. Answered by `CaseRepeated`."""

    repeats: int
    variant: str  # the one variant to run, if the check has variants


class CaseRepeated(Message, frozen=True):
    runs: Runs


class Limit(Struct, frozen=True):
    """The rounding limit of one output. For integers the unit is one differing element."""

    unit: float
    units: float
    local: LocalTest | None = None  # the local test that it fails, if its largest error passes
    weights: bytes = b""  # that test's weights, one float64 for each element


class ScriptSpec(Struct, frozen=True, kw_only=True):
    """What a script must show."""

    kind: Kind
    header: tuple[str, ...]  # paragraphs of plain text
    suite: Suite
    device: Device
    flags: dict[str, FlagValue]
    other_flags: dict[str, FlagValue] | None = None  # those of the config compared against
    variant: str = ""
    other: bytes = b""  # the stored result to compare with
    outputs: tuple[str, ...] = ()  # those that are compared
    limits: dict[str, Limit] = {}  # by output; empty if a single bit counts
    tries: int = 1  # for a result that is not always the same
    across_processes: bool = False
    wrong_input: str = ""  # the input whose gradient failed its check
    defect: Defect | None = None


class WriteScript(Question, frozen=True):
    """Write a reproducer and run it. Answered by `ScriptWritten`."""

    spec: ScriptSpec
    seconds: float  # the script's time limit


class ScriptWritten(Message, frozen=True):
    files: dict[str, str]  # digests, by path
    status: int | None  # None: it did not end in time
    last_output_line: str
    notes: tuple[str, ...]


Task = CutCase | RepeatCase | WriteScript
Answer = CaseCut | CaseRepeated | ScriptWritten
