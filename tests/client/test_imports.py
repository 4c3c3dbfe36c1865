import subprocess
import sys

import pytest

import samebits


def loaded_by(statement):
    """The installed packages that the statement imports, in a fresh interpreter."""
    script = (
        f"import sys; before = set(sys.modules); {statement}; "
        "print(*(name for name in set(sys.modules) - before "
        "if 'site-packages' in (getattr(sys.modules[name], '__file__', '') or '')))"
    )
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    return {name.partition(".")[0] for name in names} - {"samebits"}


def test_importing_the_package_loads_no_library():
    assert loaded_by("import samebits") == set()


def test_the_clients_need_only_grpc_and_protobuf():
    # gRPC loads its own add-ons where they are installed.
    own = {"grpc_health", "grpc_reflection", "grpc_tools", "typing_extensions"}
    assert loaded_by("from samebits import AsyncClient, Client") - own == {"grpc", "google"}


def test_lazy_names_behave_like_any_others():
    assert set(samebits.__all__) <= set(dir(samebits))
    assert all(getattr(samebits, name) for name in samebits.__all__)
    with pytest.raises(AttributeError, match="Clinet"):
        _ = samebits.Clinet
