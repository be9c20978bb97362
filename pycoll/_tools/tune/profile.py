"""Writing the fields of `pycoll_machine` as the text that c/plan/profile.c reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from pycoll._native import lib

MEANINGS = {
    "latency_s": "an empty message to a neighbour",
    "message_s": "the part of that which occupies the cores",
    "hop_s": "each further hop",
    "rendezvous_s": "extra latency above eager_bytes",
    "rendezvous_core_s": "the part of that which occupies the cores",
    "eager_bytes": "the largest message that is sent without a handshake",
    "eager_bytes_per_s": "the cores' copying of such messages",
    "link_bytes_per_s": "one link, one way",
    "links_at_once": "that one node really drives",
    "add_bytes_per_s": "of one operand, on one core",
    "node_latency_s": "one round through shared memory",
    "node_bytes_per_s": "one core's copy through shared memory",
    "copy_bytes_per_s": "one core's copy within its rank",
    "domains": "a node's memory domains",
    "domain_bytes_per_s": "one domain's reads plus writes",
    "wake_s": "waking a sleeping thread",
    "put_latency_s": "uTofu: an empty put to a neighbour",
    "put_s": "the part of that which occupies the cores",
    "register_s": "registering and releasing a buffer on one interface",
    "utofu_speedup": "of a checked uTofu over MPI; above 1, transport=auto takes it",
    "background_share": "of a core, that a call between nodes takes from a computation",
    "chunk_bytes": "the size of a pipeline's messages; 0 leaves it to the model",
    "tuned_ranks": "the lists below hold for groups of this many ranks",
    "tuned_nodes": "on this many nodes",
    "ring_sizes": "where ring beat the model's choice",
    "torus_sizes": "where torus did",
    "swing_sizes": "where swing did",
    "mpi_sizes": "where the MPI library's own allreduce did",
}


def listed_sizes(mask: float) -> list[int]:
    """The sizes in a field such as `mpi_sizes`, which is their sum."""
    return [1 << bit for bit in range(64) if int(mask) >> bit & 1]


def format_profile(figures: Mapping[str, float], comments: Iterable[str] = ()) -> str:
    lines = [f"# {line}".rstrip() for comment in comments for line in comment.splitlines() or [""]]
    lines += [f"version = {lib.PYCOLL_PROFILE_VERSION}"]
    for key, meaning in MEANINGS.items():
        if key not in figures:
            continue
        value = figures[key]
        if key.endswith("_sizes"):
            text = ", ".join(map(str, listed_sizes(value)))
        else:
            text = str(value) if isinstance(value, int) else f"{value:.6g}"
        lines += [f"{f'{key} = {text}':<32} # {meaning}"]
    return "\n".join(lines) + "\n"
