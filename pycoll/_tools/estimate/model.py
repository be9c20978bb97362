"""Read a model's sizes from a Hugging Face config.json or from Megatron's flags."""

from __future__ import annotations

import argparse
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pycoll._tools.estimate.shapes import Shape
from pycoll._tools.text import read_text

MAX_LAYERS = 4096
MAX_SIZE = 2**24
_FUNCTION = re.compile(r"[\w.]+:\w+")
_GATED = ("gemma", "granite", "llama", "mistral", "olmo", "phi3", "qwen2", "qwen3")
_PLAIN = ("gpt2", "gpt_neox", "gptj", "opt")
_ACTIVATIONS = {
    **dict.fromkeys(("gelu", "gelu_pytorch_tanh"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast"), "gelu_new"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}


@dataclass(frozen=True)
class Transformer:
    """A dense decoder of `layers` equal layers."""

    layers: int
    shape: Shape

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


def from_config(path: Path, sequence: int | None, dtype: str) -> Transformer:
    if path.is_dir():
        path /= "config.json"
    try:
        fields = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not JSON ({error.msg})") from None
    try:
        if not isinstance(fields, dict):
            raise ValueError("not a Hugging Face config, which is one JSON object")
        return from_fields(fields, sequence, dtype)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def from_fields(fields: dict[str, Any], sequence: int | None, dtype: str) -> Transformer:
    family = fields.get("model_type")
    if family not in _GATED + _PLAIN:
        raise ValueError(
            f"model_type is {family!r}, not one of {', '.join(sorted(_GATED + _PLAIN))}. Describe "
            "a similar dense decoder with --num-layers and the other size flags, or probe the "
            "model itself with --model module:function."
        )

    def first(*names: str, default: Any = None) -> tuple[str, Any]:
        given = ((name, fields[name]) for name in names if fields.get(name) is not None)
        return next(given, (" or ".join(names), default))

    def count(*names: str, default: int | None = None) -> int:
        name, value = first(*names, default=default)
        if type(value) is not int or not 0 < value <= MAX_SIZE:
            found = "missing" if value is None else repr(value)
            raise ValueError(f"{name} is {found}; it must be a whole number from 1 to {MAX_SIZE}")
        return value

    def dropout(*names: str) -> float:
        name, value = first(*names, default=0.1 if family == "gpt2" else 0.0)
        if type(value) not in (int, float) or not 0 <= value < 1:
            raise ValueError(f"{name} is {value!r}; it must be a number from 0 to below 1")
        return float(value)

    gated = family in _GATED
    name, activation = first(
        "hidden_activation",
        "hidden_act",
        "activation_function",
        default="silu" if gated else "gelu_new",
    )
    if str(activation) not in _ACTIVATIONS:
        raise ValueError(f"{name} is {activation!r}; use one of {', '.join(_ACTIVATIONS)}")
    tied_name, tied = first("tie_word_embeddings", default=family in ("gemma", "gpt2", "opt"))
    if not isinstance(tied, bool):
        raise ValueError(f"{tied_name} is {tied!r}; it must be true or false")
    hidden = count("hidden_size", "n_embd")
    heads = count("num_attention_heads", "n_head")
    longest = count("max_position_embeddings", "n_positions", default=sequence)
    shape = Shape(
        hidden=hidden,
        heads=heads,
        kv_heads=count("num_key_value_heads", default=heads),
        head_size=count("head_dim") if fields.get("head_dim") else _head_size(hidden, heads),
        ffn=count("intermediate_size", "n_inner", "ffn_dim", default=None if gated else 4 * hidden),
        vocabulary=count("vocab_size"),
        sequence=sequence or longest,
        positions=max(longest, sequence or 0) if family in ("gpt2", "opt") else 0,
        activation=_ACTIVATIONS[activation],
        gated=gated,
        rms_norm=gated,
        bias=not gated,
        tied=tied,
        attention_dropout=dropout("attention_dropout", "attn_pdrop"),
        hidden_dropout=dropout("hidden_dropout", "resid_pdrop", "dropout"),
        dtype=dtype,
    )
    return Transformer(count("num_hidden_layers", "n_layer"), shape)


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
        head_size=args.kv_channels or _head_size(hidden, heads),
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


def _head_size(hidden: int, heads: int) -> int:
    if hidden % heads:
        raise ValueError(f"a hidden size of {hidden} does not divide into {heads} attention heads")
    return hidden // heads
