import pytest
import torch
from torch import nn
from torch.overrides import BaseTorchFunctionMode

from samebits_daemon.torch_core.default_device import default_device
from samebits_daemon.torch_core.ops import OpMode, op_name

CPU = torch.device("cpu")


class Names(OpMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def run(self, op, args, kwargs):
        self.seen.add(op_name(op))
        return op(*args, **kwargs)


def test_new_tensors_land_on_the_device_unless_they_name_another():
    with default_device(torch.device("meta")):
        assert (torch.ones(2).is_meta, torch.ones(2, device="cpu").is_cpu) == (True, True)
    assert torch.ones(2).is_cpu


@pytest.mark.parametrize(
    ("layer", "inputs", "fused"),
    [
        (nn.TransformerEncoderLayer(8, 2, batch_first=True), 1, "_transformer_encoder_layer_fwd"),
        (nn.MultiheadAttention(8, 2, batch_first=True), 3, "_native_multi_head_attention"),
    ],
)
def test_inference_takes_the_fused_kernel_that_a_plain_program_takes(layer, inputs, fused):
    x = torch.randn(2, 4, 8)
    with Names() as names, default_device(CPU), torch.no_grad():
        layer.eval()(*[x] * inputs)
    assert fused in names.seen


def test_a_workloads_own_function_mode_or_tensor_subclass_is_still_seen():
    class Own(torch.Tensor):
        pass

    x, real = torch.ones(1), torch.overrides.has_torch_function
    with default_device(CPU):
        assert torch.overrides.has_torch_function([x.as_subclass(Own)])
        with BaseTorchFunctionMode():
            assert torch.overrides.has_torch_function([x])
    assert torch.overrides.has_torch_function is real
