"""Writes a config's flags as lines of plain torch, by recording what a runner's setters do."""

from types import SimpleNamespace
from typing import Any

import torch

from samebits.records import Device
from samebits_daemon.model.flags.table import INDUCTOR_OPTIONS
from samebits_daemon.model.flags.values import FLAGS, Flags, environment, spell
from samebits_daemon.runner.repro.expressions import ExpressionWriter
from samebits_daemon.runner.repro.source import Source


def _recorder(path: str, real: Any, lines: list[str]) -> Any:
    """A mock of a part of torch. It reads from the real one, and records assignments and calls."""
    as_code = ExpressionWriter(Source())

    class Recorder:
        def __getattr__(self, name: str) -> Any:
            value = getattr(real, name, SimpleNamespace())
            plain = value is None or isinstance(value, bool | int | float | str)
            return value if plain else _recorder(f"{path}.{name}", value, lines)

        def __setattr__(self, name: str, value: Any) -> None:
            lines.append(f"{path}.{name} = {as_code(value)}")

        def __call__(self, *args: Any, **kwargs: Any) -> None:
            lines.append(f"{path}({', '.join(as_code.arguments(args, kwargs))})")

    return Recorder()


def calls(flags: Flags) -> list[str]:
    """What follows `import torch`. Inductor's flags are given to `torch.compile`, and not here."""
    lines = []
    for name, flag in FLAGS.items():
        if name in flags and flag.apply and name != "compile" and name not in INDUCTOR_OPTIONS:
            own: list[str] = []
            flag.apply(_recorder("torch", torch, own), flags[name])
            lines += [f"{line}  # {name}={spell(flags[name])}" for line in own]
    return lines


def variables(flags: Flags, device: Device) -> dict[str, str]:
    """What must be set before `import torch`: the node's own, and those of the flags."""
    wanted = device.environment | environment(flags)
    return {k: v for k, v in wanted.items() if device.vendor != "cpu" or not k.startswith("CUBLAS")}


def compiled(function: str, flags: Flags) -> str:
    options = {option: flags[name] for name, option in INDUCTOR_OPTIONS.items() if name in flags}
    given = {"dynamic": False, "fullgraph": flags.get("fullgraph", True)}
    more = ExpressionWriter(Source()).arguments(
        (), given | ({"options": options} if options else {})
    )
    return f"torch.compile({', '.join([function, *more])})"
