"""Sets a config's flags in this process, reads them back, and keeps them so."""

import os
from pathlib import Path

import torch

from samebits.records import Device, FlagValue
from samebits_daemon.model.flags.values import FLAGS, Flags, spell
from samebits_daemon.torch_core.errors import UnsupportedError

# What torch raises for a switch that this version or build does not have.
_LACKING = (AttributeError, RuntimeError, TypeError)


def isolate_caches(folder: Path) -> None:
    """A cache that outlives a process replays its autotuning, and hides that it can differ."""
    own = folder / f"caches-{os.getpid()}"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(own / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(own / "triton")
    os.environ["PYTORCH_TUNABLEOP_FILENAME"] = f"{own}-tunableop.csv"
    for kind in ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE", "BUNDLED_AUTOTUNE"):
        os.environ[f"TORCHINDUCTOR_{kind}_REMOTE_CACHE"] = "0"


class ActiveFlags:
    def __init__(self, flags: Flags, device: Device) -> None:
        """Raises UnsupportedError if a flag does not take: its runs would prove nothing."""
        self._device = device
        _apply(flags)
        self._readers = {n: f.read for n, f in FLAGS.items() if f.read and f.applies(device, flags)}
        self._expected = self._read()
        unreadable = self._readers.keys() - self._expected.keys()
        self._readers = {name: self._readers[name] for name in self._expected}
        self.read_back = {n: v for n, v in flags.items() if n not in unreadable} | self._expected
        refined = {broader for name in flags for broader in FLAGS[name].refines}
        for name, value in flags.items():
            if name not in refined and (found := self.read_back.get(name)) != value:
                why = "this torch lacks it" if found is None else f"it reads {spell(found)}"
                raise UnsupportedError(f"{name}={spell(value)} did not take: {why}")

    def restore(self) -> bool:
        """Undo what a user's code changed. False if this process can no longer be trusted."""
        torch.set_grad_enabled(True)
        if (now := self._read()) == self._expected:
            return True
        _apply({name: value for name, value in self._expected.items() if now.get(name) != value})
        return self._read() == self._expected

    def _read(self) -> dict[str, FlagValue]:
        found = {}
        for name, read in self._readers.items():
            try:
                value = read(torch, self._device)
            except _LACKING:
                continue
            if value is not None:
                found[name] = value
        return found


def _apply(flags: Flags) -> None:
    # Importing torch's test library freezes the backends' switches against plain assignment.
    with torch.backends.__allow_nonbracketed_mutation():
        for name, flag in FLAGS.items():
            if name in flags and flag.apply:
                try:
                    flag.apply(torch, flags[name])
                except _LACKING as error:
                    why = str(error).partition("\n")[0]
                    raise UnsupportedError(
                        f"{name}={spell(flags[name])} did not take: {why}"
                    ) from error
