"""Runs programs from Python on real ranks."""

from __future__ import annotations

import threading
import time

import numpy as np

import pycoll
from harness import float_mode
from random_programs import judge, program, script
from random_programs.program import REDUCING, ROOTED


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def _array(part, place):
    if place is None:
        return None
    array = place.view(part.block)
    if part.disguise is None or not (array.dtype.isnative and array.flags.aligned):
        return array
    return OnlyDLPack(array) if part.disguise == "dlpack" else memoryview(array)


def _arguments(part):
    call, name = part.call, part.name
    if name == "barrier":
        return [], {}
    arguments, options = [[0] if part.wrong else _array(part, part.arr)], {}
    if part.passes_out:
        options["out"] = [0] if part.wrong else _array(part, part.out)
    if name in REDUCING:
        options["op"] = call.op
    if name in ROOTED:
        options["root"] = call.root
    if name == "allreduce":
        options["algorithm"] = call.algorithm
    if name in ("send", "recv"):
        arguments.append(call.dest if name == "send" else None if part.any_source else call.root)
        options["tag"] = call.tag
    if call.splits:
        options["splits"] = call.splits[part.rank]
        if name == "alltoall" and not call.asks_splits:
            options["out_splits"] = [given[part.rank] for given in call.splits]
    return arguments, options


class _Rank:
    """Has a method for each verb of a script."""

    def __init__(self, library, comm, threads):
        self.library, self.comm, self.threads = library, comm, threads
        self.groups, self.requests, self.waiters = {}, {}, {}

    def make(self, plan):
        if plan.parent:
            ranks = [plan.parent.members.index(member) for member in plan.members]
            self.groups[plan] = self.groups[plan.parent].subgroup(ranks)
            return
        self.groups[plan] = self.library.Group(
            self.comm,
            plan.topology,
            timeout_s=plan.timeout_s,
            chunk_bytes=plan.chunk_bytes,
            sums=plan.sums,
            threads=self.threads,
        )

    def close(self, plan):
        self.groups.pop(plan).close()

    def dawdle(self, seconds):
        time.sleep(seconds)

    def start(self, part):
        group = self.groups[part.call.group]
        if part.call.shared:
            shared = self.library.empty(group, script.most_block_bytes(part.call), np.uint8)
            if part.call.plain or (part.call.pick >> part.rank) & 1:
                part.block = shared[: part.block.size]
                part.block[:] = part.initial
        arguments, options = _arguments(part)
        function = getattr(self.library, part.name if part.manner == "block" else f"i{part.name}")
        if part.call.twice:
            other = "swing" if part.call.algorithm == "ring" else "ring"
            self.library.iallreduce(group, *arguments, **{**options, "algorithm": other})
        answer = self._attempt(part, function, group, *arguments, **options)
        if part.manner == "block":
            self._note_end(part, answer)
        elif part.manner != "drop" and not part.error:
            self.requests[part] = answer
            if part.manner == "thread":
                self.waiters[part] = threading.Thread(
                    target=self._attempt, args=(part, answer.wait)
                )
                self.waiters[part].start()

    def finish(self, part):
        request = self.requests.pop(part, None)
        if part.manner == "drop":
            self._note_end(part, None)
        elif request is not None:
            while part.manner == "poll" and self._attempt(part, request.test) is False:
                time.sleep(0)
            self._note_end(part, self._attempt(part, request.wait))
            part.source = request.source
            if part.manner == "thread":
                self.waiters.pop(part).join()

    @staticmethod
    def _attempt(part, function, *arguments, **options):
        try:
            return function(*arguments, **options)
        except (pycoll.Error, TypeError, ValueError) as error:
            part.error = (type(error).__name__, getattr(error, "ranks", ()), str(error))
            return None

    @staticmethod
    def _note_end(part, returned):
        if not part.error:
            part.seen, part.returned = part.block.copy(), returned
            part.block.fill(script.POISON)


def run(seed: int, comm, library=pycoll) -> list[str]:
    """Run this rank's script of a program, and return what went wrong on it."""
    written = program.write(seed, comm.size)
    own = script.write(written, comm.rank)
    rank = _Rank(library, comm, own.threads)
    with float_mode.using(own.mode):
        for verb, subject in own.actions:
            getattr(rank, verb)(subject)
        own.mode_after = float_mode.bits_of(float_mode.environment())
    return judge.complaints(written, own)
