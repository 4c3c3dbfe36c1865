"""Sets a config's flags in this process, reads them back, and keeps them so."""

import torch

from samebits.records import Device, FlagValue
from samebits_daemon.model.flags import FLAGS, Flags, spell
from samebits_daemon.runner.failures import UnsupportedError


class ActiveFlags:
    def __init__(self, flags: Flags, device: Device) -> None:
        """Raises UnsupportedError if a flag does not take: its runs would prove nothing."""
        self._device = device
        self._readers = {
            name: flag.read for name, flag in FLAGS.items() if flag.read and flag.applies_to(device)
        }
        _apply(flags)
        self._expected = self._read()
        self.read_back = {**flags, **self._expected}
        for name, value in flags.items():
            if self.read_back[name] != value:
                raise UnsupportedError(
                    f"{name}={spell(value)} did not take: it reads {spell(self.read_back[name])}"
                )

    def restore(self) -> bool:
        """Undo what a user's code changed. False if this process can no longer be trusted."""
        torch.set_grad_enabled(True)
        if (now := self._read()) == self._expected:
            return True
        _apply({name: value for name, value in self._expected.items() if now[name] != value})
        return self._read() == self._expected

    def _read(self) -> dict[str, FlagValue]:
        return {name: read(torch, self._device) for name, read in self._readers.items()}


def _apply(flags: Flags) -> None:
    # Importing torch's test library freezes the backends' switches against plain assignment.
    with torch.backends.__allow_nonbracketed_mutation():
        for name, flag in FLAGS.items():
            if name in flags and flag.apply:
                flag.apply(torch, flags[name])
