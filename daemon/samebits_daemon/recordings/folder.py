"""Reads a recording. `model/recordings.py` describes the format."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from samebits.errors import InvalidRequestError
from samebits_daemon.alignment.table import Table
from samebits_daemon.model import recordings as kinds
from samebits_daemon.model.recordings import FORMAT, FRAME_LENGTH, MANIFEST
from samebits_daemon.model.traces import OP, Chunk, Event, Site

_LARGEST_FRAME = 2**27  # bytes, unpacked
_HEADER = msgspec.json.Decoder(
    tuple[int, tuple[str, ...], tuple[Site, ...], tuple[Event, ...], int, int, int]
)


class _Version(msgspec.Struct):
    kind: Literal["samebits recording"]
    format: int


class Manifest(_Version):
    command: tuple[str, ...]
    directory: str
    first_step: int
    start: int  # the window, as in `Request`
    stop: int | None
    # The rest is written when the job has ended.
    status: int | None = None
    was_ended: bool = False  # by samebits, after the window
    sizes: dict[str, int] = {}

    def records_ops_of(self, step: int) -> bool:
        return self.start <= step and (self.stop is None or step < self.stop)


class ProcessKey(NamedTuple):
    """The same process has the same key in the next launch."""

    rank: int  # -1 outside a process group
    child: str  # its place in the tree of `multiprocessing`, or a pool's task
    number: int  # among those that share the rest


class State(NamedTuple):
    """The parameters and gradients after a step."""

    digest: str
    norm: float
    sketch: tuple[float, ...]


@dataclass(frozen=True)
class Process:
    path: Path
    manifest: Manifest
    identity: dict[str, str]  # these three are from its last events
    settings: dict[str, str]
    sources: dict[str, str]
    states: dict[int, State]
    final: State | None  # if an op changed the weights after the last step
    ops: int
    has_end: bool
    unseen_models: tuple[str, ...]  # that ran in threads which are not followed

    @property
    def is_cut(self) -> bool:
        """Whether it may have ended in the middle of a step."""
        manifest = self.manifest
        return not self.has_end or (manifest.status != 0 and not manifest.was_ended)

    def table(self) -> Table:
        try:
            return Table(_chunks(self.path))
        except ValueError as error:
            raise _damaged(self.path, error) from None


@dataclass(frozen=True)
class Recording:
    name: str
    manifests: tuple[Manifest, ...]  # one for each node
    processes: dict[ProcessKey, Process]
    failures: tuple[str, ...]  # why the recorder gave up


def read(folder: Path, name: str) -> Recording:
    try:
        paths = kinds.manifests_in(folder)
        if not paths:
            why = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            raise InvalidRequestError(f"{folder} is not a recording: {why}")
        manifests = {path.parent: _manifest(path) for path in paths}
        processes = [
            _process(path, manifest)
            for parent, manifest in manifests.items()
            for path in sorted(parent.glob(f"*{kinds.OPS_SUFFIX}"))
        ]
        failures = tuple(
            path.read_text(errors="replace").strip().rpartition("\n")[2] or "no reason was written"
            for parent in manifests
            for path in parent.glob(f"*{kinds.FAILED_SUFFIX}")
        )
    except OSError as error:
        raise InvalidRequestError(f"cannot read {error.filename}: {error.strerror}") from None
    return Recording(name, tuple(manifests.values()), _by_key(processes), failures)


def _manifest(path: Path) -> Manifest:
    text = path.read_bytes()
    try:
        if (version := msgspec.json.decode(text, type=_Version).format) > FORMAT:
            raise InvalidRequestError(
                f"{path.parent} has format {version}, and this samebits reads up to {FORMAT}: "
                "upgrade samebits"
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequestError(
            f"{path} is cut short, or is not samebits' own: {error}"
        ) from None
    sizes = {each.name: each.stat().st_size for each in path.parent.iterdir()}
    for file, size in manifest.sizes.items():
        if sizes.get(file, -1) < size:
            what = f"has {sizes[file]:,} of its {size:,} bytes" if file in sizes else "is missing"
            raise InvalidRequestError(f"{path.parent} is cut short: {file} {what}. Copy it again.")
    return manifest


def _damaged(path: Path, error: Exception) -> InvalidRequestError:
    return InvalidRequestError(f"{path} is damaged: {error}")


def _chunks(path: Path) -> Iterator[Chunk]:
    """A job that was killed may have left a part of a frame at the end."""
    with path.open("rb") as file:
        while len(start := file.read(FRAME_LENGTH.size)) == FRAME_LENGTH.size:
            (length,) = FRAME_LENGTH.unpack(start)
            if length > _LARGEST_FRAME:
                raise ValueError("a frame is too large")
            if len(packed := file.read(length)) < length:
                return
            unpacker = zlib.decompressobj()
            try:
                header, _, rows = unpacker.decompress(packed, _LARGEST_FRAME).partition(b"\n")
                step, names, sites, events, ops, inputs, outputs = _HEADER.decode(header)
            except (zlib.error, msgspec.DecodeError) as error:
                raise ValueError(str(error)) from None
            if not unpacker.eof or ops + inputs + outputs != len(rows):
                raise ValueError("a frame has the wrong length")
            parts = (rows[:ops], rows[ops : ops + inputs], rows[ops + inputs :])
            yield Chunk(step, names, sites, events, *parts)


def _process(path: Path, manifest: Manifest) -> Process:
    latest: dict[str, dict[str, str]] = defaultdict(dict)
    ops = 0
    try:
        for chunk in _chunks(path):
            ops += len(chunk.ops) // OP.size
            for event in chunk.events:
                if event.kind not in (kinds.COLLECTIVE, kinds.BATCH_NUMBER):
                    latest[event.kind][event.name] = event.value
        states = {}
        for step, text in latest[kinds.STATE].items():
            digest, norm, *sketch = text.split()
            states[int(step)] = State(digest, float(norm), tuple(map(float, sketch)))
        int(latest[kinds.PROCESS].get("rank", 0))
    except ValueError as error:
        raise _damaged(path, error) from None
    facts = (latest[kinds.PROCESS], latest[kinds.SETTING], latest[kinds.SOURCE])
    unseen = tuple(latest[kinds.THREAD])
    final = states.pop(kinds.FINAL, None)
    return Process(path, manifest, *facts, states, final, ops, kinds.END in latest, unseen)


def _by_key(processes: list[Process]) -> dict[ProcessKey, Process]:
    """Scripts of one name are numbered in the order in which they started."""
    found, counts = {}, Counter[tuple[int, str]]()
    for process in sorted(processes, key=lambda each: each.identity.get("script", "")):
        if process.ops or process.states:
            facts = process.identity
            rank, task = int(facts.get("rank", -1)), facts.get("task")
            child = "" if rank >= 0 else f"task {task}" if task else facts.get("child", "")
            found[ProcessKey(rank, child, counts[rank, child])] = process
            counts[rank, child] += 1
    return found
