"""What the judge must know about a whole sweep."""

from collections.abc import Sequence

from samebits.records import SweepRequest
from samebits_daemon.judge.evidence import JudgeContext
from samebits_daemon.model.configs import Config
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.sweep.evidence.distances import Distances
from samebits_daemon.sweep.observation.recorder import Recorded
from samebits_daemon.sweep.planning.device_selection import Selection


def judge_context(
    request: SweepRequest,
    selection: Selection,
    configs: Sequence[Config],
    recorded: Recorded,
    distances: Distances,
) -> JudgeContext:
    return JudgeContext(
        devices={device.id: device for device in selection.devices},
        configs={config.name: config.flags for config in configs},
        read_back=recorded.read_back,
        reference_torch=selection.cpus[0].torch,
        limits=RoundingLimits.asked_by(request),
        distance=distances.between,
        local=distances.local,
        processes=request.processes,
        timeout_seconds=request.timeout_seconds,
    )
