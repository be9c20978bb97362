"""A small GPT that reads and writes bytes, in plain PyTorch."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VOCABULARY = 256


class Embedding(nn.Module):
    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(context, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1]))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.projection = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        by_head = self.query_key_value(hidden).unflatten(-1, (3, self.heads, -1))
        attended = F.scaled_dot_product_attention(*by_head.permute(2, 0, 3, 1, 4), is_causal=True)
        hidden = hidden + self.projection(attended.transpose(1, 2).flatten(2))
        return hidden + self.feed_forward(hidden)


def build_gpt(layers: int, width: int, context: int, heads: int = 4) -> nn.Sequential:
    """Return the model as a sequence, which a pipeline can also cut into stages."""
    return nn.Sequential(
        Embedding(width, context),
        *(Block(width, heads) for _ in range(layers)),
        nn.LayerNorm(width),
        nn.Linear(width, VOCABULARY),
    )


def next_byte_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def batches(text: bytes, size: int, context: int, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield (inputs, targets) from random places in the bytes `text`, without end."""
    tokens = torch.frombuffer(bytearray(text), dtype=torch.uint8)
    generator = torch.Generator().manual_seed(seed)
    while True:
        starts = torch.randint(len(tokens) - context, (size, 1), generator=generator)
        window = tokens[starts + torch.arange(context + 1)].long()
        yield window[:, :-1].contiguous(), window[:, 1:].contiguous()


@torch.no_grad()
def continue_text(model: nn.Module, prompt: bytes, length: int, context: int) -> bytes:
    """Append the `length` likeliest bytes, one at a time."""
    tokens = list(prompt)
    for _ in range(length):
        logits = model(torch.tensor([tokens[-context:]]))
        tokens.append(int(logits[0, -1].argmax()))
    return bytes(tokens)
