"""The lines and variables that can make a script repeat its bits, and when each is worth trying."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from samebits.records import FlagValue
from samebits_daemon.alignment.origins import Entry
from samebits_daemon.model.flags.cures import Cause
from samebits_daemon.recordings.causes import Diagnosis


@dataclass(frozen=True)
class ScriptCure:
    flags: dict[str, FlagValue]
    lines: tuple[str, ...] = ()  # what the user adds. A rerun executes exactly these.
    environment: dict[str, str] = field(default_factory=dict)
    cause: Cause | None = None  # what it shows to be the cause, if it helps
    what: str = ""  # the generator or seed that it fixes
    is_setting: bool = False  # if so, it is set again where the script undoes it
    stand_in: str = ""  # code for a rerun, where the user must change a line of their own


def _seed(flag: str, what: str, *lines: str) -> ScriptCure:
    return ScriptCure({flag: 0}, lines, cause=Cause.RANDOM_NUMBERS, what=what)


def _setting(flags: dict[str, FlagValue], *lines: str, **environment: str) -> ScriptCure:
    return ScriptCure(flags, lines, environment, is_setting=True)


SEEDS = {
    "torch": _seed("torch_seed", "torch's global generator", "torch.manual_seed(0)"),
    "random": _seed("python_seed", "Python's `random`", "import random; random.seed(0)"),
    "numpy.random": _seed(
        "numpy_seed", "numpy's global generator", "import numpy; numpy.random.seed(0)"
    ),
    "numpy entropy": ScriptCure(
        {"numpy_generator_seed": 0},
        cause=Cause.RANDOM_NUMBERS,
        what="a numpy generator that is made with no seed",
        stand_in="import numpy, random\n"
        "numpy.random.bit_generator.randbits = random.Random(0).getrandbits",
    ),
    "hash": ScriptCure(
        {"hash_seed": 0},
        environment={"PYTHONHASHSEED": "0"},
        cause=Cause.HASH_SEED,
        what="Python's hash seed, which orders sets of strings",
    ),
}
_DETERMINISTIC = "torch.use_deterministic_algorithms(True)"
_NO_BENCHMARK = _setting({"cudnn_benchmark": False}, "torch.backends.cudnn.benchmark = False")
_ONE_THREAD = _setting({"threads": 1}, "torch.set_num_threads(1)")
_MATH_ATTENTION = _setting(
    {"sdpa": "math"},
    *(
        f"torch.backends.cuda.enable_{name}_sdp(False)"
        for name in ("flash", "mem_efficient", "cudnn")
    ),
)
_ONE_ORDER = _setting({"nccl_algo": "Ring"}, NCCL_ALGO="Ring", NCCL_PROTO="Simple")


def likely_cures(diagnosis: Diagnosis) -> Iterator[ScriptCure]:
    """The likeliest first."""
    op, on_a_card = diagnosis.divergence.first_op, diagnosis.on_a_card
    if diagnosis.entry is Entry.OP and op:
        if diagnosis.divergence.cause == Cause.AUTOTUNING:
            yield _NO_BENCHMARK
        workspace = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if on_a_card else {}
        yield _setting({"deterministic": True}, _DETERMINISTIC, **workspace)
        if "attention" in op.name:
            yield _MATH_ATTENTION
        if not on_a_card:
            yield _ONE_THREAD
    elif diagnosis.entry is Entry.COLLECTIVE and on_a_card:
        yield _ONE_ORDER
    yield from (SEEDS[name] for name in diagnosis.likely)


def other_seeds(diagnosis: Diagnosis) -> list[ScriptCure]:
    """A generator may have been used where nothing is recorded, as in a DataLoader's worker."""
    if diagnosis.plain is None and diagnosis.entry is not Entry.GENERATOR:
        return []
    names = [name for name in SEEDS if diagnosis.has_numpy or not name.startswith("numpy")]
    return [SEEDS[name] for name in names if name not in diagnosis.likely]
