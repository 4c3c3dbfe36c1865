"""Every flag, in the order in which a runner sets them."""

import os
from functools import reduce
from operator import attrgetter
from typing import Any

from samebits.records import FlagValue
from samebits_daemon.model.flags import switches
from samebits_daemon.model.flags.flag import Flag, Lowering

DEFAULT_THREADS = 2  # not the core count, so that nodes of different sizes stay comparable

_CPU, _NVIDIA, _AMD, _GPU = ("cpu",), ("nvidia",), ("amd",), ("nvidia", "amd")
_MATMUL, _CONV, _BOTH = ("matmul",), ("conv",), ("matmul", "conv")
_TF32 = "float16"  # TF32 has the same eps
# ATen's variable alone changes neither matmul (MKL) nor convolution (oneDNN).
_ISA_VARIABLES = ("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "MKL_CBWR")
_ISA_VALUES = {
    "default": ("default", "SSE41", "COMPATIBLE"),
    "avx2": ("avx2", "AVX2", "AVX2"),
    "avx512": ("avx512", "AVX512_CORE", "AVX512"),
}
INDUCTOR_OPTIONS = {
    "inductor_deterministic": "deterministic",
    "max_autotune": "max_autotune",
    "emulate_precision_casts": "emulate_precision_casts",
    "fallback_random": "fallback_random",
}


def _attribute(name: str, path: str, help: str, **more: Any) -> Flag:
    """Make a boolean flag for an attribute below `torch`, such as `backends.cudnn.enabled`."""
    *owners, last = path.split(".")
    value_in = attrgetter(path)

    def apply(torch: Any, on: bool) -> None:
        owner = reduce(getattr, owners, torch)
        getattr(owner, last)  # raises if this torch lacks it; an assignment would not
        setattr(owner, last, on)

    return Flag(
        name=name,
        type=bool,
        help=help,
        set_by=f"`torch.{path}`",
        read_by="the same",
        apply=apply,
        read=lambda torch, _: value_in(torch),
        **more,
    )


def _variable(name: str, variable: str, help: str, *choices: str, **more: Any) -> Flag:
    """Make a flag for an environment variable. Without choices, its value is 0 or 1."""

    def read(*_: object) -> FlagValue | None:
        text = os.environ.get(variable)
        return None if text is None else text.lower() if choices else text == "1"

    return Flag(
        name=name,
        type=str if choices else bool,
        choices=choices,
        help=help,
        set_by=f"`{variable}`",
        environment=lambda value: {variable: value.upper() if choices else str(int(value))},
        read=read,
        read_by="the runner's environment",
        **more,
    )


def _inductor(name: str, help: str) -> Flag:
    option = INDUCTOR_OPTIONS[name]
    return Flag(
        name=name,
        type=bool,
        help=help,
        needs="compile",
        set_by=f"`torch._inductor.config.{option}`, and `options=` of `torch.compile`",
        read_by="the former",
        apply=lambda _, on: setattr(switches.inductor(), option, on),
        read=lambda *_: bool(getattr(switches.inductor(), option)),
    )


# fmt: off
TABLE = (
    Flag(
        name="flush_denormal", type=bool, vendors=_CPU,
        help="Treat subnormal numbers as zero. Set before any thread starts.",
        set_by="`torch.set_flush_denormal`", read_by="a division whose result is subnormal",
        apply=lambda torch, on: torch.set_flush_denormal(on),
        read=lambda *_: switches.flushes_denormals(),
    ),
    Flag(
        name="threads", type=int, bounds=(1, 1024),
        help=f"Threads within an op. {DEFAULT_THREADS} unless set.",
        set_by="`torch.set_num_threads`, `OMP_NUM_THREADS`, `MKL_NUM_THREADS`",
        read_by="`torch.get_num_threads`",
        environment=lambda count: {"OMP_NUM_THREADS": str(count), "MKL_NUM_THREADS": str(count)},
        apply=lambda torch, count: torch.set_num_threads(count),
        read=lambda torch, _: int(torch.get_num_threads()),
    ),
    Flag(
        name="compile", type=bool, unset=False,
        help="Run under Inductor, with static shapes and empty caches in every process.",
        set_by="`torch.compile`", read_by="Dynamo's count of captured ops, for each case",
        environment=lambda on: {"TORCHINDUCTOR_COMPILE_THREADS": "1"} if on else {},
        apply=lambda _, on: on and switches.inductor(),
    ),
    Flag(
        name="fullgraph", type=bool, needs="compile", unset=True,
        help="True unless set: a graph break is `unsupported`. False lets parts run eagerly.",
        set_by="`fullgraph=` of `torch.compile`",
    ),
    Flag(
        name="deterministic", type=bool,
        help="Use deterministic algorithms, and refuse an op that has none.",
        set_by="`torch.use_deterministic_algorithms`, `CUBLAS_WORKSPACE_CONFIG=:4096:8`",
        read_by="`torch.get_deterministic_debug_mode`",
        environment=lambda on: {"TORCHINDUCTOR_DETERMINISTIC": str(int(on))}
        | ({"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if on else {}),
        apply=switches.set_deterministic,
        read=lambda torch, _: bool(torch.get_deterministic_debug_mode()),
    ),
    Flag(
        name="warn_only", type=bool, needs="deterministic",
        help="Run an op that has no deterministic form. A race is then a warning.",
        set_by="`torch.set_deterministic_debug_mode`", read_by="its getter",
        apply=lambda torch, on: torch.set_deterministic_debug_mode(1 if on else 2),
        read=lambda torch, _: bool(torch.get_deterministic_debug_mode() == 1),
    ),
    _attribute(
        "fill_uninitialized_memory", "utils.deterministic.fill_uninitialized_memory",
        "Fill new tensors with NaN or the largest integer.", needs="deterministic",
    ),
    _inductor("inductor_deterministic", "Choose no kernel by timing. Follows `deterministic`."),
    _inductor("max_autotune", "Choose matmul and convolution kernels by timing."),
    _inductor("emulate_precision_casts", "Keep the roundings of 16-bit types in fused kernels."),
    _inductor("fallback_random", "Draw random numbers as eager mode does."),
    Flag(
        name="autocast", type=str, choices=("off", "float16", "bfloat16"), off="off", unset="off",
        help="Run the forward pass under autocast.",
        set_by="`torch.autocast`", read_by="`torch.is_autocast_enabled`, inside it",
        lowers={dtype: Lowering(dtype, _BOTH, ("float32", "float16"))
                for dtype in ("float16", "bfloat16")},
    ),
    Flag(
        name="tf32", type=bool, feature="tf32",
        help="Let float32 matmuls and convolutions round their inputs to 10 bits. On AMD and on "
        "a CPU, matmuls only. Unset, NVIDIA's convolutions do.",
        set_by="`torch.set_float32_matmul_precision`, `cudnn.allow_tf32`, `mkldnn.allow_tf32`",
        read_by="each op's `fp32_precision`; on XPU `mkldnn.allow_tf32`",
        environment=lambda on: {"HIPBLASLT_ALLOW_TF32": "1"} if on else {},
        apply=switches.set_tf32, read=switches.read_tf32,
        lowers={True: Lowering(_TF32, _BOTH), "matmul": Lowering(_TF32, _MATMUL),
                "conv": Lowering(_TF32, _CONV)},
    ),
    Flag(
        name="matmul_precision", type=str, choices=("highest", "high", "medium"), off="highest",
        vendors=(*_CPU, *_GPU), refines=("tf32",),
        help="`high` allows TF32 in matmuls; `medium` also allows a CPU bfloat16.",
        set_by="`torch.set_float32_matmul_precision`", read_by="its getter",
        apply=lambda torch, value: torch.set_float32_matmul_precision(value),
        read=lambda torch, _: str(torch.get_float32_matmul_precision()),
        lowers={"medium": Lowering("bfloat16", _MATMUL)},
    ),
    _attribute(
        "cudnn_tf32", "backends.cudnn.allow_tf32", "TF32 in convolutions alone.",
        vendors=_NVIDIA, feature="tf32", refines=("tf32",),
    ),
    Flag(
        name="mkldnn_precision", type=str, choices=("ieee", "tf32", "bf16"), off="ieee",
        vendors=_CPU, refines=("tf32", "matmul_precision"),
        help="The precision that oneDNN may use for float32, if the processor has it.",
        set_by="`torch.backends.mkldnn.{matmul,conv,rnn}.fp32_precision`", read_by="the same",
        apply=switches.set_onednn_precision,
        read=lambda torch, _: switches.read_onednn_precision(torch),
        lowers={"tf32": Lowering(_TF32, _BOTH), "bf16": Lowering("bfloat16", _BOTH)},
    ),
    _attribute("mkldnn", "backends.mkldnn.enabled", "Use oneDNN's kernels.", vendors=_CPU),
    _attribute(
        "mkldnn_deterministic", "backends.mkldnn.deterministic",
        "oneDNN's own switch for convolution, deconvolution and matmul. `deterministic` implies "
        "it. It has been seen to change nothing on a CPU.", vendors=("intel", "cpu"),
    ),
    _attribute("cudnn", "backends.cudnn.enabled", "Use cuDNN, or MIOpen.", vendors=_GPU),
    _attribute(
        "cudnn_deterministic", "backends.cudnn.deterministic",
        "Deterministic convolutions. `deterministic` implies it.", vendors=_GPU,
    ),
    _attribute(
        "cudnn_benchmark", "backends.cudnn.benchmark", "Choose convolution kernels by timing.",
        vendors=_GPU,
    ),
    _attribute(
        "miopen_immediate", "backends.miopen.immediate", "Skip MIOpen's search for kernels.",
        vendors=_AMD,
    ),
    *(
        _attribute(
            name, f"backends.cuda.matmul.allow_{name}", f"Let {dtype} matmuls {what} in {dtype}.",
            vendors=_NVIDIA, lowers={True: Lowering(dtype, _MATMUL, (dtype,))},
        )
        for name, dtype, what in (
            ("fp16_reduced_precision_reduction", "float16", "add their partial sums"),
            ("bf16_reduced_precision_reduction", "bfloat16", "add their partial sums"),
            ("fp16_accumulation", "float16", "accumulate"),
        )
    ),
    Flag(
        name="split_k", type=bool, vendors=_NVIDIA,
        refines=("fp16_reduced_precision_reduction", "bf16_reduced_precision_reduction"),
        help="Let 16-bit matmuls split their inner dimension. False needs `blas=blaslt`.",
        set_by="the second item of both `allow_*_reduced_precision_reduction`",
        read_by="`allow_fp16_reduced_precision_reduction_split_k`",
        apply=switches.set_split_k,
        read=lambda torch, _: bool(
            torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction_split_k
        ),
    ),
    Flag(
        name="blas", type=str, choices=("blas", "blaslt", "ck"), vendors=_GPU,
        help="cuBLAS or hipBLAS, cuBLASLt or hipBLASLt, or AMD's Composable Kernel.",
        set_by="`torch.backends.cuda.preferred_blas_library`", read_by="the same",
        apply=switches.set_blas, read=lambda torch, _: switches.read_blas(torch),
    ),
    Flag(
        name="sdpa", type=str, choices=("auto", "math", "flash", "efficient", "cudnn"),
        help="The one kernel that `scaled_dot_product_attention` may use.",
        set_by="`torch.backends.cuda.enable_*_sdp`", read_by="`torch.backends.cuda.*_sdp_enabled`",
        apply=switches.set_attention, read=lambda torch, _: switches.read_attention(torch),
    ),
    Flag(
        name="cpu_isa", type=str, choices=tuple(_ISA_VALUES), vendors=_CPU,
        help="Hold ATen, oneDNN and MKL to an x86 instruction set. `default` is the oldest.",
        set_by=", ".join(f"`{name}`" for name in _ISA_VARIABLES),
        read_by="`torch.backends.cpu.get_cpu_capability`",
        environment=lambda isa: dict(zip(_ISA_VARIABLES, _ISA_VALUES[isa], strict=True)),
        read=lambda torch, _: switches.cpu_isa(torch),
    ),
    Flag(
        name="aten_isa", type=str, choices=tuple(_ISA_VALUES), vendors=_CPU, refines=("cpu_isa",),
        help="The same for ATen's own kernels alone.",
        set_by="`ATEN_CPU_CAPABILITY`", read_by="`torch.backends.cpu.get_cpu_capability`",
        environment=lambda isa: {"ATEN_CPU_CAPABILITY": isa},
        read=lambda torch, _: switches.cpu_isa(torch),
    ),
    _variable(
        "onednn_isa", "ONEDNN_MAX_CPU_ISA", "The same for oneDNN alone: convolutions.",
        "sse41", "avx", "avx2", "avx512_core", "avx512_core_bf16", "avx512_core_amx", "default",
        vendors=_CPU, unset="default",
    ),
    _variable(
        "mkl_cbwr", "MKL_CBWR", "MKL's reproducible code path: matmuls and linear algebra.",
        "auto", "compatible", "avx2", "avx512", vendors=_CPU,
    ),
    _variable(
        "cublas_workspace", "CUBLAS_WORKSPACE_CONFIG", "The size and number of workspaces.",
        ":4096:8", ":4096:2", ":16:8", ":0:0", vendors=_NVIDIA,
    ),
    _variable(
        "tf32_cublas_override", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
        "Make TF32 the default for matmuls. `tf32` wins over it.", vendors=_GPU, feature="tf32",
    ),
    _variable(
        "nvidia_tf32_override", "NVIDIA_TF32_OVERRIDE",
        "False turns TF32 off inside NVIDIA's libraries, unseen by torch.",
        vendors=_NVIDIA, feature="tf32",
    ),
    _variable(
        "hipblaslt_tf32", "HIPBLASLT_ALLOW_TF32",
        "What torch 2.9 needs for TF32 on AMD. `tf32=true` sets it.", vendors=_AMD, feature="tf32",
    ),
    _variable(
        "tunableop", "PYTORCH_TUNABLEOP_ENABLED", "Choose matmul kernels by timing.", vendors=_GPU,
        unset=False,
    ),
    _variable(
        "disable_native_jit", "TORCH_DISABLE_NATIVE_JIT",
        "Keep optional Triton and CuteDSL packages from replacing eager kernels.", vendors=_GPU,
    ),
    Flag(
        name="nondet_tol", type=float,
        help="How far two backward passes may differ in the gradchecks. 0 unless set.",
        set_by="the judge",
    ),
)
# fmt: on
