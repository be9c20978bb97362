"""What the cost model chooses. tests/system/test_simulate.py checks its times."""

import pytest

import pycoll
from pycoll._native import ffi, lib
from pycoll._tools.cost import Profile, predict_seconds
from pycoll._tools.plan.planner import Call, Placement, Planner, method_name

TOPOLOGIES = ["4x4x4", "3x5x7", "5x4:mesh", "2x9", "tofu:2x1x1x2x3x2", "37"]


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_auto_is_the_cheapest_and_never_beats_the_links(topology):
    placement = Placement(topology)
    floor_s_per_byte = 2 * (placement.nodes - 1) / placement.embedding.links / 6.35e9
    for nbytes in (8 * 8**step for step in range(10)):
        auto_s = predict_seconds(topology, None, nbytes)
        assert auto_s >= nbytes * floor_s_per_byte
        for algorithm in ("torus", "swing"):
            assert auto_s <= predict_seconds(topology, None, nbytes, algorithm=algorithm)


def test_two_ranks_on_a_node_swap_short_vectors_and_share_out_long_ones():
    planner = Planner(Placement("1", 2))
    chosen = [method_name(planner.select(Call(count))) for count in (1 << 10, 1 << 14, 1 << 25)]
    assert chosen == ["node (at once)", "node", "node"]


def test_short_vectors_take_few_steps_and_long_ones_overlap_on_all_links():
    planner = Planner(Placement("8x8x8"))
    short, long = planner.select(Call(2)), planner.select(Call(1 << 27))
    assert (method_name(short), short.lanes) == ("swing (latency)", 1)
    assert (method_name(long), long.lanes) == ("torus", 6)
    assert long.window > 1


def test_a_node_that_drives_fewer_links_is_slower():
    two, six = (
        predict_seconds("4x4x4", None, 1 << 28, profile=Profile(links_at_once=links))
        for links in (2, 6)
    )
    assert two > 2 * six


def test_over_tcp_all_links_carry_eager_messages():
    machine = ffi.new("pycoll_machine *")
    lib.pycoll_machine_ethernet(machine)
    schedule = Planner(Placement("4x4"), machine).select(Call(1 << 21))
    assert schedule.lanes == 4
    assert schedule.window > 1
    assert schedule.fragment * 4 / 4 <= machine.eager_bytes  # four bytes each, in four blocks


@pytest.mark.ranks(2)
def test_nodes_on_one_host_take_long_messages_one_at_a_time(comm):
    with pycoll.Group(comm, "2") as group:
        machine = ffi.addressof(lib.pycoll_group_setup(group._handle), "machine")
        schedule = Planner(Placement("2"), machine).select(Call(1 << 22))
        assert schedule.window == 1
        assert schedule.fragment * 4 >= 512 << 10


@pytest.mark.parametrize("algorithm", ["mpi", "auto"])
def test_mpi_never_gets_a_count_that_overflows_its_int(algorithm):
    planner = Planner(Placement("switch", 4))
    machine = planner.setup.machine
    machine.tuned_ranks = machine.tuned_nodes = 4
    machine.mpi_sizes = 2**64 - 1
    short, long = (planner.select(Call(n, algorithm=algorithm)) for n in (2**31 - 1, 2**31))
    assert method_name(short) == "mpi"
    assert method_name(long) != "mpi"


@pytest.mark.parametrize(
    ("placed", "call", "reach", "expected"),
    [
        (("1", 2), Call(511), lib.PYCOLL_SHARED_ARRAYS, False),
        (("1", 9), Call(512), lib.PYCOLL_SHARED_ARRAYS, True),
        (("1", 2), Call(512, algorithm="mpi"), lib.PYCOLL_SHARED_ARRAYS, False),
        (("2", 4), Call(512), lib.PYCOLL_SHARED_ARRAYS, False),
        (("1", 2), Call(2**20), lib.PYCOLL_KERNEL_COPY, False),
        (("1", 4), Call(49151, "broadcast"), lib.PYCOLL_KERNEL_COPY, False),
        (("1", 4), Call(49152, "broadcast"), lib.PYCOLL_KERNEL_COPY, True),
        (("1", 2), Call(32768, "gather"), lib.PYCOLL_KERNEL_COPY, True),
        (("1", 2), Call(32767, "gather"), lib.PYCOLL_KERNEL_COPY, False),
        (("1", 5), Call(65536, "broadcast"), lib.PYCOLL_KERNEL_COPY, False),
        (("1", 2), Call(2**18 + 1, "allgather"), lib.PYCOLL_KERNEL_COPY, False),
        (("1", 2), Call(2**21, "alltoall"), lib.PYCOLL_KERNEL_COPY, False),
        (("1", 3), Call(2**21, "alltoall"), lib.PYCOLL_KERNEL_COPY, True),
    ],
)
def test_zero_copy_is_chosen_only_where_it_pays(placed, call, reach, expected):
    assert (Planner(Placement(*placed)).select_zero_copy(call, reach) is not None) == expected


def test_a_vector_that_leaves_lanes_empty_still_costs_time():
    assert all(s.seconds > 1e-6 for s in Planner(Placement("2x9")).candidates(Call(1)))
