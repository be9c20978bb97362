"""A few steps of a small model, for comparing one backend's losses with another's."""

import torch
import torch.distributed as dist
from torch import nn

STEPS = 4


class Model(nn.Module):
    def __init__(self, *, sparse=False, odd_buffers=False):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(50, 31, sparse=sparse)
        self.layers = nn.Sequential(nn.Linear(31, 301), nn.Tanh(), nn.Linear(301, 50))
        # Each rank starts with its own values, so the losses depend on the buffers' broadcast.
        rank = dist.get_rank() if odd_buffers else 0
        mask, shift = (torch.arange(31) + rank) % 3 > 0, torch.arange(31) % 2 + rank
        self.register_buffer("mask", mask if odd_buffers else mask.float())
        self.register_buffer("shift", shift.to(torch.int16 if odd_buffers else torch.float32))

    def forward(self, tokens):
        return self.layers(self.embedding(tokens) * self.mask + self.shift)


def losses(model):
    """Each rank has its own data, so its later losses depend on everyone's gradients."""
    data = torch.Generator().manual_seed(dist.get_rank())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    history = []
    for _ in range(STEPS):
        tokens = torch.randint(50, (16,), generator=data)
        loss = nn.functional.cross_entropy(model(tokens).float(), (tokens * 7) % 50)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    return history


def ddp_losses(model, group=None, **options):
    return losses(
        nn.parallel.DistributedDataParallel(
            model, process_group=group, bucket_cap_mb=0.02, **options
        )
    )


def gradient_bytes():
    return sum(4 * parameter.numel() for parameter in Model().parameters())
