"""How large the errors were, so that a report which passes can say so too."""

from collections.abc import Callable, Iterable

from samebits.records import Check, ErrorSize
from samebits_daemon.judge.evidence import CheckEvidence
from samebits_daemon.judge.rounding.scores import Rating, Score
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.evidence import Difference, Observed
from samebits_daemon.model.outputs import is_logits

# For a result, its reference and an output: the rows whose top choice differs, and all rows.
TopChoices = Callable[[str, str, str], tuple[int, int]]

_MOST_WITH_LOGITS = 20


class ErrorSizes:
    """The worst error in each dtype, and the error in the logits of each workload and dtype."""

    def __init__(self, top_choices: TopChoices) -> None:
        self._top_choices = top_choices
        self._worst: dict[str, tuple[tuple[bool, float], ErrorSize]] = {}
        self._logits: dict[tuple[str, str], ErrorSize] = {}

    def add(self, evidence: CheckEvidence, scores: Iterable[tuple[Observed, Score]]) -> None:
        dtype = evidence.case.dtype
        for observed, score in scores if dtype in FORMATS and not evidence.case.reduction else ():
            rank = (score.rating is not Rating.UNDECIDED, score.units)
            if dtype not in self._worst or rank > self._worst[dtype][0]:
                units = score.units if rank[0] else None
                self._worst[dtype] = rank, _size(evidence, observed, score.difference, units)
            if evidence.check is Check.FORWARD:
                self._add_logits(evidence, observed)

    def _add_logits(self, evidence: CheckEvidence, observed: Observed) -> None:
        assert evidence.reference
        pair = (observed.runs.comparable[0], evidence.reference.digest)
        for each in evidence.context.distance(*pair):
            if is_logits(each.output) and each.size and each.dtype in FORMATS:
                size = _size(evidence, observed, each, None, *self._top_choices(*pair, each.output))
                key = (size.workload, size.dtype)
                if size.top_compared:
                    self._logits[key] = max(self._logits.get(key, size), size, key=_badness)

    def summary(self) -> tuple[ErrorSize, ...]:
        logits = sorted(self._logits.values(), key=_badness, reverse=True)[:_MOST_WITH_LOGITS]
        return (*(self._worst[dtype][1] for dtype in sorted(self._worst)), *logits)


def _badness(size: ErrorSize) -> tuple[float, float]:
    return size.top_changed / (size.top_compared or 1), size.max_abs


def _size(
    evidence: CheckEvidence,
    observed: Observed,
    difference: Difference,
    units: float | None,
    changed: int = 0,
    compared: int = 0,
) -> ErrorSize:
    return ErrorSize(
        dtype=evidence.case.dtype,
        workload=evidence.case.workload,
        config=observed.config,
        device=observed.device,
        output=difference.output,
        max_abs=difference.max_abs,
        scale=difference.scale,
        error_units=units,
        top_changed=changed,
        top_compared=compared,
    )
