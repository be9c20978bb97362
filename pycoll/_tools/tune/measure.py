"""Measuring a machine: first the model's figures, then where real calls overrule the model."""

from __future__ import annotations

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

import pycoll
from pycoll._native import ffi, lib
from pycoll._tools.tune import links
from pycoll._tools.tune.profile import format_profile

CLEARLY = 0.9  # a measurement overrules the model only by this margin
LONGEST_CALL_S = 0.5  # larger sizes are left to the model
CHUNK_BYTES = (64 << 10, 256 << 10, 1 << 20)
ADDED_BYTES = 16 << 20
BETWEEN_POLLS_S = 5e-3  # about as long as a layer's backward pass runs between two gradients
LARGEST_SHARE = 0.9

Result = TypeVar("Result")


@dataclass
class Findings:
    figures: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: dict[int, dict[str, float]] = field(default_factory=dict)  # by size and algorithm
    chunk_seconds: dict[int, float] = field(default_factory=dict)


class Tuner:
    """Collective, in all its methods. Every rank ends with the same findings."""

    def __init__(
        self,
        comm: MPI.Intracomm,
        topology: str | None,
        max_bytes: int,
        progress: Callable[[str], None],
    ) -> None:
        self._comm, self._topology, self._max_bytes = comm, topology, max_bytes
        self._progress = progress
        self.findings = Findings()
        with self._group({}) as group:
            self.placed = group.topology
        self._nodes: int = lib.pycoll_topology_nodes(self.placed._handle)

    def run(self) -> Findings:
        self._progress("measuring additions")
        self.findings.figures["add_bytes_per_s"] = self._among([0], _measure_additions)
        self._measure_node()
        self._measure_network()
        if self._nodes > 1:
            self._choose_chunk()
            self._measure_background()
        self._compare_algorithms()
        return self.findings

    @contextlib.contextmanager
    def _group(self, figures: dict[str, float]) -> Iterator[pycoll.Group]:
        with tempfile.NamedTemporaryFile("w", prefix="pycoll-") as file:
            file.write(format_profile(figures))
            file.flush()
            group = pycoll.Group(self._comm, self._topology, profile=file.name)
        with group:
            yield group

    def _among(self, ranks: Sequence[int], measure: Callable[[MPI.Intracomm], Result]) -> Result:
        """Measure on a communicator of `ranks`, in that order, and tell everyone."""
        comm = self._comm
        inside = comm.rank in ranks
        few: Any = comm.Split(
            0 if inside else MPI.UNDEFINED, ranks.index(comm.rank) if inside else 0
        )
        result = None
        if inside:
            result = measure(few)
            few.Free()
        links.rest_until_all_arrive(comm)
        shared: Result = comm.bcast(result, root=ranks[0])
        return shared

    def _hops_from(self, rank: int) -> list[int]:
        handle = self.placed._handle
        return [lib.pycoll_topology_hops(handle, rank, other) for other in range(self._comm.size)]

    def _measure_node(self) -> None:
        local = [rank for rank, hops in enumerate(self._hops_from(0)) if hops == 0]
        if len(local) == 1:
            self.findings.notes.append("Rank 0 is alone on its node: shared memory not measured.")
            return
        self._progress("measuring shared memory")
        nbytes = min(self._max_bytes, ADDED_BYTES)
        self.findings.figures.update(self._among(local, lambda comm: _measure_node(comm, nbytes)))

    def _neighbours(self, hops: Sequence[int]) -> list[int]:
        """One rank of each nearest node: on a switch, of one such node."""
        nearest, handle = min(filter(None, hops)), self.placed._handle
        chosen: list[int] = []
        for rank in (rank for rank, distance in enumerate(hops) if distance == nearest):
            if all(lib.pycoll_topology_hops(handle, rank, other) for other in chosen):
                chosen.append(rank)
            if nearest > 1 or lib.pycoll_topology_is_switch(handle):
                break
        return chosen

    def _measure_network(self) -> None:
        figures, notes = self.findings.figures, self.findings.notes
        if self._nodes == 1:
            notes.append("All ranks share one node: the network was not measured.")
            return
        own = self._neighbours(self._hops_from(self._comm.rank))
        centre = -self._comm.allreduce((len(own), -self._comm.rank), max)[1]
        hops = self._hops_from(centre)
        neighbours = self._neighbours(hops)

        self._progress(f"measuring the link from rank {centre} to rank {neighbours[0]}")
        pair = [centre, neighbours[0]]
        link = self._among(pair, lambda comm: links.measure_link(comm, self._max_bytes))
        figures.update(link)

        further = max(hops) - hops[neighbours[0]]
        if further:
            pair = [centre, hops.index(max(hops))]
            far_s = self._among(pair, lambda comm: links.Star(comm).one_way_s(0))
            figures["hop_s"] = max(0.0, far_s - link["latency_s"]) / further
        if len(neighbours) > 1:
            self._progress(f"measuring {len(neighbours)} links at once")
            figures["links_at_once"] = self._among(
                [centre, *neighbours], lambda comm: links.count_links(comm, link, self._max_bytes)
            )
            notes.append(
                f"Rank {centre} drove {figures['links_at_once']:.1f} of its "
                f"{len(neighbours)} links at once."
            )

    def _time(self, group: pycoll.Group, nbytes: int, algorithm: Any = "auto") -> float:
        zeros = np.full(nbytes // 4, 0, np.float32)
        return statistics.median(
            links.timings(self._comm, lambda: pycoll.allreduce(group, zeros, algorithm=algorithm))
        )

    def _choose_chunk(self) -> None:
        figures, seconds = self.findings.figures, self.findings.chunk_seconds
        nbytes = min(self._max_bytes, int(2 * LONGEST_CALL_S * figures["link_bytes_per_s"]))
        eager = int(figures["eager_bytes"]) // 256 * 256
        # Over TCP, handshakes hurt only vectors that fill the queues, which these may not.
        tcp = self._comm.allreduce(lib.pycoll_only_has_tcp(), MPI.LOR)
        usual = eager if tcp and eager >= 16 << 10 else 0
        trials = {usual, eager if eager >= 4096 else usual}
        # A size just above the limit would pass for eager whenever the tiles come out smaller.
        trials |= {0, *(chunk_bytes for chunk_bytes in CHUNK_BYTES if chunk_bytes >= 2 * eager)}
        if 32 * usual > nbytes:
            trials = {usual}
        for chunk_bytes in sorted(each for each in trials if each == usual or 8 * each <= nbytes):
            self._progress(f"trying chunk_bytes = {chunk_bytes}")
            with self._group({**figures, "chunk_bytes": chunk_bytes}) as group:
                seconds[chunk_bytes] = self._time(group, nbytes)
        best = min(seconds, key=seconds.__getitem__)
        figures["chunk_bytes"] = best if seconds[best] < CLEARLY * seconds[usual] else usual

    def _measure_background(self) -> None:
        self._progress("measuring calls behind a computation")
        figures = self.findings.figures
        wanted_bytes = LONGEST_CALL_S * figures["link_bytes_per_s"]
        zeros = np.full(int(min(self._max_bytes, wanted_bytes)) // 4 + 1, 0, np.float32)
        with self._group(figures) as group:
            pycoll.allreduce(group, zeros)
            calls = min(1 + int(wanted_bytes / zeros.nbytes), 256)
            requests = [pycoll.iallreduce(group, zeros) for _ in range(calls)]
            began, computed_s = time.perf_counter(), 0.0
            while not computed_s or not requests[-1].test():
                computed_s += _compute(BETWEEN_POLLS_S)
            share = 1 - computed_s / (time.perf_counter() - began)
            for request in requests:
                request.wait()
        figures["background_share"] = min(max(*self._comm.allgather(share), 0.0), LARGEST_SHARE)

    def _compare_algorithms(self) -> None:
        figures = self.findings.figures
        rivals = ["ring", "torus", "swing", "mpi"] if self._nodes > 1 else ["mpi"]
        masks = {f"{name}_sizes": 0 for name in rivals}
        nbytes = 8
        with self._group(figures) as group:
            while nbytes <= self._max_bytes:
                self._progress(f"comparing the algorithms at {nbytes} bytes")
                times = {name: self._time(group, nbytes, name) for name in ["auto", *rivals]}
                best = min(times, key=times.__getitem__)
                # One lucky timing must not decide: the winner has to win a second time.
                if times[best] < CLEARLY * times["auto"]:
                    times.update({name: self._time(group, nbytes, name) for name in ("auto", best)})
                    if times[best] < CLEARLY * times["auto"]:
                        masks[f"{best}_sizes"] |= nbytes | nbytes // 2
                self.findings.seconds[nbytes] = times
                if 4 * times["auto"] > LONGEST_CALL_S:
                    break
                nbytes *= 4
        figures.update(tuned_ranks=self._comm.size, tuned_nodes=self._nodes, **masks)


def _compute(seconds: float) -> float:
    """Keep the core busy for that much of this thread's own time, and return how much it was."""
    began = time.thread_time()
    while (spent_s := time.thread_time() - began) < seconds:
        pass
    return spent_s


def _measure_additions(comm: MPI.Intracomm) -> float:
    total, addend = np.full((2, ADDED_BYTES // 4), 0, np.float32)
    inputs = ffi.new("void *[]", [ffi.from_buffer(total), ffi.from_buffer(addend)])
    reduction = ffi.new("pycoll_reduction *", (lib.PYCOLL_FLOAT32, lib.PYCOLL_SUM, 2))
    value = lib.PYCOLL_VALUE
    return ADDED_BYTES / links.best_seconds(
        comm, lambda: lib.pycoll_reduce(reduction, inputs[0], value, inputs, 2, value, total.size)
    )


def _measure_node(comm: MPI.Intracomm, nbytes: int) -> dict[str, float]:
    small, large = np.zeros(1, np.float32), np.full(nbytes // 4, 0, np.float32)
    with pycoll.Group(comm, "1") as node, pycoll.Group(MPI.COMM_SELF, "1") as alone:
        small_s = links.best_seconds(comm, lambda: pycoll.allreduce(node, small))
        python_s = links.best_seconds(comm, lambda: pycoll.allreduce(alone, small))
        large_s = links.best_seconds(comm, lambda: pycoll.allreduce(node, large))
    passes = 1.5 if comm.size == 2 else 3  # over the array, as the model counts an allreduce
    return {
        "node_latency_s": max(small_s - python_s, small_s / 10),
        "node_bytes_per_s": passes * nbytes / large_s,
    }
