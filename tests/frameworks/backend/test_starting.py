"""Rendezvous, settings and the store."""

import time
from datetime import timedelta

import pytest

import pycoll

on_4_ranks = pytest.mark.ranks(4)
on_both = pytest.mark.parametrize(
    "size",
    [
        pytest.param(4, marks=on_4_ranks),
        pytest.param(2, marks=pytest.mark.ranks(2, env={"MPI4PY_RC_THREAD_LEVEL": "serialized"})),
    ],
)


def count_ranks(torch, group=None):
    one = torch.ones(1)
    torch.distributed.all_reduce(one, group=group)
    return int(one)


@on_4_ranks
def test_needs_no_variables_and_can_start_again(torch, idle_dist, comm, group_of, monkeypatch):
    monkeypatch.setenv("TORCH_DIST_INIT_BARRIER", "1")
    for _ in range(3):
        idle_dist.init_process_group("pycoll")
        assert (idle_dist.get_rank(), idle_dist.get_backend()) == (comm.rank, "pycoll")
        before = group_of().stats()["calls"]
        assert count_ranks(torch) == 4
        assert group_of().stats()["calls"] == before + 1
        idle_dist.destroy_process_group()


@on_4_ranks
@pytest.mark.parametrize("with_ranks", [True, False])
def test_explicit_init_method(torch, idle_dist, comm, shared_path, with_ranks):
    place = {"rank": comm.rank, "world_size": 4} if with_ranks else {}
    idle_dist.init_process_group("pycoll", f"file://{shared_path}/store", **place)
    assert count_ranks(torch, idle_dist.new_group(backend="gloo")) == 4
    assert (shared_path / "store").exists()
    assert count_ranks(torch) == 4


@on_4_ranks
def test_gloo_still_asks_for_its_variables(idle_dist):
    with pytest.raises(ValueError, match="RANK expected"):
        idle_dist.init_process_group("gloo")


@on_4_ranks
def test_a_subgroup_beside_gloo(torch, idle_dist, comm, shared_path, group_of):
    from pycoll.integrations.torch._backend import start

    idle_dist.init_process_group(
        "gloo", f"file://{shared_path}/store", rank=comm.rank, world_size=4
    )
    group = idle_dist.new_group([1, 2, 3], backend="pycoll")
    if comm.rank > 0:
        assert count_ranks(torch, group) == 3
        assert group_of(group).stats()["calls"] == 1
    line = idle_dist.new_group([0, 1, 2], backend="pycoll", pg_options={"topology": "3:mesh"})
    if comm.rank < 3:
        assert count_ranks(torch, line) == 3
        assert group_of(line).topology == pycoll.Topology((3,), wrap=False)
    with pytest.raises(pycoll.Error, match="already running on gloo"):
        start()
    idle_dist.barrier()


@on_4_ranks
@pytest.mark.parametrize(
    "arguments, error, text",
    [
        ({"pg_options": {"topolgy": "2x2"}}, ValueError, "Did you mean 'topology'"),
        ({"pg_options": {"timeout": "60"}}, ValueError, "positive number of seconds, not '60'"),
        ({"pg_options": {"aggregators": True}}, ValueError, "whole number"),
        ({"pg_options": "2x2"}, TypeError, "must be a dict"),
        ({"pg_options": {"topology": "3x5"}}, pycoll.TopologyError, "15"),
        ({"world_size": 8}, pycoll.Error, "of 8, but in the MPI job it is rank . of 4"),
    ],
)
def test_bad_arguments_are_refused_and_leave_no_trace(torch, idle_dist, arguments, error, text):
    with pytest.raises(error, match=text):
        idle_dist.init_process_group("pycoll", **arguments)
    idle_dist.init_process_group("pycoll")
    assert count_ranks(torch) == 4


@on_4_ranks
def test_running_groups_take_on_new_settings(torch, dist, group_of):
    from pycoll.integrations.torch._backend import start

    subgroup = dist.new_group()
    world_before, subgroup_before = group_of(), group_of(subgroup)
    start()
    assert group_of() is world_before

    start(topology="2x2")
    assert group_of().topology == pycoll.Topology((2, 2))
    assert group_of(subgroup) is not subgroup_before
    assert count_ranks(torch) == count_ranks(torch, subgroup) == 4
    with pytest.raises(pycoll.Error, match="already started with 0"):
        start(aggregators=1)


@on_both
def test_gloo_subgroup_meets_through_the_store_while_rank_0_waits(torch, dist, size):
    members = list(range(1, size))
    group = dist.new_group(members, backend="gloo")
    if dist.get_rank() in members:
        assert count_ranks(torch, group) == size - 1
    dist.barrier()


@on_both
def test_store(dist, size):
    store = dist.distributed_c10d._get_default_store()
    rank = dist.get_rank()
    if rank == 1:
        time.sleep(0.05)
        store.set("late", "é" * 100_000)
    assert store.get("late").decode() == "é" * 100_000

    tickets = [None] * size
    dist.all_gather_object(tickets, store.add("ticket", 1))
    assert sorted(tickets) == list(range(1, size + 1))

    winners = [None] * size
    dist.all_gather_object(winners, store.compare_set("winner", "", str(rank)))
    assert winners == [store.get("winner")] * size

    store.set(f"own{rank}", "x")
    assert [store.delete_key(f"own{rank}") for _ in range(2)] == [True, False]
    with pytest.raises(RuntimeError, match=r"no rank set .*never"):
        store.wait(["late", "never"], timedelta(seconds=0.1))
    store.wait(["late", "winner"], timedelta(milliseconds=1))


@on_4_ranks
def test_the_barrier_after_new_group_leaves_the_store_alone(torch, dist, comm, monkeypatch):
    monkeypatch.setenv("TORCH_DIST_INIT_BARRIER", "1")
    store = dist.distributed_c10d._get_default_store()
    keys = store.num_keys()
    time.sleep(0.2 * (comm.rank == 3))
    entered = time.monotonic()
    dist.new_group([0, 1])
    left = time.monotonic()
    assert left >= max(comm.allgather(entered))
    assert store.num_keys() == keys


@on_4_ranks
def test_new_group_costs_other_ranks_nothing(dist, comm):
    store = dist.distributed_c10d._get_default_store()
    keys = store.num_keys()
    if comm.rank == 3:
        comm.recv(source=0)  # so rank 0 has not waited for this one
    for _ in range(3):
        dist.new_group([0, 1])
    if comm.rank == 0:
        comm.send(None, 3)
    assert store.num_keys() == keys
