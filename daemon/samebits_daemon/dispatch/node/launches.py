"""Chooses the command and the environment of a runner."""

from collections.abc import Collection, Mapping

from samebits.records import Device
from samebits_daemon.dispatch.device_masks import mask_for
from samebits_daemon.dispatch.process import interpreters
from samebits_daemon.dispatch.process.runner_starter import Launch
from samebits_daemon.model.flags import values
from samebits_daemon.model.flags.table import DEFAULT_THREADS

# Makes torch warn of every op that falls back from a card to the CPU, in any thread.
_WARN_OF_FALLBACKS = {"PYTORCH_DEBUG_XPU_FALLBACK": "1", "TORCH_CPP_LOG_LEVEL": "WARNING"}


def launch_for(
    node_environment: Mapping[str, str],
    device: Device | None,
    flags: values.Flags,
    *,
    python: str = "",
    built_in_suites: Collection[str] = (),
    prepares: bool = False,
) -> Launch:
    """`python` is the path of another install. A runner that `prepares` observes nothing."""
    environment = {**node_environment, **values.environment(flags)}
    on_cpu = device is not None and device.vendor == "cpu"
    if device is not None:
        environment |= mask_for(device, environment) | ({} if on_cpu else _WARN_OF_FALLBACKS)
    # OpInfo's import would start a card's driver, and reads Inductor's variables.
    with_opinfo = "opinfo" in built_in_suites and on_cpu and not flags.get("compile")
    return Launch(
        interpreters.bootstrap_command(python) if python else interpreters.OWN_COMMAND,
        interpreters.other_python_environment(environment) if python else environment,
        modules=("samebits_daemon.suites.opinfo",) if with_opinfo else (),
        # It sets its own thread count in torch, so the usual configs' servers will do for it.
        at_import=values.environment({"threads": DEFAULT_THREADS}) if prepares else {},
    )
