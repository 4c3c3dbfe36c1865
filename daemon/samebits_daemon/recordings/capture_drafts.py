"""Reads the journal that one process of a captured job has left."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samebits_daemon.model.capture_drafts import JOURNAL, LEFT_OUT, OP, PROCESS

Entry = dict[str, Any]


@dataclass
class Draft:
    folder: Path
    ops: dict[int, Entry] = field(default_factory=dict)  # these three are by the op's number
    left_out: dict[int, Entry] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)
    # A process that is killed does not get to write these.
    wanted: bool = True
    rank: int | None = None
    torch: str = ""
    next_step: int | None = None


def read_draft(folder: Path) -> Draft:
    draft = Draft(folder)
    # A process may be killed in the middle of a line, or before the first.
    with suppress(ValueError, FileNotFoundError), (folder / JOURNAL).open("rb") as lines:
        for line in lines:
            ((key, entry),) = json.loads(line).items()
            if key == OP:
                draft.ops[entry["number"]] = entry
            elif key == LEFT_OUT:
                draft.left_out[entry["number"]] = entry
            elif key == PROCESS:
                vars(draft).update(entry)
    for number, entry in list(draft.ops.items()):
        files = (folder / each["file"] for each in entry["storages"] if each["file"])
        if number in draft.left_out or not all(map(Path.exists, files)):
            del draft.ops[number]
    return draft
