"""Injects faults at random into a real daemon on a real Ray cluster, and checks its accounting.

    python -m tests.benchmarks.soak [--seed N] [--each N]

The seed shuffles the faults, and one that comes too late for its sweep is dealt again. Half of
them meet a store in SQLite, and half one in PostgreSQL. `--each` gives every kind that number.
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter, defaultdict, deque
from contextlib import closing
from pathlib import Path

from samebits import State, Status
from tests.benchmarks.soak_rig import STEPS, Cluster, rig
from tests.faults.accounting import accounted
from tests.faults.daemons import ended
from tests.store.postgres import running_postgres

# A runner that is ordered to commit one of these must get such a status.
OF_RUNNERS = {
    "runner segfaults": {Status.CRASHED},
    "runner hangs": {Status.TIMEOUT},
    "runner is stopped": {Status.TIMEOUT},
    "runner eats memory": {Status.CRASHED, Status.TIMEOUT},  # a busy machine feeds it slowly
}
QUICK = ("tensor is damaged", "second daemon")
DECK = {
    "runner segfaults": 50,
    "runner hangs": 16,
    "runner is stopped": 16,
    "runner eats memory": 24,
    "node is killed": 3,
    "node freezes": 1,
    "node joins": 3,
    "head is killed": 2,
    "daemon is killed": 6,
    "daemon gets SIGTERM or SIGINT": 3,
    "disk is full": 4,
    "database is away": 4,
    "tensor is damaged": 44,
    "second daemon": 24,
}
REQUEST = {"configs": "default", "devices": "cpu", "repeats": 2, "processes": 1}
REQUEST |= {"timeout_seconds": 2, "memory_limit_gib": 0.6}
_SLOW_PER_SWEEP = 2  # a third with nothing recorded between would rightly end the sweep


class Soak:
    def __init__(self, chance):
        self.chance = chance
        self.struck = defaultdict(Counter)  # by fault: how the sweeps that it met ended
        self.statuses, self.sweeps = Counter(), 0

    def play(self, rig, deck):
        self.rig, self.news = rig, Counter()
        while deck:
            hand, slow = [], 0
            while deck and slow < _SLOW_PER_SWEEP and len(hand) < 2 * len(STEPS):
                hand.append(deck.popleft())
                slow += hand[-1] not in (*OF_RUNNERS, *QUICK)
            if self.sweeps % 3 == 2:
                rig.new_inputs()
            deck += self.sweep(hand)[1]
        # Whatever is damaged shows in one more sweep, and has healed by the next.
        if self.sweep([])[0].problems:
            assert self.sweep([])[0].problems == ()

    def sweep(self, hand):
        """One sweep through these faults. Gives it, and the faults that found no moment."""
        rig, client = self.rig, self.rig.client
        rig.restore()
        ordered = [fault for fault in hand if fault in OF_RUNNERS]
        places = [f"{node} {step}" for node in ("head", *rig.cluster.workers) for step in STEPS]
        orders = dict(zip(self.chance.sample(places, len(ordered)), ordered, strict=True))
        rig.order(orders)
        began, sweep = time.monotonic(), client.start_sweep("soak", **REQUEST)

        # The observations that each waits for. A slow one may strike before any, in any phase.
        timed = sorted(
            (self.chance.randrange(1 if fault in QUICK else -4, len(places) * 3 // 4), fault)
            for fault in hand
            if fault not in OF_RUNNERS
        )
        seen, excused, done = {}, set(), []
        for moment, fault in timed:
            time.sleep(self.chance.uniform(0, 1.5) if moment < 0 else 0)
            while not (over := client.get_sweep(sweep.id).state.finished) and len(seen) < moment:
                time.sleep(0.1)
                seen = accounted(client, sweep.id, seen)
            if over:
                break
            excused |= getattr(rig, fault.lower().replace(" ", "_"))() or set()
            seen = accounted(client, sweep.id, seen)
            done.append(fault)

        sweep = ended(client, sweep)
        assert time.monotonic() - began < 400, "the sweep took too long to end"
        self.check(sweep, accounted(client, sweep.id, seen).values(), orders, excused)
        missed = [fault for _, fault in timed[len(done) :]]
        missed += [orders[each] for each in orders.keys() - rig.obeyed()]
        done += [orders[each] for each in rig.obeyed()]
        for fault in done:
            self.struck[fault][sweep.state] += 1
        self.sweeps += 1
        took = f"{time.monotonic() - began:.0f} s"
        print(sweep.id, sweep.state, took, dict(Counter(done)), sweep.error, flush=True)
        return sweep, sorted(missed)

    def check(self, sweep, observations, orders, excused):
        """Every status is the true one, and the only finding is the one that was planted."""
        client, obeyed = self.rig.client, self.rig.obeyed()
        assert sweep.state in (State.COMPLETE, State.PARTIAL) or "*" in excused, sweep
        for each in observations:
            node = each.device.removeprefix("cpu:")
            if each.status is Status.LOST:
                assert excused & {node, "*"} or "stored tensor" in each.reason, each
            elif (place := f"{node} {each.workload}") in orders:
                assert each.status in OF_RUNNERS[orders[place]], each
                assert place in obeyed, each
            else:
                assert each.status is Status.OK, each
            self.statuses[each.status] += 1
        findings = list(client.list_findings(sweep.id))
        assert {(f.workload, f.kind, f.severity) for f in findings} <= {
            ("wrong", "inaccurate", "error")
        }, findings
        assert findings or sweep.problems or sweep.state is not State.COMPLETE, sweep
        self.news.update(each.id for each in findings if each.new)
        assert max(self.news.values(), default=1) == 1, "a finding was new twice"
        assert not client.list_suspects()

    def figures(self, seconds):
        states = (State.COMPLETE, State.PARTIAL, State.FAILED)
        print(f"\n| Fault | Injected | In a sweep that ended {' | '.join(states)} |")
        print("|---" * 5 + "|")
        for fault in DECK:
            counts = (self.struck[fault].total(), *(self.struck[fault][s] for s in states))
            print(f"| {fault[0].upper()}{fault[1:]} | {' | '.join(map(str, counts))} |")
        faults = sum(each.total() for each in self.struck.values())
        statuses = ", ".join(f"{n} {status}" for status, n in self.statuses.most_common())
        print(f"\n{faults} faults in {self.sweeps} sweeps and {seconds:.0f} s: {statuses}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--each", type=int)
    options = parser.parse_args()
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    dealer = random.Random(options.seed)
    deck = [fault for fault, number in DECK.items() for _ in range(options.each or number)]
    away = [fault for fault in deck if fault == "database is away"]
    deck = dealer.sample(rest := [fault for fault in deck if fault not in away], len(rest))
    half = (len(deck) + len(away)) // 2
    later = dealer.sample(deck[half:] + away, len(deck[half:] + away))

    soak, began = Soak(dealer), time.monotonic()
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_postgres() as postgres,
        closing(Cluster()) as cluster,
    ):
        cluster.start()
        for name, cards, server in (("sqlite", deck[:half], None), ("postgres", later, postgres)):
            with rig(Path(scratch, name), cluster, dealer, server) as made:
                soak.play(made, deque(cards))
    soak.figures(time.monotonic() - began)


if __name__ == "__main__":
    main()
