"""Tries flags on the first op alone. That needs no model, so it takes a fraction of the time."""

from collections.abc import Sequence
from dataclasses import dataclass

from samebits.records import Check, Fix, Status
from samebits_daemon.inquiry.explain.first_op import TraceResult
from samebits_daemon.inquiry.explain.flag_trials import FlagTrial
from samebits_daemon.inquiry.explain.replay import FindingReplay
from samebits_daemon.messages.explain import OpTried, Symptom, TryOp
from samebits_daemon.model.flags.cures import CURES
from samebits_daemon.model.flags.values import Flags

_RACE_RUNS, _RACE_SECONDS = 1000, 1.0
# These flags can choose another op in the place of those that have one of these words in them.
_REPLACING = {
    "autocast": ("",),
    "sdpa": ("attention", "transformer"),
    "cudnn": ("cudnn", "miopen"),
    "mkldnn": ("mkldnn",),
}


@dataclass
class OpScreen:
    """A `Tester` that runs the whole workload only under flags that the op does not rule out."""

    replay: FindingReplay
    traced: TraceResult

    def __post_init__(self) -> None:
        self.ruled_out: list[Flags] = []
        self._tried: dict[FlagTrial, OpTried | None] = {}

    def is_gone(self, flags: Flags) -> bool:
        if self._rules_out(flags):
            self.ruled_out.append(flags)
            return False
        return self.replay.is_gone(flags)

    def confirm(self, flags: Flags) -> Fix | None:
        return self.replay.confirm(flags)

    def failure(self, flags: Flags) -> str:
        return self.replay.failure(flags)

    def _rules_out(self, flags: Flags) -> bool:
        op = self.traced.first_op
        if flags.keys() <= {*self.traced.idle_flags}:
            return True
        if op is None or self.traced.lone is None or "compile" in flags:
            return False
        if any(word in op.name for name in flags for word in _REPLACING.get(name, ())):
            return False
        words = next((cure.ops for cure in CURES if cure.flags == flags), ())
        if words and op.name.startswith("aten.") and not any(word in op.name for word in words):
            return True
        if not (tried := self._under(flags)):
            return False
        symptom = self.replay.symptom
        if symptom is Symptom.VARIES:
            return tried[0].varies
        if symptom is Symptom.BITS and (tried[1:] or self.replay.compares_forms):
            return bool(tried[0].gap) or len({each.digest for each in tried}) > 1
        return tried == self._under({})  # it changes nothing there

    def _under(self, flags: Flags) -> Sequence[OpTried]:
        """One for each side, or none if the op does not run on one."""
        found = []
        for trial in self.replay.under(flags):
            if trial not in self._tried:
                self._tried[trial] = self._run(trial)
            if (tried := self._tried[trial]) is None:
                return []
            found.append(tried)
        return found

    def _run(self, trial: FlagTrial) -> OpTried | None:
        assert self.traced.lone is not None
        runs = _RACE_RUNS if self.replay.symptom is Symptom.VARIES else 1
        task = TryOp(self.traced.lone, Check.FORWARD, runs, _RACE_SECONDS)
        result = self.replay.trials.ask(trial, task)
        return (
            result.answer
            if result.status is Status.OK and isinstance(result.answer, OpTried)
            else None
        )
