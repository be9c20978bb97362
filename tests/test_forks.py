"""A forked child, such as a data loader or a checkpoint writer, is no rank of the job."""

import contextlib
import gc
import os
import signal
import traceback

import numpy as np
import pytest

import pycoll

pytestmark = [pytest.mark.ranks(2), pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


@contextlib.contextmanager
def child_that_then_runs(function):
    """Fork now, and let the child run `function` once the block is over."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(60)
            os.read(reader, 1)
            function()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    try:
        yield
    finally:
        os.write(writer, b".")
        status = os.waitpid(child, 0)[1]
        os.close(reader)
        os.close(writer)
    assert status == 0


def test_a_child_keeps_the_values_that_its_parent_overwrites_and_drops(comm):
    arrays = [pycoll.empty(comm, 100_000)]
    arrays[0][:] = 1

    with child_that_then_runs(lambda: np.testing.assert_array_equal(arrays[0], 1)):
        assert (pycoll.allreduce(comm, arrays[0]) == 2).all()
        arrays.clear()
        pycoll.empty(comm, 1)  # which sweeps up what all ranks have dropped


def test_a_child_cannot_disturb_its_parent(comm):
    group = pycoll.Group(comm, timeout_s=60)
    arrays = [pycoll.empty(group, 100_000)]
    arrays[0][:] = 1
    pending = pycoll.irecv(group, np.zeros(1), 1 - comm.rank)
    comm.Barrier()

    def misbehave():
        arrays[0][:] = 7
        for call in (
            lambda: pycoll.allreduce(group, arrays[0]),
            lambda: pycoll.isend(group, np.ones(1), 1 - group.rank),
            lambda: pycoll.empty(group, 8),
            lambda: pycoll.Group(comm),
            lambda: group.subgroup([0, 1]),
            pending.wait,
        ):
            with pytest.raises(pycoll.Error, match="forked child"):
                call()
        arrays.clear()
        group.close()
        gc.collect(0)

    with child_that_then_runs(misbehave):
        pass
    comm.Barrier()

    pycoll.send(group, np.full(1, 5.0), 1 - comm.rank)
    assert pending.wait() == 5
    assert (pycoll.allreduce(group, arrays[0]) == 2).all()
