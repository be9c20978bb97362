"""Refuse the flags that need a GPU, all at once, before each fails in its own obscure way."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from types import ModuleType
from typing import Any

# By the name that the parser stores it under: the flag, and what to use in its place.
_OPT_IN = {
    "use_flash_attn": ("--use-flash-attn", None),
    "use_flash_attn_v1": ("--use-flash-attn-v1", None),
    "use_flash_attn_v2": ("--use-flash-attn-v2", None),
    "use_flash_attn_triton": ("--use-flash-attn-triton", None),
    "fp8": ("--fp8-format", "--bf16"),
    "fp4": ("--fp4-format", "--bf16"),
    "fp8_e4m3": ("--fp8-e4m3", "--bf16"),
    "fp8_hybrid": ("--fp8-hybrid", "--bf16"),
    "tp_comm_overlap": ("--tp-comm-overlap", "--sequence-parallel alone"),
    "moe_grouped_gemm": ("--moe-grouped-gemm", None),
    "moe_permute_fusion": ("--moe-permute-fusion", None),
    "moe_router_fusion": ("--moe-router-fusion", None),
    "moe_enable_deepep": ("--moe-enable-deepep", "--moe-token-dispatcher-type alltoall"),
    "use_precision_aware_optimizer": (
        "--use-precision-aware-optimizer",
        "--use-distributed-optimizer alone",
    ),
    "enable_cuda_graph": ("--enable-cuda-graph", None),
    "external_cuda_graph": ("--external-cuda-graph", None),
    "batch_invariant_mode": ("--batch-invariant-mode", "--deterministic-mode"),
    "te_rng_tracker": ("--te-rng-tracker", None),
    "nccl_ub": ("--use-nccl-ub", None),
    "use_sharp": ("--use-sharp", None),
    "log_energy": ("--log-energy", None),
    "log_device_memory_used": ("--log-device-memory-used", None),
}


def check_flags(arguments: ModuleType) -> None:
    """Extend `parse_args` in one of Megatron's modules of that name."""
    parse_args = arguments.parse_args

    @functools.wraps(parse_args)
    def parse_and_check(*args: Any, **kwargs: Any) -> Any:
        parsed = parse_args(*args, **kwargs)
        lines = [f"  {what}: {remedy}" for what, remedy in _needing_a_gpu(vars(parsed))]
        if lines:
            raise SystemExit("\n".join(["pycoll: these need a GPU, and there is none:", *lines]))
        return parsed

    vars(arguments)["parse_args"] = parse_and_check


def _needing_a_gpu(parsed: dict[str, Any]) -> Iterator[tuple[str, str]]:
    flags = defaultdict(lambda: None, parsed)
    has_core_layers = "use_legacy_models" in parsed  # Megatron-LM, unlike its forks
    if flags["transformer_impl"] not in (None, "local"):
        yield f"--transformer-impl {flags['transformer_impl']}", "use --transformer-impl local"
    if flags["gradient_accumulation_fusion"]:
        yield "fused gradient accumulation", "add --no-gradient-accumulation-fusion"
    if flags["masked_softmax_fusion"] and (flags["fp16"] or flags["bf16"]):
        yield "the fused softmax", "add --no-masked-softmax-fusion"
    if has_core_layers and not flags["no_persist_layer_norm"]:
        yield "the persistent layer norm", "add --no-persist-layer-norm"
    has_rope = flags["position_embedding_type"] == "rope" or flags["use_rotary_position_embeddings"]
    if flags["apply_rope_fusion"] and has_rope:
        yield "fused rotary embeddings", "add --no-rope-fusion"
    if (flags["context_parallel_size"] or 1) > 1:
        yield "--context-parallel-size", "use --tensor-model-parallel-size with --sequence-parallel"
    if flags["cuda_graph_impl"] not in (None, "none"):
        yield f"--cuda-graph-impl {flags['cuda_graph_impl']}", "use --cuda-graph-impl none"
    if flags["moe_token_dispatcher_type"] == "flex":
        yield "--moe-token-dispatcher-type flex", "use --moe-token-dispatcher-type alltoall"
    if flags["profile"] is True and flags["use_pytorch_profiler"] is False:
        yield "--profile with Nsight", "add --use-pytorch-profiler"
    for name, (flag, other) in _OPT_IN.items():
        if flags[name]:
            yield flag, f"use {other}" if other else "leave it out"
