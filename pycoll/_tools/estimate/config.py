"""Read a Hugging Face config.json as transformers does, for the dense decoders listed here."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pycoll._tools.estimate.model import MAX_SIZE, Transformer, head_size_of
from pycoll._tools.estimate.shapes import Shape
from pycoll._tools.text import read_text


@dataclass(frozen=True)
class Family:
    """How a `model_type` differs from the others. A trait given as text is that field's value."""

    gated: bool = True  # as Llama, with grouped heads and RMS norms; else as GPT-2
    qkv_bias: bool | str = False
    out_bias: bool | str = False
    ffn_bias: bool | str = False
    defaults: dict[str, Any] = field(default_factory=dict)  # where a config leaves a field out


_LLAMA = Family(qkv_bias="attention_bias", out_bias="attention_bias", ffn_bias="mlp_bias")
_ATTENTION_BIAS: dict[str, Any] = {"qkv_bias": "attention_bias", "out_bias": "attention_bias"}
_TIED = {"tie_word_embeddings": True}
FAMILIES = {
    "gemma": Family(
        **_ATTENTION_BIAS,
        defaults={**_TIED, "head_dim": 256, "num_key_value_heads": 16, "hidden_act": "gelu"},
    ),
    "gpt2": Family(
        False,
        True,
        True,
        True,
        {**_TIED, "n_positions": 1024, "attn_pdrop": 0.1, "resid_pdrop": 0.1},
    ),
    "gpt_neox": Family(
        False,
        **_ATTENTION_BIAS,
        ffn_bias=True,
        defaults={"attention_bias": True, "intermediate_size": 24576, "hidden_act": "gelu"},
    ),
    "gptj": Family(False, ffn_bias=True),
    "granite": _LLAMA,
    "llama": _LLAMA,
    "mistral": Family(defaults={"num_key_value_heads": 8}),
    "olmo": Family(**_ATTENTION_BIAS),
    "opt": Family(
        False,
        qkv_bias="enable_bias",
        out_bias="enable_bias",
        ffn_bias="enable_bias",
        defaults={
            **_TIED,
            **dict.fromkeys(
                ("enable_bias", "do_layer_norm_before", "layer_norm_elementwise_affine"), True
            ),
            "ffn_dim": 3072,
            "max_position_embeddings": 2048,
            "activation_function": "relu",
            "dropout": 0.1,
        },
    ),
    "phi3": Family(),
    "qwen2": Family(qkv_bias=True, defaults={"num_key_value_heads": 32}),
    "qwen3": Family(**_ATTENTION_BIAS, defaults={"head_dim": 128, "num_key_value_heads": 32}),
}
_ACTIVATIONS = {
    **dict.fromkeys(("gelu", "gelu_pytorch_tanh"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast"), "gelu_new"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}
_LIKE_A_SIZE = re.compile(r"(^|_)(size|dim|heads?|layers?|experts?|rank|window|inner)(_|$)")
# These are sizes that change neither the parameters nor the work.
_HARMLESS = ("rotary_dim", "max_window_layers", "chunk_size_feed_forward")
_OPT_UNUSED_POSITIONS = 2


class _Fields:
    """A config's fields, which remembers the ones that were asked for."""

    def __init__(self, given: dict[str, Any], defaults: dict[str, Any]) -> None:
        self.given, self.defaults = given, defaults
        self.read: set[str] = set()

    def first(self, *names: str, default: Any = None) -> tuple[str, Any]:
        """The first of `names` that is set. A null asks for `default`, not for the family's."""
        absent = {name: value for name, value in self.defaults.items() if name not in self.given}
        for source in (self.given, absent):
            for name in names:
                if source.get(name) is not None:
                    self.read.add(name)
                    return name, source[name]
        return " or ".join(names), default

    def count(self, *names: str, default: int | None = None) -> int:
        name, value = self.first(*names, default=default)
        if type(value) is not int or not 0 < value <= MAX_SIZE:
            found = "missing" if value is None else repr(value)
            raise ValueError(f"{name} is {found}; it must be a whole number from 1 to {MAX_SIZE}")
        return value

    def share(self, *names: str) -> float:
        name, value = self.first(*names, default=0.0)
        if type(value) not in (int, float) or not 0 <= value < 1:
            raise ValueError(f"{name} is {value!r}; it must be a number from 0 to below 1")
        return float(value)

    def flag(self, trait: bool | str) -> bool:
        value = trait if isinstance(trait, bool) else self.first(trait, default=False)[1]
        if not isinstance(value, bool):
            raise ValueError(f"{trait} is {value!r}; it must be true or false")
        return value

    def unread_sizes(self) -> list[str]:
        return [
            name
            for name, value in self.given.items()
            if type(value) is int and _LIKE_A_SIZE.search(name)
            if name not in self.read and name not in _HARMLESS
        ]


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


def from_fields(given: dict[str, Any], sequence: int | None, dtype: str) -> Transformer:
    name = given.get("model_type")
    if not isinstance(name, str) or name not in FAMILIES:
        raise ValueError(
            f"model_type is {name!r}, not one of {', '.join(FAMILIES)}. Describe a similar dense "
            "decoder with --num-layers and the other size flags, or probe the model itself with "
            "--model module:function."
        )
    for unmodelled in ("add_cross_attention", "pruned_heads", "quantization_config"):
        if given.get(unmodelled):
            raise ValueError(
                f"{unmodelled} is set, and only plain decoders are modelled. Remove it, or probe "
                "the model itself with --model module:function."
            )
    fields = _Fields(given, FAMILIES[name].defaults)
    shape = _shape(name, fields, sequence, dtype)
    layers = fields.count("num_hidden_layers", "n_layer")
    parameters = _parameters(name, fields, shape, layers)
    window = given.get("sliding_window")
    if not given.get("use_sliding_window", True) or (
        type(window) is int and window >= shape.sequence
    ):
        fields.read.add("sliding_window")
    return Transformer(layers, shape, parameters, tuple(fields.unread_sizes()))


def _shape(name: str, fields: _Fields, sequence: int | None, dtype: str) -> Shape:
    gated = FAMILIES[name].gated
    key, activation = fields.first(
        *("hidden_activation", "hidden_act", "activation_function"),
        default="silu" if gated else "gelu_new",
    )
    if str(activation) not in _ACTIVATIONS:
        raise ValueError(f"{key} is {activation!r}; use one of {', '.join(_ACTIVATIONS)}")
    hidden = fields.count("hidden_size", "n_embd")
    heads = kv_heads = fields.count("num_attention_heads", "n_head")
    if gated:
        kv_heads = fields.count("num_key_value_heads", default=heads)
        if heads % kv_heads and "num_key_value_heads" not in fields.given:
            kv_heads = heads  # the family's default would not run
    has_head_size = gated and fields.first("head_dim")[1] is not None
    own_name = {"gpt2": "n_inner", "gptj": "n_inner", "opt": "ffn_dim"}.get(name)
    longest = fields.count("max_position_embeddings", "n_positions", default=sequence)
    positions = max(longest, sequence or 0)
    table_width = fields.count("word_embed_proj_dim", default=hidden) if name == "opt" else hidden
    return Shape(
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_size=fields.count("head_dim") if has_head_size else head_size_of(hidden, heads),
        ffn=fields.count(own_name or "intermediate_size", default=None if gated else 4 * hidden),
        vocabulary=fields.count("vocab_size"),
        sequence=sequence or longest,
        positions=positions if name in ("gpt2", "opt") else 0,
        activation=_ACTIVATIONS[activation],
        gated=gated,
        rms_norm=gated,
        bias=fields.flag(FAMILIES[name].ffn_bias),
        tied=fields.flag("tie_word_embeddings"),
        attention_dropout=fields.share("attention_dropout", "attn_pdrop"),
        hidden_dropout=fields.share("hidden_dropout", "resid_pdrop", "dropout"),
        dtype=dtype,
        projected=0 if table_width == hidden else table_width,
    )


def _parameters(name: str, fields: _Fields, shape: Shape, layers: int) -> int:
    """The exact count. A shape leaves out the families' odd vectors, which take no time."""
    family = FAMILIES[name]
    biases = (family.qkv_bias, family.out_bias, family.ffn_bias, family.ffn_bias)
    layer = sum(
        (inputs + fields.flag(bias)) * outputs
        for (inputs, outputs), bias in zip(shape.matrices(), biases)
    )
    norm = shape.hidden * (1 if shape.rms_norm else 2)
    if name == "olmo" or (name == "opt" and not fields.flag("layer_norm_elementwise_affine")):
        norm = 0
    layer += norm * (1 if name == "gptj" else 2) + 2 * shape.head_size * (name == "qwen3")

    ends = sum(shape.tensors("embedding")) + shape.projected * shape.hidden
    ends += (not shape.tied) * shape.table + shape.vocabulary * (name == "gptj")
    if name == "opt":
        ends += _OPT_UNUSED_POSITIONS * shape.hidden
        if fields.flag("_remove_final_layer_norm") or not fields.flag("do_layer_norm_before"):
            norm = 0
    return layers * layer + ends + norm
