"""Sweeps, and what they run on, observe and find."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

FlagValue = bool | int | float | str


class Check(StrEnum):
    """What is done with a case."""

    FORWARD = "forward"
    BACKWARD = "backward"
    GRADCHECK = "gradcheck"
    GRADGRADCHECK = "gradgradcheck"
    TRANSFORMS = "transforms"
    VARIANTS = "variants"


class Status(StrEnum):
    """How an observation ended. Only OK is evidence."""

    OK = "ok"
    REFUSED = "refused"  # deterministic mode has no implementation
    UNSUPPORTED = "unsupported"  # the device, dtype or build cannot
    ERROR = "error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    LOST = "lost"  # the node went away, or the sweep was cancelled


class Kind(StrEnum):
    """What a finding compares."""

    NONDETERMINISTIC = "nondeterministic"
    NOT_REENTRANT = "not_reentrant"
    GRADCHECK_FAILED = "gradcheck_failed"
    INACCURATE = "inaccurate"
    DEVICE_MISMATCH = "device_mismatch"
    CONFIG_MISMATCH = "config_mismatch"
    VARIANT_MISMATCH = "variant_mismatch"
    SUSPECT_DEVICE = "suspect_device"
    DRIFT = "drift"
    INVALID_RESULT = "invalid_result"
    SIDE_EFFECT = "side_effect"


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"

    @property
    def rank(self) -> int:
        """Higher is worse. The members themselves compare as text."""
        return list(Severity).index(self)


class State(StrEnum):
    """The state of a sweep."""

    QUEUED = "queued"
    RUNNING = "running"
    COMPLETE = "complete"  # nothing was lost, whatever was found
    PARTIAL = "partial"  # some observations are lost
    CANCELLED = "cancelled"
    REJECTED = "rejected"  # the request was bad, as with a broken workload file
    FAILED = "failed"  # samebits could not do it, as when Ray is unreachable

    @property
    def finished(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


@dataclass(frozen=True, kw_only=True)
class Device:
    """One CPU or accelerator of a node, under one interpreter."""

    id: str
    node: str
    vendor: str  # cpu, nvidia, amd or intel; for any other backend, torch's name for it
    model: str
    torch: str
    torch_device: str = "cpu"  # torch's name for it on its node, such as cuda:1
    architecture: str = ""  # a CPU's instruction set as torch uses it; sm_90, gfx942
    compute_units: int = 0  # 0 for a CPU, whose results depend on `threads` and not on its cores
    uuid: str = ""
    serial: str = ""
    pci_address: str = ""
    driver: str = ""
    features: tuple[str, ...] = ()  # of: float64, tf32, avx2, avx512
    libraries: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)  # variables that change results
    peer_group: str = ""  # equal among devices that must agree bit for bit
    interpreter: str = ""  # the name of a further install of torch; "" for samebits' own
    partition: str = ""  # NVIDIA's MIG profile, AMD's partition modes, or Intel's tile
    # The other processes that computed on the card when it was probed, in words.
    used_by: str = field(default="", compare=False)


@dataclass(frozen=True, kw_only=True)
class Unreached:
    """Hardware that ought to be swept and cannot be: a card, an install, or a whole node."""

    node: str
    vendor: str = ""  # "" unless it is a card
    interpreter: str = ""  # the further install that it concerns, if any
    reason: str  # a whole sentence that names the node


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """What a probe of the fleet found."""

    devices: tuple[Device, ...] = ()  # with unique ids; the nearest node's come first
    unreached: tuple[Unreached, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """What to sweep. An empty tuple asks for the default."""

    suites: tuple[str, ...] = ()  # default: quick
    configs: tuple[str, ...] = ()  # names, or key=value,...
    checks: tuple[Check, ...] = ()
    dtypes: tuple[str, ...] = ()  # default: each workload's own
    match: tuple[str, ...] = ()  # globs on workload names
    devices: tuple[str, ...] = ()  # globs on a device's id, node, vendor, model or torch_device
    repeats: int = 3  # runs per process
    processes: int = 2  # fresh processes per device and config
    timeout_seconds: float = 120.0  # per case, process start aside
    cases_from: str = ""  # a sweep whose frozen cases are run, in place of `suites`
    reference_device: str = ""  # a glob; default: a CPU, the same from sweep to sweep
    rounding_limit: float = 256.0  # error units, for 32- and 64-bit types
    rounding_limit_16bit: float = 8.0
    baseline: str = ""  # a sweep to compare with, on its frozen inputs
    gpu_wait_seconds: float | None = None  # for cards that other Ray jobs hold; 0 skips them
    memory_limit_gib: float | None = None  # per runner; default: half of its node's memory
    budget_seconds: float | None = None  # cases that do not fit are left out, for a later sweep
    soak_seconds: float | None = None  # how long to go on repeating, after the usual runs
    share_gpus: bool = False  # also sweep the cards that other processes are using


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """How the planned observations ended. In a finished sweep the statuses add up to `planned`."""

    workloads: int = 0
    cases: int = 0
    planned: int = 0
    ok: int = 0
    refused: int = 0
    unsupported: int = 0
    error: int = 0
    crashed: int = 0
    timeout: int = 0
    lost: int = 0
    left_out: int = 0  # cases that did not fit the budget, and so were never planned
    unjudged: int = 0  # ok observations of forward or backward with no accuracy verdict


@dataclass(frozen=True, kw_only=True)
class FindingCount:
    kind: Kind
    severity: Severity
    count: int


@dataclass(frozen=True, kw_only=True)
class Divergence:
    """What one vendor's devices showed under one config."""

    vendor: str
    runs_compared: int = 0  # ok observations of more than one run
    runs_differed: int = 0
    devices_compared: int = 0  # steady, non-random ok observations compared with the reference's
    devices_differed: int = 0
    max_error_units: dict[str, float] = field(default_factory=dict)  # by dtype
    nondet_tol: dict[str, float] = field(default_factory=dict)  # by dtype


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """Devices that gave the same bits wherever their runs were steady."""

    devices: tuple[str, ...]
    compared: int = 0  # how many checks of cases were compared


@dataclass(frozen=True, kw_only=True)
class ConfigSummary:
    """One config of a sweep. Its figures are filled in when the sweep finishes."""

    name: str
    flags: dict[str, FlagValue] = field(default_factory=dict)
    coverage: Coverage = Coverage()
    findings: tuple[FindingCount, ...] = ()
    divergence: tuple[Divergence, ...] = ()
    agreement: tuple[Agreement, ...] = ()  # the largest first


@dataclass(frozen=True, kw_only=True)
class ErrorSize:
    """How far one output was from the float64 reference, whether or not that is a finding."""

    dtype: str
    workload: str
    config: str
    device: str
    output: str
    max_abs: float = 0.0
    scale: float = 0.0  # the reference's largest magnitude
    error_units: float | None = None  # None for logits, and where there is no accuracy verdict
    top_changed: int = 0  # for logits: the rows whose largest element is another one
    top_compared: int = 0  # for logits: all rows. 0 for any other output.


@dataclass(frozen=True, kw_only=True)
class Soak:
    """What one device did in a soak."""

    device: str
    repeats: int = 0
    clean: int = 0  # those that gave the bits of the device's usual runs
    seconds: float = 0.0  # spent on repeats, without starting processes


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """One run of every check of every case, under each config on each device."""

    id: str
    state: State
    schedule: str = "adhoc"
    request: SweepRequest = SweepRequest()
    revision: int = 0  # grows with every change
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    phase: str = ""  # while running: probing, freezing, running, soaking or judging
    steps_done: int = 0  # of this phase
    steps_total: int = 0  # 0 when not known
    reference_device: str = ""
    coverage: Coverage = Coverage()
    configs: tuple[ConfigSummary, ...] = ()
    # What went unexamined, beyond the gaps: a card that torch cannot see, a device with no ok
    # observation. A sweep with problems is never clean.
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # harmless, such as a flag that does not apply to a device
    error: str = ""  # why it was rejected or failed
    trigger: str = ""  # what started a schedule's sweep: cron, catch_up, change or request
    absent: tuple[Device, ...] = ()  # those that its schedule expected, as they were last seen
    left_out: tuple[str, ...] = ()  # the workloads with a case that did not fit the budget
    # Those of `problems` that concern one workload alone, by its name.
    workload_problems: dict[str, str] = field(default_factory=dict)
    # The --ray address and the --python paths (by name) of a sweep that ran without a daemon.
    ray: str = ""
    interpreters: dict[str, str] = field(default_factory=dict)
    errors: tuple[ErrorSize, ...] = ()  # the worst in each dtype, and then those of logits
    soak: tuple[Soak, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What one check of one case gave on one device under one config, over all its runs."""

    suite: str
    workload: str
    sample: int = 0  # which of the workload's sets of inputs
    dtype: str
    check: Check
    config: str
    device: str
    status: Status
    reason: str = ""  # why it is not ok; if it is, which of its variants could not run
    runs: int = 0
    digests: tuple[str, ...] = ()  # the distinct results, in order of first appearance
    inputs_digest: str = ""
    seconds: float = 0.0
    flags: dict[str, FlagValue] = field(default_factory=dict)  # as read back from torch
    error_units: float | None = None  # against the float64 reference, where there is a verdict
    nondet_tol: float | None = None  # the largest difference between two backward passes


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A judgement made from observations. The same judgement has the same id in every sweep."""

    id: str
    kind: Kind
    severity: Severity
    suite: str
    workload: str
    sample: int = 0
    check: Check
    dtype: str
    config: str
    devices: tuple[str, ...]  # in a device_mismatch, the last is the one compared against
    other_config: str = ""  # in a config_mismatch, the one compared against
    variant: str = ""  # under transforms and variants, which form, such as vmap_vjp or split
    runs: int = 0
    distinct: int = 0
    max_abs: float | None = None
    error_units: float | None = None
    nondet_tol: float | None = None  # in a not_reentrant finding, a value that would pass
    message: str
    # A suspect_device finding's `devices` holds only the suspects.
    peers: tuple[str, ...] = ()  # in such a finding, the peers that agreed with each other
    persistence: str = ""  # in such a finding: persistent, transient, unsteady, or "" if not rerun
    new: bool = False  # its schedule had not reported it, or not as severely
    waiver: str = ""  # the id of a waiver that covers it now
    undecided: bool = False  # the difference could be rounding or a fault: no accuracy verdict
    autotuned: bool = False  # in a drift finding, its kernels may have been chosen by timing
