"""What messages cost, measured from rank 0 while the ranks that it does not talk to sleep."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np
from mpi4py import MPI

DATA, GO = 1, 2
ROUNDS = 7
ROUND_S = 5e-3
BURST = 32
LONG_ENOUGH_S = 50e-3  # for a message's time to be that of its bytes
LARGEST_EAGER_BYTES = 1 << 20


def rest_until_all_arrive(comm: MPI.Intracomm) -> None:
    arrived = comm.Ibarrier()
    while not arrived.Test():
        time.sleep(1e-3)


def timings(comm: MPI.Intracomm, action: Callable[[], object]) -> list[float]:
    """A few times of an action that all of `comm` take together, as its slowest rank sees it."""

    def timed(repeats: int) -> float:
        comm.Barrier()
        start = time.perf_counter()
        for _ in range(repeats):
            action()
        return float(comm.allreduce((time.perf_counter() - start) / repeats, MPI.MAX))

    # Fujitsu MPI takes 16 messages to switch a pair of ranks to its fast mode.
    once_s = timed(1)
    if once_s < ROUND_S:
        once_s = timed(20)
    repeats = max(1, int(ROUND_S / once_s))
    rounds = ROUNDS if once_s < 10 * ROUND_S else 3 if once_s < 100 * ROUND_S else 1
    return [timed(repeats) for _ in range(rounds)]


def best_seconds(comm: MPI.Intracomm, action: Callable[[], object]) -> float:
    """For the model's figures, which are differences that noise would swamp."""
    return min(timings(comm, action))


class Star:
    """Rank 0 of `comm`, and the others as its partners. All get the same figures."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._partners = list(range(1, comm.size)) if comm.rank == 0 else [0]

    def _net_seconds(self, action: Callable[[Sequence[int]], None]) -> float:
        """Less what Python adds: the time of the same calls to nobody."""
        nobody = [MPI.PROC_NULL] * len(self._partners)
        whole_s = best_seconds(self._comm, lambda: action(self._partners))
        return max(whole_s - best_seconds(self._comm, lambda: action(nobody)), whole_s / 10)

    def one_way_s(self, nbytes: int) -> float:
        """Half a ping-pong of two ranks."""
        comm, message = self._comm, [np.ones(nbytes, np.uint8), MPI.BYTE]
        first, second = (comm.Send, comm.Recv) if comm.rank == 0 else (comm.Recv, comm.Send)

        def ping_pong(partners: Sequence[int]) -> None:
            first(message, partners[0], DATA)
            second(message, partners[0], DATA)

        return self._net_seconds(ping_pong) / 2

    def swap_s(self, nbytes: int, messages: int) -> float:
        """Sending that many messages to each partner, and receiving as many, all at once."""
        comm = self._comm
        buffers = np.ones((2, len(self._partners), messages, nbytes), np.uint8)

        def swap(partners: Sequence[int]) -> None:
            requests = [
                start(message, partner, DATA)
                for start, rows in zip((comm.Irecv, comm.Isend), buffers)
                for partner, row in zip(partners, rows)
                for message in row
            ]
            MPI.Request.Waitall(requests)

        return self._net_seconds(swap)

    def is_eager(self, nbytes: int, patience_s: float) -> bool:
        """Whether a send completes before its receive is posted."""
        comm, message = self._comm, np.ones(nbytes, np.uint8)
        comm.Barrier()
        if comm.rank == 1:
            eager = bool(comm.recv(source=0, tag=GO))
            comm.Recv(message, 0, DATA)
            return eager
        request, give_up = comm.Isend(message, 1, DATA), time.perf_counter() + patience_s
        while not (eager := request.Test()) and time.perf_counter() < give_up:
            pass
        comm.send(eager, 1, GO)
        request.Wait()
        return eager


def measure_link(pair: MPI.Intracomm, max_bytes: int) -> dict[str, float]:
    """The figures of the link between two ranks."""
    star = Star(pair)
    latency_s = star.one_way_s(0)
    message_s = min(latency_s, star.swap_s(0, BURST) / BURST)

    nbytes, small_s, large_s = 1 << 16, latency_s, star.one_way_s(1 << 16)
    grown = nbytes
    while large_s < LONG_ENOUGH_S and 4 * nbytes <= max_bytes:
        grown, nbytes = 3 * nbytes, 4 * nbytes
        small_s, large_s = large_s, star.one_way_s(nbytes)
    rate = grown / max(large_s - small_s, large_s / 2)

    eager, too_large = 0, LARGEST_EAGER_BYTES + 1
    while too_large - eager > 1 + eager // 64:
        trial = min((eager + too_large) // 2, max(4 * eager, 256))
        if star.is_eager(trial, 10e-3 + 20 * latency_s + 4 * trial / rate):
            eager = trial
        else:
            too_large = trial
    copy_s = star.one_way_s(eager) - latency_s - eager / rate
    rendezvous_s = max(0.0, star.one_way_s(too_large) - latency_s - too_large / rate)
    return {
        "latency_s": latency_s,
        "message_s": message_s,
        "link_bytes_per_s": rate,
        "eager_bytes": eager,
        "eager_bytes_per_s": min(max(eager / copy_s, rate / 16), 1e18) if copy_s > 0 else 1e18,
        "rendezvous_s": rendezvous_s,
        "rendezvous_core_s": min(rendezvous_s, 2 * message_s),  # a request and a reply
    }


def count_links(star: MPI.Intracomm, link: dict[str, float], max_bytes: int) -> float:
    """How many links' worth rank 0 moves, both ways, to and from all its neighbours at once."""
    neighbours, rate = star.size - 1, link["link_bytes_per_s"]
    nbytes = int(min(max_bytes / 4, max(1 << 16, LONG_ENOUGH_S * rate)))
    # A handshake can queue behind the other direction's data, which says nothing about links.
    pieces = [nbytes] + ([int(link["eager_bytes"])] if link["eager_bytes"] >= nbytes / 64 else [])
    best = 0.0
    for piece in pieces:
        messages = max(1, nbytes // piece)
        best = max(best, neighbours * messages * piece / Star(star).swap_s(piece, messages))
    return max(1.0, min(neighbours, best / rate))
