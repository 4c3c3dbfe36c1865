from itertools import pairwise

from samebits.errors import UnavailableError
from samebits_daemon.server.ray_watch import RayWatch


class Ray:
    """With the clock that its watch reads."""

    def __init__(self):
        self.now, self.attempts = 0, []
        self.reachable = self.connected = False
        self.watch = RayWatch(self, lambda: self.now)

    def connect(self):
        self.attempts.append(self.now)
        if not self.reachable:
            raise UnavailableError("no head")
        self.connected = True

    def live_nodes(self):
        if not self.connected:
            raise UnavailableError("not connected")
        return frozenset("ab")

    def wait(self, seconds):
        for _ in range(seconds):
            self.watch.tick()
            self.now += 1

    def pauses(self):
        return [later - earlier for earlier, later in pairwise(self.attempts)]

    def metrics(self):
        return {family.name: family.samples[0].value for family in self.watch.collect()}


def test_attempts_back_off_and_their_trouble_is_logged_once(caplog):
    ray = Ray()
    ray.wait(100)
    assert ray.pauses() == [2, 4, 8, 16, 30, 30]
    assert [record.message for record in caplog.records] == ["no head (samebits keeps trying)"]
    assert ray.metrics() == {"samebits_ray_up": 0}
    ray.connected = True  # by a sweep
    ray.wait(1)
    assert ray.metrics() == {"samebits_ray_up": 1, "samebits_ray_nodes": 2}


def test_only_a_ray_that_stayed_up_earns_quick_attempts_again():
    ray = Ray()
    ray.reachable = True
    for _ in range(31):
        ray.connected = False
        ray.wait(1)
    assert ray.pauses() == [2, 4, 8, 16]
    ray.wait(61)
    ray.attempts.clear()
    ray.reachable = ray.connected = False
    ray.wait(7)
    assert ray.pauses() == [2, 4]
