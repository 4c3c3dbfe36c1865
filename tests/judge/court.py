"""Scripted peers before the real judge, which gets whatever reruns it asks for.

A script takes a process's number on its device, its flags and a number of runs, and returns
each run's error in units. 0 is the right answer.
"""

from collections import Counter
from dataclasses import replace

from msgspec import structs

from samebits import Check, Device, Status
from samebits_daemon.judge.assessment import assess
from samebits_daemon.judge.docket import History, Rerun
from samebits_daemon.judge.verdict import judge
from samebits_daemon.model.evidence import Observed, Runs
from tests.judge.bench import Bench, off_by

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


class Court(Bench):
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
        self.precedents = []
        self._digests = {}
        for config, flags in self.setting.configs.items():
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
        docket = replace(self.docket(**more), check=self.check)
        while True:
            self.last = assess(docket, judge)
            wants = [
                w for w in self.last.needs if isinstance(w, History | Rerun if reruns else History)
            ]
            if not wants:
                return self.last.conclusion
            for want in sorted(wants, key=repr):
                if isinstance(want, History):
                    docket.history[want] = [
                        p for p in self.precedents if want.races != bool(p.digest)
                    ]
                else:
                    self.reruns.append(want)
                    runs = self._process(want.device, dict(want.flags), want.repeats)
                    docket.reruns[want] = structs.replace(
                        self._observed(want.device, "", runs), status=reruns
                    )

    def suspects(self, **more):
        return [(*f.devices, f.persistence) for f, _ in self.verdict(**more).charges]

    def findings(self, **more):
        return sorted((f.kind, f.severity, *f.devices) for f in self.verdict(**more).findings)
