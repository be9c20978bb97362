"""The simulator gives right results, and charges what it says. Its times are deterministic."""

import json
import os
import subprocess
import sys

import pytest

from harness import require
from pycoll._tools.cost import predict_seconds
from pycoll._tools.simulate import COLLECTIVES, PEERS, Call, Simulation, launch, simulate

require("smpirun")
MIB, RATE = 1 << 20, 6.35e9


def command(*words, **options):
    argv = [sys.executable, "-m", "pycoll", "simulate", *map(str, words)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=300, **options)


def one_way_s(topology, pairs, nbytes, **options):
    calls = [Call(pair, nbytes, "pingpong") for pair in pairs]
    return max(simulate(topology, calls, contender="ompi", **options)) / 2


def test_the_command_reports_checked_times_beside_the_bound():
    result = command("--topology", "3x3", "--bytes", "1MiB", "--network-only", "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    seconds = report["seconds"]

    assert report["checked"]
    assert report["bound_s"] == pytest.approx(2 * MIB * 8 / (36 * RATE))
    assert report["bound_s"] < seconds["pycoll"] < min(seconds["ompi"], seconds["mpich"])


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_collective_and_peer_gives_the_right_result(collective):
    simulation = Simulation("2x3:mesh")
    rounds = [[Call(range(6), nbytes, collective)] for nbytes in (4, 1009 * 4, MIB + 12)]
    assert simulation.holds_data(rounds)
    for contender in ("pycoll", *PEERS[collective]):
        for (call,), (seconds,) in zip(rounds, simulation.run(rounds, contender)):
            assert seconds > simulation.bound_s(call), contender


@pytest.mark.parametrize(
    ("topology", "ranks"), [("tofu:1x1x1x2x3x2", None), ("switch", 5), ("2x2", 8), ("1", 1)]
)
def test_other_networks_give_the_right_result(topology, ranks):
    simulation = Simulation(topology, ranks=ranks)
    call = Call(range(simulation.ranks), 300_004)
    assert simulation.run([[call]])[0][0] >= simulation.bound_s(call)


def test_calls_started_together_are_all_timed_and_checked():
    words = ["--topology", "3x3", "--bytes", "1MiB", "--peers", "ring", "--json"]
    one, four = (json.loads(command(*words, "--calls", n).stdout) for n in (1, 4))
    assert four["checked"]
    assert four["bound_s"] == pytest.approx(4 * one["bound_s"])
    assert four["bound_s"] < four["seconds"]["pycoll"] < 4.1 * one["seconds"]["pycoll"]


def test_a_message_costs_fugakus_published_time():
    assert one_way_s("2", [(0, 1)], 8) == pytest.approx(1.05e-6, rel=0.02)
    assert one_way_s("2", [(0, 1)], 4 * MIB) == pytest.approx(668e-6, rel=0.02)


def test_the_peers_pay_for_their_additions():
    (seconds,) = simulate("2", [Call([0, 1], 8 * MIB)], contender="recursive_doubling")
    assert seconds == pytest.approx(8 * MIB * (1 / RATE + 1 / 20e9), rel=0.02)


def test_an_open_axis_has_no_way_round():
    ends_and_middle, alone_s = [(0, 3), (1, 2)], 4 * MIB / RATE
    assert one_way_s("4", ends_and_middle, 4 * MIB) == pytest.approx(alone_s, rel=0.02)
    assert 1.8 * alone_s < one_way_s("4:mesh", ends_and_middle, 4 * MIB) < 2.1 * alone_s


def test_a_node_drives_only_as_many_links_as_it_has_interfaces(tmp_path):
    (tmp_path / "profile").write_text("version = 1\nlinks_at_once = 1\n")
    to_both_neighbours = [(0, 2), (1, 4)]  # from the two ranks of the first node
    two_s = one_way_s("3", to_both_neighbours, 4 * MIB, ranks=6)
    one_s = one_way_s("3", to_both_neighbours, 4 * MIB, ranks=6, profile=tmp_path / "profile")
    assert one_s == pytest.approx(2 * two_s, rel=0.02)


def test_buffers_without_data_take_the_same_time(monkeypatch):
    calls = [Call(range(9), 2 * MIB)]
    with_data = simulate("3x3", calls)
    monkeypatch.setattr(launch, "CHECKED_BYTES", 0)
    assert simulate("3x3", calls) == pytest.approx(with_data, rel=1e-3)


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
        ([Call([0, 1], 1 << 31)], "cannot simulate 2147483648 bytes"),
        ([], "nothing to simulate"),
    ],
)
def test_wrong_calls_are_refused(calls, complaint):
    with pytest.raises(ValueError, match=complaint):
        simulate("4", calls)


def test_without_simgrid_the_command_says_how_to_get_it():
    result = command("--topology", "4", "--bytes", "8", env={**os.environ, "PATH": ""})
    assert result.returncode == 1
    assert "apt install libsimgrid-dev" in result.stderr
