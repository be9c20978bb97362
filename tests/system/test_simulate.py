"""The simulator gives right results, and charges what it says. Its times are deterministic."""

import json
import os
import subprocess
import sys

import pytest

from pycoll._tools.cost import Profile, predict_seconds
from pycoll._tools.plan import planner
from pycoll._tools.simulate import COLLECTIVES, PEERS, Call, Simulation, launch, libraries, simulate

MIB, RATE = 1 << 20, 6.35e9
AWKWARD_SIZES = (4, 1009 * 4, MIB // 4 + 12)


def command(*words, **options):
    argv = [sys.executable, "-m", "pycoll", "simulate", *map(str, words)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=300, **options)


def one_way_s(topology, pairs, nbytes, **options):
    calls = [Call(pair, nbytes, "pingpong") for pair in pairs]
    return max(simulate(topology, calls, contender="ompi", **options)) / 2


def run_checked(simulation, contender, collective="allreduce", dtype="float32"):
    """The simulator fails if any rank's result is wrong."""
    rounds = [[Call(range(simulation.ranks), size, collective, dtype)] for size in AWKWARD_SIZES]
    assert simulation.holds_data(rounds)
    for (call,), (seconds,) in zip(rounds, simulation.run(rounds, contender)):
        assert seconds >= simulation.bound_s(call), contender


@pytest.fixture
def profile(tmp_path):
    def write(**figures):
        lines = [f"{key} = {value}\n" for key, value in {"version": 1, **figures}.items()]
        (tmp_path / "profile").write_text("".join(lines))
        return tmp_path / "profile"

    return write


def test_the_command_reports_checked_times_beside_the_bound_and_needs_no_other_program():
    words = ["--topology", "3x3", "--bytes", "1MiB", "--network-only", "--json"]
    result = command(*words, env={**os.environ, "PATH": ""})
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    seconds = report["seconds"]

    assert report["checked"]
    assert report["bound_s"] == pytest.approx(2 * MIB * 8 / (36 * RATE))
    assert report["bound_s"] < seconds["pycoll"] < min(seconds["ompi"], seconds["mpich"])


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize(
    ("topology", "ranks"),
    [
        ("2x3:mesh", None),
        ("tofu:1x1x1x2x3x2", None),
        ("switch", 5),
        ("2x2", 16),
        ("1", 1),
        ("1", 3),
    ],
)
def test_every_collective_and_peer_gives_the_right_result(topology, ranks, collective):
    for contender in ("pycoll", *PEERS[collective]):
        run_checked(Simulation(topology, ranks=ranks), contender, collective)


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_algorithm_that_a_library_may_choose_gives_the_right_result(collective, monkeypatch):
    shapes = [(2**bits, 2**size) for bits in range(1, 13) for size in range(40)]
    rules = (libraries.open_mpi, libraries.mpich)
    for name in sorted({rule(collective, *shape) for rule in rules for shape in shapes}):
        monkeypatch.setattr(libraries, "open_mpi", lambda *_, name=name: name)
        for ranks in (8,) if name == "doubling" and collective != "allreduce" else (8, 14):
            run_checked(Simulation(str(ranks)), "ompi", collective)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "bool", "int8", "int64", "complex128"])
def test_other_dtypes_give_the_right_result(dtype):
    for contender in ("pycoll", "bine"):
        run_checked(Simulation("8x2", ranks=32), contender, dtype=dtype)


@pytest.mark.parametrize(("topology", "ranks"), [("6x6", 36), ("3x2", 42), ("2", 66), ("1", 3)])
@pytest.mark.parametrize("uneven", [False, True])
def test_alltoalls_of_short_and_long_parts_give_the_right_result(topology, ranks, uneven):
    simulation = Simulation(topology, ranks=ranks)
    rounds = [
        [Call(range(ranks), ranks * part, "alltoall", copies=2, uneven=uneven)]
        for part in (4, 100, 12_000)
    ]
    assert simulation.holds_data(rounds)
    times = [seconds for (seconds,) in simulation.run(rounds)]
    assert times == sorted(times)


def test_a_long_alltoall_nears_the_bisection_bound_and_beats_pairwise_exchange():
    simulation, call = Simulation("4x4x4"), Call(range(64), 64 * MIB, "alltoall")
    ours, theirs = (simulation.run([[call]], name)[0][0] for name in ("pycoll", "mpich"))
    assert 0.8 * ours < simulation.bound_s(call) < ours < theirs


def test_calls_started_together_are_all_timed_and_checked():
    words = ["--topology", "3x3", "--bytes", "1MiB", "--peers", "ring", "--json"]
    one, four = (json.loads(command(*words, "--calls", n).stdout) for n in (1, 4))
    assert four["checked"]
    assert four["bound_s"] == pytest.approx(4 * one["bound_s"])
    assert four["bound_s"] < four["seconds"]["pycoll"] < 4 * one["seconds"]["pycoll"]
    assert four["seconds"]["ring"] == pytest.approx(4 * one["seconds"]["ring"], rel=0.01)


def test_calls_started_together_fill_the_links_like_one_long_call():
    (many_s,) = simulate("4x4x4", [Call(range(64), 16 * MIB, copies=8)])
    (one_s,) = simulate("4x4x4", [Call(range(64), 128 * MIB)])
    assert many_s < 1.15 * one_s


@pytest.mark.parametrize("collective", ["allreduce", "reduce_scatter", "allgather"])
def test_unlike_axes_are_all_kept_busy(collective):
    simulation = Simulation("3x5x7", network_only=True)
    call = Call(range(simulation.ranks), 64 * MIB, collective)
    assert simulation.bound_s(call) / simulation.run([[call]])[0][0] > 0.92


@pytest.mark.parametrize(
    ("topology", "ranks", "collective", "dtype", "sums"),
    [
        ("3x4", 12, "allreduce", "bfloat16", "accurate"),
        ("3x5", 15, "reduce_scatter", "float32", "accurate"),
        ("2x4:mesh", 8, "allreduce", "float32", "reproducible"),
        ("2x4:mesh", 8, "allgather", "float32", "accurate"),
        ("3x4", 24, "allreduce", "float32", "accurate"),
        ("3x4", 24, "allgather", "float32", "accurate"),
    ],
)
def test_slots_that_wait_for_each_other_finish_calls_started_together(
    topology, ranks, collective, dtype, sums, profile
):
    slow_links = profile(link_bytes_per_s=1e6)
    simulation = Simulation(topology, ranks=ranks, profile=slow_links, network_only=True, sums=sums)
    call = Call(range(ranks), 3 * MIB // 2 + 12, collective, dtype, copies=3)
    machine = Profile(**simulation.machine).machine
    plans = planner.Planner(simulation.place(call), machine, sums=sums)

    assert plans.select(planner.Call(call.count, collective, dtype, algorithm="torus")).abreast
    assert simulation.holds_data([[call]])
    assert simulation.run([[call]], algorithm="torus")[0][0] >= simulation.bound_s(call)


def test_a_lane_that_is_early_does_not_hold_up_the_others_on_unlike_axes():
    simulation, call = Simulation("2x3x12"), Call(range(72), 16 * MIB)

    assert simulation.run([[call]], algorithm="torus")[0][0] < 2 * simulation.bound_s(call)


def test_a_message_costs_fugakus_published_time():
    assert one_way_s("2", [(0, 1)], 8) == pytest.approx(1.05e-6, rel=0.02)
    assert one_way_s("2", [(0, 1)], 4 * MIB) == pytest.approx(668e-6, rel=0.02)


@pytest.mark.parametrize(
    ("dtype", "bytes_per_s"), [("float32", 20e9), ("bfloat16", 64 / 11.9 * 2e9)]
)
def test_the_peers_pay_for_their_additions_and_conversions(dtype, bytes_per_s):
    (seconds,) = simulate("2", [Call([0, 1], 8 * MIB, dtype=dtype)], contender="recursive_doubling")
    assert seconds == pytest.approx(8 * MIB * (1 / RATE + 1 / bytes_per_s), rel=0.02)


@pytest.mark.parametrize("contender", ["pycoll", "ring"])
def test_everyone_pays_for_a_copy(contender):
    (seconds,) = simulate("1", [Call([0], 64 * MIB, "allgather")], contender=contender, threads=1)
    assert seconds == pytest.approx(64 * MIB / 28e9, rel=0.02)


def test_workers_share_a_copy_and_cost_their_waking(profile):
    def copy_s(nbytes, **options):
        return simulate("1", [Call([0], nbytes, "allgather")], **options)[0]

    assert 2 * 64 * MIB / copy_s(64 * MIB, threads=2) == pytest.approx(91e9, rel=0.1)
    assert copy_s(MIB, threads=4, profile=profile(wake_s=1)) == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize(("cores", "measured"), [(2, 91e9), (3, 117e9), (4, 132e9), (6, 144e9)])
def test_the_cores_of_a_domain_get_their_measured_bandwidth(cores, measured, profile):
    copies = [Call([rank], 64 * MIB) for rank in range(cores)]
    seconds = simulate("1", copies, contender="ring", ranks=cores, profile=profile(domains=1))
    assert cores * 2 * 64 * MIB / max(seconds) == pytest.approx(measured, rel=0.05)


@pytest.mark.parametrize("contender", ["pycoll", "bine"])
def test_the_network_and_the_cores_share_the_memory(contender, profile):
    call, slow = Call(range(16), 64 * MIB), profile(domain_bytes_per_s=20e9)
    (seconds,) = simulate("4x4", [call], contender=contender, profile=slow, algorithm="torus")
    traffic = (2 + 2 + 3) * call.bytes * 15 / 16  # sent, received, and added
    assert 1 <= seconds / (traffic / 20e9) < 1.2


def test_the_ranks_of_a_node_meet_in_shared_memory(profile):
    call = [Call(range(4), 4 * MIB)]
    assert simulate("1", call, ranks=4) == pytest.approx(
        simulate("1", call, ranks=4, profile=profile(latency_s=1, message_s=1))
    )


def test_bine_fills_six_links():
    simulation, call = Simulation("4x4x4", network_only=True), Call(range(64), 16 * MIB)
    assert simulation.run([[call]], "bine")[0][0] < 1.05 * simulation.bound_s(call)


def test_an_open_axis_has_no_way_round():
    ends_and_middle, alone_s = [(0, 3), (1, 2)], 4 * MIB / RATE
    assert one_way_s("4", ends_and_middle, 4 * MIB) == pytest.approx(alone_s, rel=0.02)
    assert 1.8 * alone_s < one_way_s("4:mesh", ends_and_middle, 4 * MIB) < 2.1 * alone_s


def test_a_node_drives_only_as_many_links_as_it_has_interfaces(profile):
    to_both_neighbours = [(0, 2), (1, 4)]  # from the two ranks of the first node
    two_s = one_way_s("3", to_both_neighbours, 4 * MIB, ranks=6)
    one_s = one_way_s("3", to_both_neighbours, 4 * MIB, ranks=6, profile=profile(links_at_once=1))
    assert one_s == pytest.approx(2 * two_s, rel=0.02)


def test_an_alltoall_is_bound_by_the_bisection():
    for topology, bound_s in (("4x4x4", 5.28e-3), ("8x8x8", 10.57e-3), ("8x8x8:mesh", 21.14e-3)):
        simulation = Simulation(topology)
        call = Call(range(simulation.ranks), 64 * MIB, "alltoall")
        assert simulation.bound_s(call) == pytest.approx(bound_s, rel=0.01)


@pytest.mark.parametrize("ranks", [9, 36])
def test_buffers_without_data_take_the_same_time(ranks, monkeypatch):
    calls = [Call(range(ranks), 2 * MIB)]
    with_data = simulate("3x3", calls, ranks=ranks)
    monkeypatch.setattr(launch, "CHECKED_BYTES", 0)
    assert simulate("3x3", calls, ranks=ranks) == pytest.approx(with_data, rel=1e-3)


def test_the_model_predicts_the_simulated_time():
    sizes = [MIB, 8 * MIB, 64 * MIB]
    times = Simulation("4x4").run([[Call(range(16), nbytes)] for nbytes in sizes])
    predicted = [predict_seconds("4x4", None, nbytes) for nbytes in sizes]
    assert predicted == pytest.approx([seconds for (seconds,) in times], rel=0.1)


def test_groups_slow_each_other_only_on_shared_links(tmp_path):
    def slowest_s(text):
        (tmp_path / "groups").write_text(text)
        words = ["--topology", "4:mesh", "--bytes", "4MiB", "--groups", tmp_path / "groups"]
        return json.loads(command(*words, "--peers", "none", "--json").stdout)["seconds"]["pycoll"]

    (alone_s,) = simulate("4:mesh", [Call([0, 1], 4 * MIB)])
    assert slowest_s("0 1\n# the other half\n2, 3\n") == pytest.approx(alone_s, rel=0.01)
    assert slowest_s("0 2\n1 3\n") > 1.5 * alone_s


@pytest.mark.parametrize(
    ("calls", "complaint"),
    [
        ([Call([0, 1], 8), Call([1, 2], 8)], "rank 1 is listed twice"),
        ([Call([0, 4], 8)], "no rank 4"),
        ([Call([0, 1], 0)], "cannot simulate 0 bytes"),
        ([Call([0, 1], 1 << 35)], "cannot simulate 34359738368 bytes"),
        ([Call([0, 1], 8, copies=5000)], "cannot simulate 5000 calls"),
        ([Call([0, 1], 1 << 30, "alltoall", uneven=True)], "uneven parts travel as data"),
        ([], "nothing to simulate"),
    ],
)
def test_wrong_calls_are_refused(calls, complaint):
    with pytest.raises(ValueError, match=complaint):
        simulate("4", calls)
