"""Times things side by side: in turns, so that a busy minute costs each of them alike."""

import os
import statistics
import subprocess
import time

ROUNDS = int(os.environ.get("ROUNDS") or 3)


def command(*words, home=None, statuses=(0,), variables=None):
    """What runs it to its end."""

    def run():
        environment = (
            os.environ | ({"SAMEBITS_HOME": str(home)} if home else {}) | (variables or {})
        )
        done = subprocess.run(list(map(str, words)), env=environment, capture_output=True)
        assert done.returncode in statuses, done.stderr.decode()

    return run


def medians(actions, rounds=ROUNDS, before=lambda: None):
    """The wall time of each, by its name. `before` begins each round, and is not timed."""
    times = {name: [] for name in actions}
    for _ in range(rounds):
        before()
        for name, action in actions.items():
            began = time.perf_counter()
            action()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each) for name, each in times.items()}


def beside(actions, **options):
    """Prints each one's time, and its ratio to the first."""
    times = medians(actions, **options)
    for name, seconds in times.items():
        print(f"{name}: {seconds:.1f} s, {seconds / next(iter(times.values())):.2f}x")
