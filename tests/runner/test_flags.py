"""Each flag really reaches torch. A CPU build keeps the other vendors' switches too."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from samebits_daemon.model.flags.values import FLAGS, environment
from samebits_daemon.report.terminal.flags import flags_markdown

pytestmark = pytest.mark.slow

# Sets the flags as a runner would on such a device, with the backends' switches frozen as OpInfo
# leaves them, and evaluates the expressions.
SCRIPT = """
import json, os, sys, torch
from samebits import Device
from samebits_daemon.torch_core.failures import UnsupportedError
from samebits_daemon.runner.devices.flags import ActiveFlags

vendor, flags, expressions = json.loads(sys.argv[1])
device = Device(id="d", node="n", vendor=vendor, model="m", torch="", features=("tf32",))
torch.backends.disable_global_flags()
B = torch.backends
try:
    active = ActiveFlags(flags, device)
except UnsupportedError as error:
    print(json.dumps(str(error)))
else:
    print(json.dumps([active.read_back, [eval(each) for each in expressions]]))
"""

# By vendor: each flag with a value that is not its default, and what plain torch then says.
SETTINGS = {
    "cpu": {
        "flush_denormal": (True, "(torch.tensor([2e-38]) / 4).item() == 0"),
        "threads": (3, "torch.get_num_threads() == 3"),
        "compile": (True, "'torch._inductor.config' in sys.modules"),
        "deterministic": (True, "torch.are_deterministic_algorithms_enabled()"),
        "warn_only": (True, "torch.is_deterministic_algorithms_warn_only_enabled()"),
        "fill_uninitialized_memory": (
            False,
            "not torch.utils.deterministic.fill_uninitialized_memory",
        ),
        "max_autotune": (True, "torch._inductor.config.max_autotune"),
        "emulate_precision_casts": (True, "torch._inductor.config.emulate_precision_casts"),
        "fallback_random": (True, "torch._inductor.config.fallback_random"),
        "inductor_deterministic": (False, "not torch._inductor.config.deterministic"),
        "mkldnn": (False, "not B.mkldnn.enabled"),
        "mkldnn_precision": ("bf16", "B.mkldnn.matmul.fp32_precision == 'bf16'"),
        "sdpa": ("math", "B.cuda.math_sdp_enabled() and not B.cuda.flash_sdp_enabled()"),
        "cpu_isa": ("avx2", "True"),  # the three below win over it
        "aten_isa": ("default", "B.cpu.get_cpu_capability() in ('DEFAULT', 'NO AVX')"),
        "onednn_isa": ("sse41", "os.environ['ONEDNN_MAX_CPU_ISA'] == 'SSE41'"),
        "mkl_cbwr": ("compatible", "os.environ['MKL_CBWR'] == 'COMPATIBLE'"),
    },
    "nvidia": {
        "tf32": (True, "B.cuda.matmul.allow_tf32"),
        "cudnn_tf32": (False, "not B.cudnn.allow_tf32"),
        "cudnn": (False, "not B.cudnn.enabled"),
        "cudnn_deterministic": (True, "B.cudnn.deterministic"),
        "cudnn_benchmark": (True, "B.cudnn.benchmark"),
        "fp16_accumulation": (True, "B.cuda.matmul.allow_fp16_accumulation"),
        **{
            name: (False, f"not B.cuda.matmul.allow_{name}")
            for name in ("fp16_reduced_precision_reduction", "bf16_reduced_precision_reduction")
        },
        "split_k": (False, "not B.cuda.matmul.allow_bf16_reduced_precision_reduction_split_k"),
        "cublas_workspace": (":16:8", "os.environ['CUBLAS_WORKSPACE_CONFIG'] == ':16:8'"),
        "nvidia_tf32_override": (False, "os.environ['NVIDIA_TF32_OVERRIDE'] == '0'"),
        "disable_native_jit": (True, "os.environ['TORCH_DISABLE_NATIVE_JIT'] == '1'"),
    },
    "amd": {
        "matmul_precision": ("medium", "torch.get_float32_matmul_precision() == 'medium'"),
        "blas": ("ck", "B.cuda.preferred_blas_library().name == 'Ck'"),
        "miopen_immediate": (True, "B.miopen.immediate"),
        "hipblaslt_tf32": (True, "os.environ['HIPBLASLT_ALLOW_TF32'] == '1'"),
        "tunableop": (True, "os.environ['PYTORCH_TUNABLEOP_ENABLED'] == '1'"),
        "tf32_cublas_override": (True, "os.environ['TORCH_ALLOW_TF32_CUBLAS_OVERRIDE'] == '1'"),
    },
    "intel": {"mkldnn_deterministic": (True, "B.mkldnn.deterministic")},
}
LACKING = ("inductor_deterministic", "split_k") if torch.__version__ < "2.10" else ()


def in_a_runner(vendor, flags, *expressions):
    command = [sys.executable, "-c", SCRIPT, json.dumps([vendor, flags, expressions])]
    done = subprocess.run(command, env=os.environ | environment(flags), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize("vendor", SETTINGS)
def test_flags_take_and_read_back(vendor):
    settings = {name: each for name, each in SETTINGS[vendor].items() if name not in LACKING}
    flags = {name: value for name, (value, _) in settings.items()}
    expressions = [expression for _, expression in settings.values()]
    read_back, truths = in_a_runner(vendor, flags, *expressions)
    assert dict(zip(flags, truths, strict=True)) == dict.fromkeys(flags, True)
    refined = {"cpu_isa": "default", "tf32": "matmul"}
    assert {name: read_back[name] for name in flags} == {
        n: refined.get(n, v) for n, v in flags.items()
    }


def test_every_flag_that_torch_holds_is_tried():
    tried = {name for flags in SETTINGS.values() for name in flags}
    assert set(FLAGS) - tried == {"autocast", "fullgraph", "nondet_tol"}


def test_nvidias_convolutions_read_back_as_tf32_by_default():
    read_back, _ = in_a_runner("nvidia", {})
    assert read_back["tf32"] == "conv"


@pytest.mark.skipif(bool(torch.version.cuda), reason="this build has cuBLASLt")
def test_a_flag_that_does_not_take_says_so():
    assert in_a_runner("nvidia", {"blas": "blaslt"}).startswith("blas=blaslt did not take: ")


@pytest.mark.skipif(bool(LACKING), reason="Inductor has no deterministic mode before torch 2.10")
def test_deterministic_reaches_inductor_even_when_that_is_imported_later():
    inductor = "__import__('importlib').import_module('torch._inductor.config').deterministic"
    assert in_a_runner("cpu", {"deterministic": True}, inductor)[1] == [True]


def test_the_manual_has_the_current_table():
    page = (Path(__file__).parents[2] / "docs/reference/flags.md").read_text()
    assert page.endswith(flags_markdown()), "run `make docs`"
