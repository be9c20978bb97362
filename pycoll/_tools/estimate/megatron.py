"""A model and a layout as the flags of the three programs called Megatron."""

from __future__ import annotations

from pathlib import Path

from pycoll._tools.estimate.layout import Layout
from pycoll._tools.estimate.model import Transformer

NVIDIA, DEEPSPEED, FUGAKU = "Megatron-LM", "Megatron-DeepSpeed", "DeepSpeedFugaku"

Flags = dict[str, object]  # True is a flag with no value

# The estimate counts no evaluation. Megatron-LM has no default interval, yet divides by it.
NO_EVALUATION: Flags = {"--eval-iters": 0, "--eval-interval": 1000}

# What each needs on a CPU, where it has no fused kernels.
_UNFUSED = ["--no-masked-softmax-fusion", "--no-bias-gelu-fusion", "--no-bias-dropout-fusion"]
_ON_CPUS = {
    NVIDIA: [
        *("--transformer-impl", "local", "--no-gradient-accumulation-fusion"),
        *("--no-persist-layer-norm", "--no-masked-softmax-fusion", "--no-rope-fusion"),
    ],
    DEEPSPEED: ["--no-gradient-accumulation-fusion", *_UNFUSED],
    FUGAKU: ["--no-cuda", *_UNFUSED],
}
# Where a fork spells one of NVIDIA's flags otherwise. None is for a flag that it lacks.
_OLDER: dict[str, list[str] | None] = {"--overlap-grad-reduce": [], "--group-query-attention": []}
_SPELLINGS: dict[str, dict[str, list[str] | None]] = {
    NVIDIA: {},
    DEEPSPEED: {
        **_OLDER,
        "--num-query-groups": ["--num-key-value-heads", "{}"],
        "--normalization": ["--normalization", "rmsnorm"],
        "--position-embedding-type": ["--use-rotary-position-embeddings"],
    },
    FUGAKU: {
        **_OLDER,
        **dict.fromkeys(("--num-query-groups", "--normalization", "--position-embedding-type")),
        **dict.fromkeys(("--swiglu", "--disable-bias-linear", "--use-distributed-optimizer")),
        "--untie-embeddings-and-output-weights": None,
        "--vocab-size": [],
        "--recompute-granularity": ["--checkpoint-activations"],
        "--recompute-method": [],
        "--recompute-num-layers": [],
    },
}


def variety(script: str) -> str:
    """Which of them a training script belongs to. The forks keep an older layout of files."""
    arguments = Path(script).parent / "megatron/arguments.py"
    if not arguments.is_file():
        return NVIDIA
    return FUGAKU if b"--no-cuda" in arguments.read_bytes() else DEEPSPEED


def layout_flags(layout: Layout, dtype: str) -> Flags:
    flags: Flags = {
        "--tensor-model-parallel-size": layout.tp,
        "--pipeline-model-parallel-size": layout.pp,
        "--micro-batch-size": layout.micro_batch,
        "--global-batch-size": layout.global_batch,
        "--overlap-grad-reduce": layout.dp > 1,
        "--use-distributed-optimizer": layout.distributed_optimizer,
        "--bf16": dtype == "bfloat16",
    }
    if layout.recompute:
        flags["--recompute-granularity"] = "full"
        flags["--recompute-method"] = "uniform"
        flags["--recompute-num-layers"] = 1
    return {flag: value for flag, value in flags.items() if value is not False}


def model_flags(model: Transformer) -> Flags:
    shape = model.shape
    grouped = shape.kv_heads < shape.heads
    flags: Flags = {
        "--num-layers": model.layers,
        "--hidden-size": shape.hidden,
        "--ffn-hidden-size": shape.ffn,
        "--num-attention-heads": shape.heads,
        "--kv-channels": shape.head_size,
        "--group-query-attention": grouped,
        "--num-query-groups": grouped and shape.kv_heads,
        "--seq-length": shape.sequence,
        "--max-position-embeddings": max(shape.positions, shape.sequence),
        "--position-embedding-type": not shape.positions and "rope",
        "--vocab-size": shape.vocabulary,
        "--swiglu": shape.gated,
        "--normalization": shape.rms_norm and "RMSNorm",
        "--disable-bias-linear": not shape.bias,
        "--untie-embeddings-and-output-weights": not shape.tied,
        "--attention-dropout": shape.attention_dropout,
        "--hidden-dropout": shape.hidden_dropout,
    }
    return {flag: value for flag, value in flags.items() if value is not False}


def differences(model: Transformer) -> list[str]:
    """What the flags cannot say about the model."""
    shape = model.shape
    usual = ("silu",) if shape.gated else ("gelu", "gelu_new")
    found = [f"its activation, {shape.activation}"] * (shape.activation not in usual)
    return found + ["its narrower word table"] * bool(shape.projected)


def words(flags: Flags, program: str) -> list[str]:
    """NVIDIA's `flags` as `program` takes them."""
    result = []
    for flag, value in flags.items():
        spelling = _SPELLINGS[program].get(flag, [flag] if value is True else [flag, "{}"])
        if spelling is None:
            raise ValueError(
                f"this row needs {flag}, which {program} lacks. Choose another row, or {NVIDIA}."
            )
        result += [word.format(value) for word in spelling]
    return result + _ON_CPUS[program]
