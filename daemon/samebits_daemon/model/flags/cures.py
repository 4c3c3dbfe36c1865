"""The flag values that can remove a finding, and the cause that each points to.

No cure lowers precision. `nondet_tol` and `warn_only` are not cures: they only hide a finding.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum

from samebits_daemon.model.flags.values import FLAGS, Flags


class Cause(StrEnum):
    """When flags point to several causes, the one listed first is the most informative."""

    UNINITIALISED_MEMORY = "uninitialised_memory"
    RANDOM_NUMBERS = "random_numbers"
    OUTSIDE_TORCH = "outside_torch"
    AUTOTUNING = "autotuning"
    RACE = "race"
    LOWER_PRECISION = "lower_precision"
    COMPILER = "compiler"
    THREAD_COUNT = "thread_count"
    INSTRUCTION_SET = "instruction_set"
    SUBNORMALS = "subnormals"
    KERNEL_CHOICE = "kernel_choice"
    KERNEL = "kernel"
    LAYOUT = "layout"
    BATCH_SIZE = "batch_size"
    PADDING = "padding"
    CACHE = "cache"
    TRAINING_MODE = "training_mode"
    DTYPE = "dtype"
    FORM = "form"
    WRONG_GRADIENT = "wrong_gradient"
    TORCH_VERSION = "torch_version"
    ENVIRONMENT = "environment"
    HARDWARE = "hardware"
    NAN = "nan"
    CHANGED_STATE = "changed_state"
    # Only in a script's runs:
    DATA = "data"
    HASH_SEED = "hash_seed"
    CONTROL_FLOW = "control_flow"
    COLLECTIVE_ORDER = "collective_order"
    ONE_RANK = "one_rank"


@dataclass(frozen=True)
class Cure:
    flags: Flags
    steady: Cause | None  # the cause if every run gives the same result; None: no cure for that
    unsteady: Cause | None  # the cause if runs differ
    ops: tuple[str, ...] = ()  # substrings of the names of the ops that it affects; empty: any op
    dtypes: tuple[str, ...] = ()  # the dtypes that it affects; empty: any
    narrows: str = ""  # a broader flag: this is tried only if that one helps
    feature: str = ""  # what a device needs for it, beyond what the flag itself needs
    vendors: tuple[str, ...] = ()  # the vendors that it is limited to, beyond the flag's own limits

    def reaches(self, ops: Collection[str], dtypes: Collection[str]) -> bool:
        right_op = not self.ops or any(part in op for op in ops for part in self.ops)
        return right_op and (not self.dtypes or any(dtype in dtypes for dtype in self.dtypes))


_ATTENTION = ("attention", "transformer")
_RECURRENT = ("rnn", "lstm", "gru")
_CONV = ("conv", *_RECURRENT)
_MATMUL = ("mm", "mv", "dot", "linear", "cdist", "euclidean", *_ATTENTION, *_RECURRENT)
_SOLVERS = ("linalg", "solve", "cholesky", "inverse", "qr", "lu_", "householder", "fft")
_CUDNN = (*_CONV, "cudnn", "miopen")
_ONEDNN = (*_CONV, *_MATMUL, "gelu", "mkldnn")
_CHOICE, _ISA, _TUNING = Cause.KERNEL_CHOICE, Cause.INSTRUCTION_SET, Cause.AUTOTUNING


def _restoring_precision() -> Iterator[Cure]:
    for flag in FLAGS.values():
        if lowerings := flag.lowers.values():
            dtypes = tuple({dtype for each in lowerings for dtype in each.dtypes})
            # Under autocast an op sees the lower dtype, so do not filter by op or dtype.
            narrowed = ((), ()) if flag.name == "autocast" else (_MATMUL + _CONV, dtypes)
            yield Cure({flag.name: flag.off}, Cause.LOWER_PRECISION, None, *narrowed)


# The likeliest and fastest cures come first.
CURES = (
    Cure({"compile": False}, Cause.COMPILER, Cause.COMPILER),
    Cure({"emulate_precision_casts": True}, Cause.COMPILER, None),
    Cure({"max_autotune": False}, Cause.COMPILER, _TUNING),
    Cure({"inductor_deterministic": True}, _TUNING, _TUNING),
    *_restoring_precision(),
    Cure({"cudnn_tf32": False}, Cause.LOWER_PRECISION, None, _CONV, ("float32",)),
    Cure({"flush_denormal": False}, Cause.SUBNORMALS, None),
    Cure({"deterministic": True}, _CHOICE, Cause.RACE),
    Cure({"fill_uninitialized_memory": True}, None, Cause.UNINITIALISED_MEMORY),
    Cure({"cudnn_deterministic": True}, _CHOICE, Cause.RACE, _CUDNN),
    Cure({"mkldnn_deterministic": True}, _CHOICE, Cause.RACE, _ONEDNN, vendors=("intel",)),
    Cure({"cudnn_benchmark": False}, _TUNING, _TUNING, _CONV),
    Cure({"miopen_immediate": True}, _TUNING, _TUNING, _CONV),
    Cure({"tunableop": False}, _TUNING, _TUNING, _MATMUL),
    Cure({"cublas_workspace": ":4096:8"}, None, Cause.RACE, _MATMUL),
    Cure({"threads": 1}, Cause.THREAD_COUNT, Cause.RACE, vendors=("cpu",)),
    Cure({"sdpa": "math"}, _CHOICE, _CHOICE, _ATTENTION),
    Cure({"blas": "blaslt", "split_k": False}, _CHOICE, _CHOICE, _MATMUL, ("float16", "bfloat16")),
    Cure({"blas": "blas"}, _CHOICE, _CHOICE, _MATMUL),
    Cure({"blas": "blaslt"}, _CHOICE, _CHOICE, _MATMUL),
    Cure({"disable_native_jit": True}, _CHOICE, _CHOICE),
    Cure({"cudnn": False}, _CHOICE, _CHOICE, _CUDNN),
    Cure({"mkldnn": False}, _CHOICE, _CHOICE, _ONEDNN),
    # Without it MKL picks its code by the alignment of the memory, which can vary between runs.
    Cure({"mkl_cbwr": "compatible"}, _ISA, _CHOICE, _MATMUL + _SOLVERS, feature="avx2"),
    Cure({"cpu_isa": "default"}, _ISA, None, feature="avx2"),
    Cure({"aten_isa": "default"}, _ISA, None, narrows="cpu_isa"),
    Cure({"onednn_isa": "sse41"}, _ISA, None, _ONEDNN, narrows="cpu_isa"),
)


def cause_of_flag(name: str) -> Cause:
    """Return the cause of a steady difference between two values of this flag."""
    if FLAGS[name].needs == "compile":
        return Cause.COMPILER
    if FLAGS[name].feature == "tf32":
        return Cause.LOWER_PRECISION
    return next((cure.steady for cure in CURES if name in cure.flags and cure.steady), _CHOICE)
