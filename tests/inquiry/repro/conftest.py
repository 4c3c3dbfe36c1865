import pytest

from tests.inquiry.repro.torch_only_python import TorchOnlyPython


@pytest.fixture(scope="session")
def torch_only(tmp_path_factory):
    return TorchOnlyPython(tmp_path_factory.mktemp("bare"))
