"""The float64 references that one sweep or inquiry may use without making them again."""

from collections.abc import Sequence

from samebits.records import Check
from samebits_daemon.model.cases import Case, Suite
from samebits_daemon.model.evidence import Reference
from samebits_daemon.store import Store


class KnownReferences:
    """The references made by this sweep, and the stored ones of built-in suites and captures.

    A user's workload may import any code and read any file, so its stored reference may be out of
    date.
    """

    def __init__(self, store: Store, suites: Sequence[Suite]) -> None:
        self._store = store
        # Those whose workloads a user cannot give a reference, which includes captures.
        self.built_in = {suite.name for suite in suites if not suite.is_code}
        self._lasting = {suite.name for suite in suites if not suite.may_change}
        self._made: dict[tuple[str, Check], Reference] = {}

    def get(self, origin: str, cases: Sequence[Case]) -> dict[tuple[str, Check], Reference]:
        """Return the known references, by case id and check."""
        lasting = [case.id for case in cases if case.suite in self._lasting]
        ids = {case.id for case in cases}
        own = {key: each for key, each in self._made.items() if each.case in ids}
        return self._store.measures.get_references(origin, lasting) | own

    def put(self, origin: str, references: Sequence[Reference]) -> None:
        """Store them all, even those of a user's workload: `samebits diff` reads their floors."""
        self._store.measures.put_references(origin, references)
        self._made |= {(each.case, each.check): each for each in references}
