"""One way to spread a training step over ranks."""

from __future__ import annotations

from dataclasses import dataclass

STRATEGIES = ("ddp", "zero1", "zero2", "zero3", "megatron")

# DeepSpeed's and Megatron's defaults, in elements.
ZERO_REDUCE_BUCKET = 500_000_000
ZERO_PREFETCH_BUCKET = 50_000_000
ZERO_KEPT_FOR_BACKWARD = 500_000_000  # half of stage3_max_reuse_distance: out and back
MEGATRON_BUCKET, MEGATRON_BUCKET_PER_RANK = 40_000_000, 1_000_000


@dataclass(frozen=True)
class Layout:
    strategy: str
    tp: int = 1
    pp: int = 1
    dp: int = 1
    micro_batch: int = 1
    micro_batches: int = 1  # that each copy of the model runs in a step
    recompute: bool = False  # keep only each layer's input, and run the layer again in backward
    distributed_optimizer: bool = False  # Megatron's

    @property
    def ranks(self) -> int:
        return self.tp * self.pp * self.dp

    @property
    def global_batch(self) -> int:
        return self.micro_batch * self.micro_batches * self.dp

    @property
    def style(self) -> str:
        return "megatron" if self.strategy == "megatron" else "torch"

    @property
    def optimizer_shards(self) -> int:
        return self.dp if self.strategy.startswith("zero") or self.distributed_optimizer else 1

    def __str__(self) -> str:
        if self.strategy == "megatron":
            return f"TP{self.tp} PP{self.pp} DP{self.dp}"
        return f"{'DDP' if self.strategy == 'ddp' else 'ZeRO-' + self.strategy[-1]} DP{self.dp}"
