"""The folder in which samebits keeps its state."""

import os
from pathlib import Path


def default_home() -> Path:
    """`SAMEBITS_HOME`, or else `samebits` in the XDG state folder."""
    if chosen := os.environ.get("SAMEBITS_HOME"):
        return Path(chosen).expanduser().absolute()
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    # The XDG specification says to ignore a relative path.
    return (state if state.is_absolute() else Path.home() / ".local" / "state") / "samebits"
