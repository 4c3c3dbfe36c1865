"""Turns a draft into the index and the tensor files of a capture."""

from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from samebits.errors import InvalidRequestError
from samebits.records import FlagValue
from samebits_daemon.model.capture_drafts import TOO_LARGE
from samebits_daemon.model.captures import CapturedOp, Index, LeftOut
from samebits_daemon.model.dtypes import coarsest
from samebits_daemon.model.flags.values import FLAGS
from samebits_daemon.model.names import is_printable
from samebits_daemon.recordings.capture_drafts import Draft
from samebits_daemon.tensors.blob_store import digest_of

_BLOCK = 1 << 20
_LONGEST = 1000  # characters of a name or a line


def index_of(draft: Draft, tensors: Path, most_bytes: int) -> Index | None:
    """Moves the files that it needs into `tensors`. None if no op is left."""
    names = _names(draft)
    digests = _moved(draft, tensors)
    flag_sets: list[dict[str, FlagValue]] = []
    left_out = [
        LeftOut(name=names[number], reason=each["reason"], bytes=each.get("bytes", 0))
        for number, each in draft.left_out.items()
    ]
    on_a_card = any(each["device"] != "cpu" for each in draft.ops.values())
    ops = []
    for number, entry in sorted(draft.ops.items()):
        threads = {} if on_a_card else {"threads": entry["threads"]}
        if (flags := _known(entry["flags"] | threads)) not in flag_sets:
            flag_sets.append(flags)
        storages = [each | {"file": digests.get(each["file"])} for each in entry["storages"]]
        dtypes = [each["dtype"] for each in storages] or [entry["returns"]]
        own = {
            "name": names[number],
            "source": _printable(entry["source"]),
            "calls": draft.calls.get(str(number), 1),
            "flags": flag_sets.index(flags),
            "dtype": coarsest(*dtypes) or dtypes[0],
            "storages": storages,
        }
        ops.append(msgspec.convert(entry | own, CapturedOp))
        if counts := entry.get("shortened"):
            reason = "keeps {} of the {} tensors in each list, for --max-size".format(*counts)
            left_out.append(LeftOut(name=names[number], reason=reason))
    index = Index(flags=tuple(flag_sets), ops=tuple(ops), left_out=tuple(left_out))
    index = _within(index, most_bytes)
    for digest in set(digests.values()) - index.files.keys():
        (tensors / digest).unlink()
    return index if index.ops else None


def _names(draft: Draft) -> dict[int, str]:
    """Such as `mm@lm_head:backward`. A second signature of that is `mm#2@lm_head:backward`."""
    names, seen = {}, Counter[tuple[str, str]]()
    for number, entry in sorted((draft.ops | draft.left_out).items()):
        op, module, phase = entry["called"].removeprefix("aten."), entry["module"], entry["phase"]
        place = _printable(f"@{module}" * bool(module)) + f":{phase}" * bool(phase)
        seen[op, place] += 1
        names[number] = op + f"#{seen[op, place]}" * (seen[op, place] > 1) + place
    return names


def _printable(text: str) -> str:
    return "".join(each if is_printable(each) else "?" for each in text[:_LONGEST])


def _moved(draft: Draft, tensors: Path) -> dict[str, str]:
    """Give each file the name that a store would give it. Returns those by the old names."""
    tensors.mkdir(mode=0o700)
    digests = {}
    for name in {each["file"] for op in draft.ops.values() for each in op["storages"]} - {None}:
        with (draft.folder / name).open("rb") as file:
            digests[name] = digest_of(iter(partial(file.read, _BLOCK), b""))
        (draft.folder / name).replace(tensors / digests[name])
    return digests


def _known(flags: dict[str, FlagValue]) -> dict[str, FlagValue]:
    """Without an environment variable whose value samebits has no name for."""
    known = {}
    for name in sorted(flags):
        with suppress(InvalidRequestError):
            known[name] = FLAGS[name].parse(flags[name])
    return known


def _within(index: Index, most_bytes: int) -> Index:
    """The recorder has bounded the tensors. This also makes room for the index itself."""
    while index.ops and len(msgspec.json.encode(index)) + sum(index.files.values()) >= most_bytes:
        largest = max(index.ops, key=lambda op: sum(op.files.values()))
        gone = LeftOut(name=largest.name, reason=TOO_LARGE, bytes=sum(largest.files.values()))
        index = Index(
            flags=index.flags,
            ops=tuple(op for op in index.ops if op is not largest),
            left_out=(*(each for each in index.left_out if each.name != gone.name), gone),
        )
    return index
