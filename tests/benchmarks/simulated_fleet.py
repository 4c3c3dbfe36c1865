"""The real fleet, whose driver process is `simulated_driver`. No Ray is started."""

import json
import os
from pathlib import Path
from unittest import mock

from samebits_daemon.dispatch.ray import driver_link
from samebits_daemon.dispatch.ray.fleet import RayFleet

CONFIGS = ("default", "deterministic", "tf32", "no_tf32")
REQUEST = {"configs": CONFIGS, "checks": ("forward",), "devices": ("nvidia",)}


class SimulatedFleet(RayFleet):
    def __init__(self, devices, **more):
        """The arguments are those of `SimulatedNodes`."""
        super().__init__()
        self._variables = {
            "SIMULATED_NODES": json.dumps({"devices": devices, **more}),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }

    def _connected(self):
        with (
            mock.patch.object(driver_link, "DRIVER", "tests.benchmarks.simulated_driver"),
            mock.patch.dict(os.environ, self._variables),
        ):
            return super()._connected()
