import os

import pytest
import torch
from hypothesis import settings

from samebits import Device
from samebits._workload import declared
from samebits_daemon.runner.devices.flags import ActiveFlags

_OF_THE_USER = ("SAMEBITS_STORE_URL", "SAMEBITS_TOKEN", "SAMEBITS_TLS")
_LONG = (
    "end_to_end",
    "explain",
    "faults",
    "known_cases",
    "repro",
    "tolerances",
    "devices",
    "recordings",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _never_the_real_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(_OF_THE_USER)]:
            patch.delenv(name)
        patch.setenv("SAMEBITS_HOME", str(tmp_path_factory.mktemp("home")))
        # Tests run several runners on few cores, where threads that spin starve each other.
        patch.setenv("OMP_WAIT_POLICY", "PASSIVE")
        yield


@pytest.fixture(scope="module", autouse=True)
def _the_same_process_for_each_file():
    """Loading a workload file changes the process, and a worker gets files in no fixed order."""
    flags = ActiveFlags({}, Device(id="cpu:here", node="here", vendor="cpu", model="", torch=""))
    dtype, workloads = torch.get_default_dtype(), [*declared]
    torch.manual_seed(0)
    yield
    declared[:] = workloads
    torch.set_default_dtype(dtype)
    assert flags.restore()


def pytest_collection_modifyitems(items):
    """The long files first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in _LONG)
