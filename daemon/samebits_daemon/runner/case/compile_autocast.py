"""Applies autocast and torch.compile. These flags wrap a call, and do not set a global switch."""

from typing import Any

import torch

from samebits_daemon.model.flags.table import INDUCTOR_OPTIONS
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.suites.workload import Call, Sample
from samebits_daemon.torch_core.errors import UnsupportedError


def as_configured(call: Call, flags: Flags, device: torch.device) -> tuple[Call, Call]:
    """The call as the flags ask for it, and the same without the compiler."""
    compiled = _compiled(call, flags) if flags.get("compile") else call
    if (dtype := flags.get("autocast", "off")) == "off":
        return compiled, call
    return _autocast(compiled, str(dtype), device), _autocast(call, str(dtype), device)


def _autocast(call: Call, dtype: str, device: torch.device) -> Call:
    def cast(sample: Sample) -> Any:
        with torch.autocast(device.type, getattr(torch, dtype)):
            if not torch.is_autocast_enabled(device.type):
                raise UnsupportedError(f"autocast={dtype} did not take on this device")
            return call(sample)

    return cast


def _compiled(call: Call, flags: Flags) -> Call:
    from torch._dynamo import config, exc, utils

    # All workloads share the code that calls them, and Dynamo stops compiling a code object after
    # eight versions of it.
    torch.compiler.reset()
    config.suppress_errors = False
    config.fail_on_recompile_limit_hit = True
    # Each compilation resets Inductor's own `deterministic`. Only `options` hold for the backward
    # graph too, which is compiled later.
    options = {
        option: bool(flags[name]) for name, option in INDUCTOR_OPTIONS.items() if name in flags
    }
    fullgraph = bool(flags.get("fullgraph", True))
    compiled = torch.compile(call, dynamic=False, fullgraph=fullgraph, options=dict(options))
    ops_before = utils.counters["stats"]["calls_captured"]

    def run(sample: Sample) -> Any:
        try:
            returned = compiled(sample)
        except (exc.Unsupported, exc.UserError, exc.FailOnRecompileLimitHit) as error:
            why = str(error).strip().partition("\n")[0]
            raise UnsupportedError(
                f"it does not compile as one graph ({why}); fullgraph=false lets parts run eagerly"
            ) from error
        if utils.counters["stats"]["calls_captured"] == ops_before:
            raise UnsupportedError("nothing in it was compiled")
        return returned

    return run
