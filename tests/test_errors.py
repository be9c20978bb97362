"""What a program can learn from an error, and calls that must never be taken for each other."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import pycoll


def test_an_error_that_blames_nobody_has_no_ranks():
    with pytest.raises(pycoll.TopologyError) as raised:
        pycoll.Topology.parse("4x")
    assert raised.value.ranks == pycoll.Error("made by hand").ranks == ()


CALLS = [name for name in pycoll.__all__ if inspect.isbuiltin(getattr(pycoll, name))]


@pytest.mark.ranks(1)
@pytest.mark.parametrize("name", CALLS)
def test_a_call_takes_the_arguments_that_its_signature_shows(comm, name):
    call = getattr(pycoll, name)
    parameters = inspect.signature(call).parameters.values()
    required = {"comm": comm, "arr": np.ones(2), "dest": 0}
    given = {each.name: required.get(each.name, each.default) for each in parameters}
    positional = [given[each.name] for each in parameters if each.kind != each.KEYWORD_ONLY]
    other_end = {
        "send": lambda: pycoll.irecv(comm, np.ones(2)),
        "recv": lambda: pycoll.isend(comm, np.ones(2), 0),
    }

    other_end.get(name.removeprefix("i"), int)()
    answer = call(**{"".join(list(key)): value for key, value in given.items()})  # not interned

    assert isinstance(answer, pycoll.Request) == name.startswith("i")
    assert pickle.loads(pickle.dumps(call)) is call
    for text, arguments, options in [
        ("missing .* 'comm'", [], {}),
        ("at most", [*positional, 0], {}),
        ("multiple values .* 'comm'", positional, {"comm": comm}),
        ("unexpected .* 'stream'", positional, {"stream": 0}),
    ]:
        with pytest.raises(TypeError, match=f"{name}.*{text}"):
            call(*arguments, **options)


@pytest.mark.ranks(2)
def test_a_communicator_never_gets_the_group_of_a_freed_one_with_its_handle(comm):
    for turn in range(6):
        part = comm.Split(comm.rank * (turn % 2))
        assert pycoll.allreduce(part, np.ones(1))[0] == part.size
        part.Free()
        with pytest.raises(ValueError, match="freed"):
            pycoll.barrier(part)


@pytest.mark.ranks(3)
def test_the_ranks_at_fault_are_those_of_the_group_and_survive_pickling(comm):
    group = pycoll.Group(comm, timeout_s=60).subgroup([2, 0, 1])

    with pytest.raises(TypeError if comm.rank == 2 else pycoll.PeerError):
        pycoll.allreduce(group, [1.0] if comm.rank == 2 else np.ones(1))
    with pytest.raises(pycoll.PeerError) as raised:
        pycoll.barrier(group)

    for error in (raised.value, pickle.loads(pickle.dumps(raised.value)), copy.copy(raised.value)):
        assert (type(error), str(error), error.ranks) == (pycoll.PeerError, str(raised.value), (0,))


ALLTOALLS = {
    "equal": {},
    "splits": {"splits": [1, 1]},
    "both": {"splits": [1, 1], "out_splits": [1, 1]},
}


@pytest.mark.ranks(2)
@pytest.mark.parametrize("topology", [None, "2"])
@pytest.mark.parametrize(
    "pair", [("equal", "splits"), ("equal", "both"), ("splits", "both")], ids=str
)
def test_ranks_that_split_an_alltoall_in_different_ways_never_get_row_counts(comm, topology, pair):
    group = pycoll.Group(comm, topology, timeout_s=60)

    with pytest.raises(pycoll.MismatchError, match="splits") as raised:
        pycoll.alltoall(group, np.array([10, 20], np.int64), **ALLTOALLS[pair[comm.rank]])

    assert raised.value.ranks == (0, 1)
