"""Check evidence made from plain arrays, on simulated devices."""

import numpy as np

from samebits import Check, Device, Status
from samebits_daemon.judge.evidence import CheckEvidence, JudgeContext
from samebits_daemon.model.cases import Case, Traits
from samebits_daemon.model.configs import parse_config
from samebits_daemon.model.evidence import Observed, Reference, Runs
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import pack_result
from tests.tensors.arrays import result

EPS = 2.0**-23
# A device's letter is its peer group.
DEVICES = {
    name: Device(id=name, node=name, vendor=vendor, model=name[0], torch="2", peer_group=name[0])
    for name, vendor in {"c1": "cpu", "n1": "nvidia", "n2": "nvidia", "n3": "nvidia"}.items()
}


def off_by(units):
    return np.array([1.0, 0.5 + units * EPS])


class EvidenceBuilder:
    def __init__(self, *configs, traits=None, floor=0.0, flip=0.0, truth=None, **context):
        self.results = {}
        self.observations = []
        self.case = Case(
            id="c", suite="s", workload="w", dtype="float32", traits=traits or Traits()
        )
        self.reference = self.referenced(off_by(0) if truth is None else truth, floor, flip)
        self.context = JudgeContext(
            reference_torch="2",
            configs={name: parse_config(name).flags for name in configs or ["default"]},
            distance=lambda a, b: distance(self.results[a], self.results[b]),
            local=lambda *_: {},
            **{"devices": DEVICES, "read_back": {}, "limits": RoundingLimits(256, 8)} | context,
        )

    def stored(self, values, dtype="float32"):
        digest = digest_of(pack_result(result(values, dtype)))
        self.results[digest] = result(values, dtype)
        return digest

    def referenced(self, values, floor=0.0, flip=0.0, device="c1"):
        floors = None if floor is None else {"output": floor}
        flips = {} if flip is None else {"": {"output": flip}, "float16": {}}
        digest = self.stored(values, "float64")
        return Reference(
            case="c", check=Check.FORWARD, device=device, digest=digest, floors=floors, flips=flips
        )

    def observed(self, device, *units, config="default", status=Status.OK):
        digests = tuple(self.stored(off_by(each) if np.isscalar(each) else each) for each in units)
        runs = Runs(count=6, digests=digests, kept=digests, differed_in_process=len(digests) > 1)
        return Observed(
            case="c", check=Check.FORWARD, config=config, device=device, status=status, runs=runs
        )

    def saw(self, *args, **kwargs):
        self.observations.append(self.observed(*args, **kwargs))
        return self

    def evidence(self, **more):
        fields = {"reference": self.reference, "observations": self.observations} | more
        return CheckEvidence(context=self.context, case=self.case, check=Check.FORWARD, **fields)
