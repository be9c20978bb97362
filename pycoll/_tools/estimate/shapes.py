"""The sizes of a transformer's parts on one rank: parameters, arithmetic and activations."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

PARTS = ("embedding", "layer", "head")
ITEM_BYTES = {"float32": 4, "bfloat16": 2}
# Arrays of the feed-forward width that an activation keeps for the backward pass, its input
# included. Hugging Face spells gelu_new out in eight operations.
ACTIVATION_ARRAYS = {"gelu": 2, "gelu_new": 5, "relu": 1, "silu": 2}


@dataclass(frozen=True)
class Shape:
    """Everything that sets the time of one micro-batch through one layer, embedding or head.

    `style` is "torch" for layers as Hugging Face writes them, with fused attention, or "megatron"
    for Megatron's local layers, which hold the whole attention matrix.
    """

    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int
    vocabulary: int
    sequence: int
    positions: int = 0  # rows of the learned position table; 0 for rotary positions
    activation: str = "gelu"
    gated: bool = False
    rms_norm: bool = False
    bias: bool = True
    tied: bool = True
    attention_dropout: float = 0.0
    hidden_dropout: float = 0.0
    dtype: str = "float32"
    style: str = "torch"
    micro_batch: int = 1
    projected: int = 0  # the word table's width, where a matrix leads from it to `hidden` and back

    def on_rank(self, style: str, tp: int, micro_batch: int) -> Shape:
        """The share of one of `tp` tensor-parallel ranks."""
        spelt_out = self.activation == "gelu_new"
        return replace(
            self,
            heads=self.heads // tp,
            kv_heads=self.kv_heads // tp,
            ffn=self.ffn // tp,
            vocabulary=math.ceil(self.vocabulary / tp),
            activation="gelu" if spelt_out and style == "megatron" else self.activation,
            style=style,
            micro_batch=micro_batch,
        )

    def splits(self, tp: int) -> bool:
        return self.kv_heads % tp == 0 and self.ffn % tp == 0

    @property
    def tokens(self) -> int:
        return self.micro_batch * self.sequence

    @property
    def boundary_bytes(self) -> int:
        """What passes from one layer to the next."""
        return self.tokens * self.hidden * ITEM_BYTES[self.dtype]

    @property
    def table(self) -> int:
        """Elements of the word table."""
        return self.vocabulary * (self.projected or self.hidden)

    @property
    def scores(self) -> int:
        return self.tokens * self.heads * self.sequence

    @property
    def holds_scores(self) -> bool:
        # torch's fused attention for CPUs has no dropout, and falls back to the plain formula.
        return self.style == "megatron" or self.attention_dropout > 0

    def matrices(self) -> list[tuple[int, int]]:
        """(inputs, outputs) of a layer's matrices in forward order: qkv, out, up and down."""
        return [
            (self.hidden, (self.heads + 2 * self.kv_heads) * self.head_size),
            (self.heads * self.head_size, self.hidden),
            (self.hidden, self.ffn * (1 + self.gated)),
            (self.ffn, self.hidden),
        ]

    def tensors(self, part: str) -> tuple[int, ...]:
        """Elements of each parameter, in forward order. A tied head's matrix is left out."""
        norm = [self.hidden] * (1 if self.rms_norm else 2)
        projection = self.projected * self.hidden
        if part == "embedding":
            return tuple(filter(None, (self.table, projection, self.positions * self.hidden)))
        if part == "head":
            return tuple(filter(None, (*norm, projection, 0 if self.tied else self.table)))
        qkv, out, up, down = ([i * o, o] if self.bias else [i * o] for i, o in self.matrices())
        return (*norm, *qkv, *out, *norm, *up, *down)

    def forward_flops(self, part: str) -> int:
        """Operations in matrix products. The backward pass takes twice as many."""
        if part == "embedding":
            return 2 * self.tokens * self.projected * self.hidden
        if part == "head":
            return 2 * self.tokens * (self.projected * self.hidden + self.table)
        weights = sum(inputs * outputs for inputs, outputs in self.matrices())
        return 2 * self.tokens * weights + 4 * self.scores * self.head_size

    def saved_bytes(self, part: str) -> int:
        """Activations kept from the forward pass for the backward pass."""
        item = ITEM_BYTES[self.dtype]
        mask = self.boundary_bytes if self.hidden_dropout else 0
        norm = self.boundary_bytes * (3 if self.rms_norm else 2)
        if part == "embedding":
            return mask
        if part == "head":
            return norm + self.tokens * self.vocabulary * 4  # the loss is always float32
        kv_heads = self.heads if self.holds_scores else self.kv_heads
        widths = 2 * (self.heads + kv_heads) * self.head_size
        widths += self.ffn * (ACTIVATION_ARRAYS[self.activation] + 2 * self.gated)
        scores = self.scores * self.holds_scores * (3 if self.attention_dropout else 1)
        return 2 * (norm + mask) + (self.tokens * widths + scores) * item

    def scratch_bytes(self, part: str) -> int:
        """The most that is needed on top of the saved activations while this part runs."""
        if part == "embedding":
            return self.boundary_bytes
        if part == "head":
            return (1 if self.style == "megatron" else 2) * self.tokens * self.vocabulary * 4
        widest = max(self.tokens * self.ffn * (1 + self.gated), self.scores * self.holds_scores)
        return 2 * widest * ITEM_BYTES[self.dtype]

    def forward_traffic_bytes(self, part: str) -> int:
        """Memory traffic if each array is written once and read once, and weights are read once."""
        weights = sum(self.tensors(part)) * ITEM_BYTES[self.dtype]
        return 2 * (self.saved_bytes(part) + self.scratch_bytes(part)) + weights
