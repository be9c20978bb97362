"""One group's work in a round of a simulation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pycoll._tools.plan.planner import bytes_per_count

COLLECTIVES = ("allreduce", "reduce_scatter", "allgather", "broadcast", "reduce", "alltoall")


@dataclass(frozen=True)
class Call:
    """A collective among some ranks of the job. `bytes` is its larger buffer's size."""

    ranks: Sequence[int]
    bytes: int
    collective: str = "allreduce"
    dtype: str = "float32"
    copies: int = 1  # that start together, each on buffers of its own
    uneven: bool = False  # an alltoall whose parts are random, from empty to their even size

    @property
    def count(self) -> int:
        return -(-self.bytes // self._bytes_per_count)

    @property
    def moved_bytes(self) -> int:
        """`bytes`, rounded up to whole elements for each rank."""
        return self.count * self._bytes_per_count

    @property
    def _bytes_per_count(self) -> int:
        return bytes_per_count(self.collective, self.dtype, len(self.ranks))
