import pytest

from samebits_daemon.dispatch.ray.fleet import ExtraNode, RayFleet
from tests.known_cases import WORKLOADS, in_plain_torch
from tests.sweeping import sweep

ROUNDINGS = WORKLOADS / "roundings.py"
OLD = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_CBWR": "COMPATIBLE"}
DIGESTS = """
import hashlib, os, samebits._workload, roundings
torch.set_num_threads(int(os.environ.get("THREADS", 2)))
torch.backends.mkldnn.enabled = "NO_MKLDNN" not in os.environ
for each in samebits._workload.declared:
    print(each.name, hashlib.md5(each.function(*each.inputs()).numpy().tobytes()).hexdigest())
"""


@pytest.fixture(scope="module")
def changed_by():
    """The workloads whose bits plain torch changes under each config."""

    def digests(**environment):
        return dict(line.split() for line in in_plain_torch(DIGESTS, **environment).splitlines())

    usual = digests()
    others = {
        "threads=1": digests(THREADS="1"),
        "deterministic,threads=1": digests(THREADS="1"),
        "cpu_isa=default": digests(**OLD),
        "mkldnn=false": digests(NO_MKLDNN="1"),
    }
    return {name: {w for w in usual if other[w] != usual[w]} for name, other in others.items()}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("roundings")


@pytest.fixture(scope="module")
def across_configs(home, changed_by):
    return sweep(home, ROUNDINGS, configs=("deterministic", *changed_by), processes=1)


@pytest.fixture(scope="module")
def across_nodes(home):
    def two_nodes(_tensors):
        return RayFleet(extra_nodes=[ExtraNode("old", OLD)])

    return sweep(home, ROUNDINGS, fleet=two_nodes, configs=("default",), processes=1)


@pytest.mark.parametrize(
    ("workload", "config"),
    [
        ("sum", "threads=1"),
        ("sum", "deterministic,threads=1"),
        ("sigmoid", "cpu_isa=default"),
        ("softmax", "cpu_isa=default"),
        ("matmul", "cpu_isa=default"),
        ("conv2d", "cpu_isa=default"),
        ("conv2d", "mkldnn=false"),
    ],
)
def test_a_config_changes_the_bits_only_by_rounding(across_configs, changed_by, workload, config):
    if workload not in changed_by[config]:
        pytest.skip(f"plain torch gives {workload} the same bits under {config} here")
    (found,) = across_configs.findings(workload, config=config)
    assert (found.kind, found.severity) == ("config_mismatch", "info")
    assert found.other_config == "deterministic"
    assert 0 < found.max_abs < 1e-3
    assert "within the rounding limit of 256" in found.message


@pytest.mark.parametrize("workload", ["sigmoid", "softmax", "matmul", "conv2d"])
def test_an_older_node_changes_the_bits_only_by_rounding(across_nodes, changed_by, workload):
    if workload not in changed_by["cpu_isa=default"]:
        pytest.skip(f"plain torch gives {workload} the same bits on the older instruction set")
    (found,) = across_nodes.findings(workload)
    assert (found.kind, found.severity) == ("device_mismatch", "info")
    assert found.devices == ("cpu:old", across_nodes.report.sweep.reference_device)


def test_an_exact_op_agrees_everywhere_since_its_seeded_inputs_are_frozen(across_nodes):
    first, second = across_nodes.observations("neg")
    assert first.device != second.device
    assert len(first.digests) == 1
    assert first.digests == second.digests


def test_random_numbers_are_not_compared_between_unlike_nodes_or_configs(
    across_nodes, across_configs
):
    for swept in (across_nodes, across_configs):
        assert {each.status for each in swept.observations("randn_like")} == {"ok"}
        assert swept.findings("randn_like") == []
        assert swept.alarms() == []
        assert swept.report.exit_status("warning") == 0
