"""Scripted peers before the real judge, which gets whatever reruns it asks for.

A script takes a process's number on its device, its flags and a number of runs, and returns
each run's error in units. 0 is the right answer.
"""

from collections import Counter
from dataclasses import replace

from msgspec import structs

from samebits import Check, Device, Status
from samebits_daemon.judge.assessment import assess
from samebits_daemon.judge.evidence import History, Rerun
from samebits_daemon.judge.verdict import judge
from samebits_daemon.model.evidence import Observed, Runs
from tests.judge.evidence_builder import EvidenceBuilder, off_by

BIT = 0.5  # the lowest, of the element that `off_by` moves


def always(units):
    return lambda process, flags, runs: [units] * runs


sound = always(0)


def in_processes(*numbers, units=BIT):
    return lambda process, flags, runs: [units * (process in numbers)] * runs


def once(process, flags, runs):
    return [0] * (runs - 1) + [BIT * (process == 0)]


def per_run(rate, random):
    return lambda process, flags, runs: [BIT * (random.random() < rate) for _ in range(runs)]


def per_process(rate, random):
    return lambda process, flags, runs: [BIT * (random.random() < rate)] * runs


def unless(script, **calming):
    """The script, but sound where a flag has one of these values."""
    return lambda process, flags, runs: (sound if calming.items() & flags.items() else script)(
        process, flags, runs
    )


class ScriptedPeers(EvidenceBuilder):
    """A device's first letter is its peer group. The first device is the reference device."""

    def __init__(self, *configs, vendor="cpu", processes=2, seconds=1e-4, more=None, **scripts):
        devices = {
            name: Device(
                id=name, node=name, vendor=vendor, model="m", torch="2", peer_group=name[0]
            )
            for name in scripts
        }
        super().__init__(*configs, **{"devices": devices, "processes": processes} | (more or {}))
        self.scripts, self.seconds, self.check = scripts, seconds, Check.FORWARD
        self.started = Counter()  # processes, by device
        self.reruns = []
        self.earlier_results = []
        self._digests = {}
        for config, flags in self.context.configs.items():
            for device in scripts:
                runs = Runs()
                for _ in range(processes):
                    runs = runs.then(self._process(device, flags, 3))
                self.observations.append(self._observed(device, config, runs))

    def digest(self, units):
        if units not in self._digests:
            self._digests[units] = self.stored(off_by(units))
        return self._digests[units]

    def _process(self, device, flags, repeats):
        results = self.scripts[device](self.started[device], flags, repeats)
        self.started[device] += 1
        digests = tuple(map(self.digest, dict.fromkeys(results)))
        return Runs(
            count=repeats, digests=digests, kept=digests, differed_in_process=bool(digests[1:])
        )

    def _observed(self, device, config, runs):
        return Observed(
            case="c",
            check=self.check,
            config=config,
            device=device,
            status=Status.OK,
            seconds=self.seconds * runs.count,
            runs=runs,
        )

    def verdict(self, *, reruns=Status.OK, **more):
        """`reruns` is how they end. None: they are not made."""
        evidence = replace(self.evidence(**more), check=self.check)
        while True:
            self.last = assess(evidence, judge)
            needs = [
                w for w in self.last.needs if isinstance(w, History | Rerun if reruns else History)
            ]
            if not needs:
                return self.last.conclusion
            for need in sorted(needs, key=repr):
                if isinstance(need, History):
                    evidence.history[need] = [
                        p for p in self.earlier_results if need.races != bool(p.digest)
                    ]
                else:
                    self.reruns.append(need)
                    runs = self._process(need.device, dict(need.flags), need.repeats)
                    evidence.reruns[need] = structs.replace(
                        self._observed(need.device, "", runs), status=reruns
                    )

    def suspects(self, **more):
        return [(*f.devices, f.persistence) for f, _ in self.verdict(**more).suspect_findings]

    def findings(self, **more):
        return sorted((f.kind, f.severity, *f.devices) for f in self.verdict(**more).findings)
