"""Which algorithm of c/sim/peers/classic.c Open MPI and MPICH choose for a call."""

from __future__ import annotations

import math

KIB, MIB, ANY = 1 << 10, 1 << 20, math.inf

# The thresholds of Open MPI 4.1's fixed rules. Take the first row whose key is above the number of
# ranks, and there the first key above the bytes: one part's for allgather and alltoall, else the
# whole vector's. Variants of one algorithm count as that algorithm.
_OPEN_MPI: dict[str, dict[float, dict[float, str]]] = {
    "allreduce": {
        4: {8: "ring", 4 * KIB: "doubling", 8 * KIB: "ring", 16 * KIB: "doubling",
            256 * KIB: "ring", ANY: "rabenseifner"},
        8: {16: "ring", 8 * KIB: "doubling", ANY: "rabenseifner"},
        16: {8 * KIB: "doubling", ANY: "rabenseifner"},
        32: {64: "ring", 4 * KIB: "doubling", ANY: "rabenseifner"},
        64: {128: "ring", ANY: "rabenseifner"},
        128: {256 * KIB: "doubling", ANY: "rabenseifner"},
        256: {128 * KIB: "binomial", 256 * KIB: "doubling", ANY: "rabenseifner"},
        512: {4 * KIB: "binomial", ANY: "rabenseifner"},
        2048: {2 * KIB: "binomial", 16 * KIB: "doubling", ANY: "rabenseifner"},
        4096: {2 * KIB: "binomial", 4 * KIB: "ring", 16 * KIB: "doubling", ANY: "rabenseifner"},
        ANY: {2 * KIB: "binomial", 16 * KIB: "ring", 32 * KIB: "doubling", ANY: "rabenseifner"},
    },
    "reduce_scatter": {
        4: {64 * KIB: "ring", 128 * KIB: "halving", ANY: "ring"},
        32: {256 * KIB: "halving", ANY: "ring"},
        64: {64: "binomial", 512 * KIB: "halving", ANY: "ring"},
        512: {256: "binomial", ANY: "halving"},
        4096: {512: "binomial", ANY: "halving"},
        ANY: {KIB: "binomial", ANY: "halving"},
    },
    "allgather": {
        32: {ANY: "doubling"},
        64: {KIB: "doubling", 64 * KIB: "neighbours", ANY: "ring"},
        128: {512: "doubling", 64 * KIB: "neighbours", ANY: "ring"},
        256: {512: "doubling", 128 * KIB: "neighbours", 512 * KIB: "ring", MIB: "neighbours",
              ANY: "ring"},
        512: {32: "doubling", 128: "bruck", KIB: "doubling", 128 * KIB: "neighbours",
              512 * KIB: "ring", MIB: "neighbours", ANY: "ring"},
        1024: {64: "doubling", 256: "bruck", 2 * KIB: "doubling", ANY: "neighbours"},
        2048: {4: "doubling", 8: "bruck", 16: "doubling", 32: "bruck", 256: "doubling",
               512: "bruck", 4 * KIB: "doubling", ANY: "neighbours"},
        4096: {32: "bruck", 128: "doubling", 512: "bruck", 4 * KIB: "doubling", ANY: "neighbours"},
        ANY: {2: "doubling", 8: "bruck", 16: "doubling", 512: "bruck", 4 * KIB: "doubling",
              ANY: "neighbours"},
    },
    "broadcast": {
        4: {32: "pipeline", 256: "binary", 512: "pipeline", 128 * KIB: "linear",
            256 * KIB: "pipeline", ANY: "linear"},
        8: {64: "binary", 128: "binomial", 2 * KIB: "binary", 8 * KIB: "binomial", MIB: "linear",
            ANY: "pipeline"},
        16: {8: "knomial", 64: "binary", 4 * KIB: "knomial", 16 * KIB: "binary",
             32 * KIB: "binomial", ANY: "linear"},
        32: {4 * KIB: "knomial", MIB: "binomial", ANY: "doubling"},
        64: {2 * KIB: "binomial", ANY: "knomial"},
        128: {ANY: "knomial"},
        256: {2: "binomial", 16 * KIB: "binary", 32 * KIB: "linear", 64 * KIB: "binary",
              ANY: "knomial"},
        1024: {16 * KIB: "knomial", 32 * KIB: "binary", ANY: "knomial"},
        2048: {512 * KIB: "knomial", ANY: "doubling"},
        4096: {256 * KIB: "knomial", ANY: "doubling"},
        ANY: {8 * KIB: "knomial", 16 * KIB: "binary", 256 * KIB: "knomial", ANY: "doubling"},
    },
    "reduce": {
        4: {8: "rabenseifner", 16: "binary", 32: "pipeline", 256 * KIB: "linear", ANY: "pipeline"},
        8: {4 * KIB: "binary", 64 * KIB: "pipeline", 256 * KIB: "binomial", 512 * KIB: "linear",
            MIB: "binomial", ANY: "linear"},
        16: {8 * KIB: "binary", ANY: "binomial"},
        32: {4 * KIB: "binary", ANY: "binomial"},
        256: {ANY: "binomial"},
        512: {8 * KIB: "binomial", 16 * KIB: "binary", ANY: "binomial"},
        2048: {ANY: "binomial"},
        4096: {512: "binomial", KIB: "binary", 8 * KIB: "binomial", 16 * KIB: "binary",
               ANY: "binomial"},
        ANY: {16: "binomial", 32: "binary", KIB: "binomial", 2 * KIB: "binary",
              8 * KIB: "binomial", 16 * KIB: "binary", ANY: "binomial"},
    },
    "alltoall": {
        8: {512 * KIB: "linear", MIB: "pairwise", ANY: "linear"},
        16: {ANY: "linear"},
        32: {4: "linear", 512: "bruck", ANY: "linear"},
        64: {512: "bruck", ANY: "linear"},
        256: {KIB: "bruck", 256 * KIB: "linear", ANY: "pairwise"},
        512: {KIB: "bruck", 32 * KIB: "linear", ANY: "pairwise"},
        1024: {512: "bruck", 256 * KIB: "linear", ANY: "pairwise"},
        2048: {512: "bruck", ANY: "linear"},
        4096: {KIB: "bruck", ANY: "linear"},
        ANY: {2 * KIB: "bruck", ANY: "linear"},
    },
}  # fmt: skip


def open_mpi(collective: str, ranks: int, nbytes: int) -> str:
    size = nbytes // ranks if collective in ("allgather", "alltoall") else nbytes
    row = next(row for limit, row in _OPEN_MPI[collective].items() if ranks < limit)
    name = next(name for limit, name in row.items() if size < limit)
    if name == "doubling" and collective != "allreduce" and not _is_power_of_two(ranks):
        return "bruck" if collective == "allgather" else "ring"
    return "ring" if name == "neighbours" and ranks % 2 else name


def mpich(collective: str, ranks: int, nbytes: int) -> str:
    """By the defaults of MPICH's MPIR_CVAR_*_MSG_SIZE variables."""
    may_double = _is_power_of_two(ranks) and nbytes < 512 * KIB
    if collective == "allreduce":
        return "doubling" if nbytes <= 2 * KIB else "rabenseifner"
    if collective == "reduce":
        return "binomial" if nbytes <= 2 * KIB else "rabenseifner"
    if collective == "reduce_scatter":
        return "halving" if nbytes < 512 * KIB else "pairwise"
    if collective == "allgather":
        return "doubling" if may_double else "bruck" if nbytes < 80 * KIB else "ring"
    if collective == "broadcast":
        return (
            "binomial" if nbytes < 12 * KIB or ranks < 8 else "doubling" if may_double else "ring"
        )
    if nbytes <= 256 * ranks and ranks >= 8:
        return "bruck"
    return "scattered" if nbytes <= 32 * KIB * ranks else "pairwise"


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0
