"""The command-line options that estimating and probing share, and their value types."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from pycoll._tools.cli._common import list_of, positive_int
from pycoll._tools.estimate import config, model
from pycoll._tools.estimate.shapes import ITEM_BYTES
from pycoll._tools.text import read_number

_SIZES = (
    *("--num-layers", "--hidden-size", "--num-attention-heads", "--num-query-groups"),
    *("--kv-channels", "--ffn-hidden-size", "--vocab-size", "--max-position-embeddings"),
)
_SWITCHES = ("--swiglu", "--disable-bias-linear", "--untie-embeddings-and-output-weights")
_DROPOUTS = ("--attention-dropout", "--hidden-dropout")
_CHOICES = {
    "--normalization": ("LayerNorm", "RMSNorm"),
    "--position-embedding-type": ("learned_absolute", "rope"),
}
_MAGNITUDES = {"": 1.0, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add("--model", help="a Hugging Face config.json, or your own model as module:function")
    add("--seq-length", type=size, metavar="N", help="tokens in a sample (default: the config's)")
    add("--dtype", choices=ITEM_BYTES, default="float32")
    add = parser.add_argument_group("or the model in Megatron's size flags").add_argument
    for flag in _SIZES:
        add(flag, type=size, metavar="N")
    for flag in _SWITCHES:
        add(flag, action="store_true", default=None)
    for flag in _DROPOUTS:
        add(flag, type=_probability, metavar="P", help="(default: 0.1)")
    for flag, choices in _CHOICES.items():
        add(flag, choices=choices)


def read_model(args: argparse.Namespace) -> model.Transformer | model.OwnModel:
    if args.model is None:
        return model.from_flags(args)
    for flag in (*_SIZES, *_SWITCHES, *_DROPOUTS, *_CHOICES):
        if getattr(args, flag[2:].replace("-", "_")) is not None:
            raise ValueError(f"--model and {flag} both describe the model. Give one or the other.")
    if model.names_function(args.model):
        return model.OwnModel(args.model, args.seq_length or 1, args.dtype)
    return config.from_config(Path(args.model), args.seq_length, args.dtype)


def size(text: str) -> int:
    if positive_int(text) > model.MAX_SIZE:
        raise argparse.ArgumentTypeError(f"{text} is above the limit of {model.MAX_SIZE}.")
    return positive_int(text)


def sizes(text: str) -> list[int]:
    return sorted(list_of(size)(text))


def amount(text: str) -> float:
    return _with_unit(text, _MAGNITUDES, "380e9, 380B or 1.5T")


def share(text: str) -> float:
    value = _with_unit(text, {"": 1.0, "%": 0.01}, "0.25 or 25%")
    if value > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is more than the peak. Write 0.25 or 25%.")
    return value


def _probability(text: str) -> float:
    if not 0 <= read_number(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to below 1.")
    return read_number(text)


def _with_unit(text: str, units: dict[str, float], examples: str) -> float:
    digits, unit = re.split(r"(?=[^\d.]*$)", text.strip().lower(), maxsplit=1)
    value = read_number(digits) * units.get(unit.strip(), 0)
    if not 1e-9 <= value <= 1e21:
        raise argparse.ArgumentTypeError(f"cannot use {text!r}. Write it like {examples}.")
    return value
