"""The model to be trained, and reading it from Megatron's flags."""

from __future__ import annotations

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

from pycoll._tools.estimate.shapes import Shape

MAX_LAYERS = 4096
MAX_SIZE = 2**24
_FUNCTION = re.compile(r"[\w.]+:\w+")


@dataclass(frozen=True)
class Transformer:
    """A dense decoder of `layers` equal layers."""

    layers: int
    shape: Shape
    exact_parameters: int | None = None  # where the shape's own count is a little off
    ignored_fields: tuple[str, ...] = ()  # of its config: sizes that the estimate cannot honour

    def __post_init__(self) -> None:
        if self.layers > MAX_LAYERS:
            raise ValueError(f"the model has {self.layers} layers; the limit is {MAX_LAYERS}")
        if self.shape.heads % self.shape.kv_heads:
            raise ValueError(
                f"{self.shape.heads} attention heads cannot share {self.shape.kv_heads} key-value "
                "heads equally. Check the two counts."
            )
        if not self.shape.positions and self.shape.head_size % 2:
            raise ValueError(f"rotary positions need an even head size, not {self.shape.head_size}")

    @property
    def sequence(self) -> int:
        return self.shape.sequence

    @property
    def dtype(self) -> str:
        return self.shape.dtype

    @property
    def parameters(self) -> int:
        if self.exact_parameters is not None:
            return self.exact_parameters
        ends = self.shape.tensors("embedding") + self.shape.tensors("head")
        return sum(ends) + self.layers * sum(self.shape.tensors("layer"))


@dataclass(frozen=True)
class OwnModel:
    """A model that only its probe describes. `function` is "module:function"."""

    function: str
    sequence: int
    dtype: str


def names_function(text: str) -> bool:
    return bool(_FUNCTION.fullmatch(text)) and not Path(text).exists()


def from_flags(args: argparse.Namespace) -> Transformer:
    """Megatron's flags, with Megatron's defaults."""
    needed = ("num_layers", "hidden_size", "num_attention_heads", "seq_length", "vocab_size")
    missing = ["--" + name.replace("_", "-") for name in needed if getattr(args, name) is None]
    if missing:
        raise ValueError(f"describe the model with --model, or also give {', '.join(missing)}")
    hidden, heads = args.hidden_size, args.num_attention_heads
    usual_ffn = max(64, int(8 * hidden / 3 / 64) * 64) if args.swiglu else 4 * hidden
    learned = args.position_embedding_type != "rope"
    shape = Shape(
        hidden=hidden,
        heads=heads,
        kv_heads=args.num_query_groups or heads,
        head_size=args.kv_channels or head_size_of(hidden, heads),
        ffn=args.ffn_hidden_size or usual_ffn,
        vocabulary=args.vocab_size,
        sequence=args.seq_length,
        positions=(args.max_position_embeddings or args.seq_length) * learned,
        activation="silu" if args.swiglu else "gelu",
        gated=bool(args.swiglu),
        rms_norm=args.normalization == "RMSNorm",
        bias=not args.disable_bias_linear,
        tied=not args.untie_embeddings_and_output_weights,
        attention_dropout=0.1 if args.attention_dropout is None else args.attention_dropout,
        hidden_dropout=0.1 if args.hidden_dropout is None else args.hidden_dropout,
        dtype=args.dtype,
    )
    return Transformer(args.num_layers, shape)


def head_size_of(hidden: int, heads: int) -> int:
    if hidden % heads:
        raise ValueError(f"a hidden size of {hidden} does not divide into {heads} attention heads")
    return hidden // heads
