"""The layers that the probe times: the operations of Hugging Face's and Megatron's own."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pycoll._tools.estimate.shapes import Shape


def _weight(*size: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(size).uniform_(-0.03, 0.03))


def _gelu_new(x: Tensor) -> Tensor:
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


class _Linear(nn.Module):
    def __init__(self, shape: Shape, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = _weight(outputs, inputs)
        self.bias = _weight(outputs) if shape.bias else None
        self.adds_bias_apart = shape.style == "megatron"

    def forward(self, x: Tensor) -> Tensor:
        if self.adds_bias_apart and self.bias is not None:
            return functional.linear(x, self.weight) + self.bias
        return functional.linear(x, self.weight, self.bias)


class _RMSNorm(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * wide.to(x.dtype)


def _norm(shape: Shape) -> nn.Module:
    return _RMSNorm(shape.hidden) if shape.rms_norm else nn.LayerNorm(shape.hidden)


def _projection(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs, bias=False) if inputs and outputs else nn.Identity()


class Embedding(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.words = _weight(shape.vocabulary, shape.projected or shape.hidden)
        self.project = _projection(shape.projected, shape.hidden)
        self.positions = _weight(shape.positions, shape.hidden) if shape.positions else None

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.project(functional.embedding(tokens, self.words))
        if self.positions is not None:
            x = x + functional.embedding(torch.arange(self.shape.sequence), self.positions)
        return functional.dropout(x, self.shape.hidden_dropout)


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.norm_1, self.norm_2 = _norm(shape), _norm(shape)
        qkv, out, up, down = shape.matrices()
        self.qkv = _Linear(shape, *qkv)
        self.out = _Linear(shape, *out)
        pieces = 2 if shape.gated and shape.style == "torch" else 1
        self.up = nn.ModuleList(_Linear(shape, up[0], up[1] // pieces) for _ in range(pieces))
        self.down = _Linear(shape, *down)
        self.angles = torch.rand(shape.sequence, shape.head_size, dtype=getattr(torch, shape.dtype))
        self.future = None
        if shape.style == "megatron":
            self.future = torch.ones(shape.sequence, shape.sequence, dtype=torch.bool).triu(1)

    def forward(self, x: Tensor) -> Tensor:
        dropout = self.shape.hidden_dropout
        x = x + functional.dropout(self.out(self._attend(self.norm_1(x))), dropout)
        return x + functional.dropout(self.down(self._widen(self.norm_2(x))), dropout)

    def _widen(self, x: Tensor) -> Tensor:
        name = self.shape.activation
        activation = _gelu_new if name == "gelu_new" else getattr(functional, name)
        wide = [up(x) for up in self.up]
        if self.shape.gated and len(wide) == 1:
            wide = wide[0].chunk(2, -1)
        result: Tensor = activation(wide[0])
        return result * wide[1] if self.shape.gated else result

    def _rotate(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.angles + torch.cat((-second, first), -1) * self.angles

    def _attend(self, x: Tensor) -> Tensor:
        shape = self.shape
        packed = self.qkv(x).unflatten(-1, (-1, shape.head_size))
        counts = [shape.heads, shape.kv_heads, shape.kv_heads]
        query, key, value = (part.transpose(1, 2) for part in packed.split(counts, 2))
        if not shape.positions:
            query, key = self._rotate(query), self._rotate(key)
        if shape.kv_heads < shape.heads:
            key = key.repeat_interleave(shape.heads // shape.kv_heads, 1)
            value = value.repeat_interleave(shape.heads // shape.kv_heads, 1)
        if self.future is None and hasattr(functional, "scaled_dot_product_attention"):
            context = functional.scaled_dot_product_attention(
                query, key, value, dropout_p=shape.attention_dropout, is_causal=True
            )
        else:
            scores = (query * shape.head_size**-0.5) @ key.transpose(2, 3)
            if self.future is not None:
                scores.masked_fill_(self.future, -10000.0)
            context = functional.dropout(scores.softmax(-1), shape.attention_dropout) @ value
        return context.transpose(1, 2).flatten(2)


class Head(nn.Module):
    def __init__(self, shape: Shape, embedding: Embedding) -> None:
        super().__init__()
        self.norm = _norm(shape)
        self.words = embedding.words if shape.tied else _weight(*embedding.words.shape)
        self.project = _projection(shape.hidden, shape.projected)
        self.labels = torch.randint(shape.vocabulary, (shape.tokens,))

    def forward(self, x: Tensor) -> Tensor:
        logits = functional.linear(self.project(self.norm(x)), self.words)
        return functional.cross_entropy(logits.flatten(0, 1).float(), self.labels)
