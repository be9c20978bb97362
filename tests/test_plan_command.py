"""`pycoll plan`, and the traffic and predictions behind it."""

import collections
import json
import subprocess
import sys

import pytest
from jobs_like_fugaku import job_in_box, write_job

from pycoll._native import lib
from pycoll._tools.cli import main
from pycoll._tools.cost import Profile, predict_seconds
from pycoll._tools.plan.planner import Call, Placement, Planner
from pycoll._tools.plan.program import extract
from pycoll._tools.plan.report import build
from pycoll._tools.plan.traffic import flows

UNIT = "tofu:1x1x1x2x3x2"


@pytest.fixture
def plan(capsys):
    def run(topology, nbytes, *words):
        assert main(["plan", "--topology", topology, "--bytes", nbytes, "--json", *words]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    "placed", [("4x3", 24), ("3x4:mesh", 12), ("3x3:mesh", 9, [1, 3, 4, 5, 7])], ids=str
)
@pytest.mark.parametrize("collective", ["allreduce", "allgather", "broadcast", "reduce"])
def test_traffic_is_what_the_steps_send(placed, collective):
    planner = Planner(Placement(*placed), chunk_bytes=128)
    for count in (5, 301):
        call = Call(count, collective, "bfloat16", root=3)
        for schedule in planner.candidates(call):
            sent = collections.Counter()
            for slot in extract(planner, call, schedule).slots:
                for rank, steps in enumerate(slot):
                    for send in (send for step in steps for send in step.sends):
                        unit_bytes = lib.pycoll_unit_bytes(call.native(), send.buffer)
                        sent[rank, send.peer] += send.units * unit_bytes

            traffic = flows(planner, call, schedule, range(planner.placement.ranks)).tolist()

            assert {(source, peer): nbytes for source, peer, nbytes in traffic} == sent


def test_a_ring_sends_half_each_way_to_its_two_neighbours(plan):
    report = plan("6", "6MiB", "--algorithm", "ring", "--edges")

    assert report["edges"] == sorted([r, (r + side) % 6] for r in range(6) for side in (-1, 1))
    assert report["busiest_link_bytes"] == pytest.approx(5 * 2**20, abs=64)  # whole elements
    assert [(ring["length"], ring["closed"]) for ring in report["rings"]] == [(6, True)]
    assert report["predicted_seconds"] >= report["busiest_link_bytes"] / report["link_bytes_per_s"]


def test_a_torus_uses_six_links_and_beats_the_ring(plan):
    report = plan("tofu:2x2x2x2x3x2", "64MiB", "--algorithm", "torus", "--edges")

    assert (report["max_hops"], report["min_links_per_node"], len(report["edges"])) == (1, 6, 576)
    assert report["predicted_seconds"] < report["alternatives"]["ring"]


@pytest.mark.parametrize("topology", ["200x2", "5x3:mesh", UNIT])
def test_auto_is_never_worse_than_a_named_algorithm(plan, topology):
    report = plan(topology, "256MiB")
    assert report["predicted_seconds"] == min(report["alternatives"].values())


def test_long_hops_are_counted_on_every_link_that_they_cross(plan, tmp_path):
    job = tmp_path / "job.csv"
    job.write_text("rank,X,Y,Z,a,b,c\n0,23,0,0,0,0,0\n1,2,0,0,0,0,0\n")

    report = plan(str(job), "1MiB", "--algorithm", "ring")

    assert (report["max_hops"], report["busiest_link_bytes"]) == (3, 2**20)
    assert report["gap"]["hops"] == 3


def test_the_whole_of_fugaku_is_sampled_and_says_so(plan):
    report = plan("tofu:24x23x24x2x3x2", "1GiB", "--algorithm", "torus")

    assert sorted(ring["length"] for ring in report["rings"]) == [48, 48, 69]
    assert report["surveyed_ranks"] < report["ranks"] == 158_976
    assert (report["max_hops"], report["min_links_per_node"]) == (1, 6)


def test_nodes_with_many_ranks_are_sampled_sooner(plan):
    report = plan("16x16x16", "1MiB", "--ranks", str(48 * 4096), "--algorithm", "torus")
    assert report["surveyed_ranks"] <= 21_000
    assert report["max_hops"] == 1


def test_a_ring_on_a_switch_is_called_one(plan):
    report = plan("switch", "64MiB", "--ranks", "6", "--algorithm", "torus")
    assert report["method"] == "ring"
    assert "torus" not in report["alternatives"]


def test_threads_change_the_time_and_not_the_plan(plan):
    one, four, usual = (
        plan("4x4x4", "256MiB", *words) for words in (["--threads", "1"], ["--threads", "4"], [])
    )
    assert four == usual
    assert one["predicted_seconds"] > 1.05 * four["predicted_seconds"]
    times = dict.fromkeys(["predicted_seconds", "alternatives"])
    assert one | times == four | times


def test_an_aggregator_takes_every_workers_vector_on_its_link(plan):
    report = plan("switch", "1MiB", "--ranks", "4", "--aggregators", "1", "--edges")

    assert report["edges"] == [[r, 4] for r in range(4)] + [[4, r] for r in range(4)]
    assert report["busiest_link_bytes"] == 4 * 2**20


def test_spare_ranks_are_worth_it_once_their_links_carry_less_than_a_rings():
    planner = Planner(Placement("switch", 8), Profile(link_bytes_per_s=1e8).machine)
    call = Call(2**26)

    spare = build(planner, call, planner.select(call), edges=False)["spare_ranks"]

    assert spare["wide_links"]["aggregators"] == 1
    assert spare["plain_links"]["aggregators"] == 5  # 8/5 of the vector on a link, against 14/8


def test_one_aggregator_is_held_back_by_its_core_on_fast_links():
    machine = Profile(link_bytes_per_s=1e12, add_bytes_per_s=1e15, chunk_bytes=8192).machine
    planners = [Planner(Placement("switch", 32), machine, aggregators=count) for count in (1, 8)]

    one, eight = (planner.select(Call(2**26)).seconds for planner in planners)

    assert one > 32 * 2**28 / machine.eager_bytes_per_s
    assert one > 4 * eight


def test_a_long_list_of_other_plans_fits_100_columns(capsys, tmp_path):
    job = write_job(tmp_path / "job.csv", job_in_box((3, 2, 2), broken=3))
    assert main(["plan", "--topology", job, "--bytes", "64MiB"]) == 0

    _heading, *lines = capsys.readouterr().out.splitlines()

    assert max(map(len, lines)) <= 100
    for method in ("forest", "ring", "tree", "swing (bandwidth)", "swing (latency)"):
        assert method in "\n".join(lines)


def test_text_lists_each_ranks_peers(capsys):
    assert (
        main(["plan", "--topology", "3:mesh", "--bytes", "1MiB", "--algorithm", "ring", "--edges"])
        == 0
    )
    text = capsys.readouterr().out
    assert "1 line of 3 nodes" in text
    assert [line.split() for line in text.splitlines()[-3:]] == [
        ["0", "1"],
        ["1", "0", "2"],
        ["2", "1"],
    ]


@pytest.mark.parametrize(
    "words",
    [
        [UNIT, "1MiB", "--algorithm", "torus"],
        ["switch", "8", "--ranks", "5"],
        ["1", "4k", "--ranks", "3"],
        ["40x40", "8", "--collective", "reduce"],
    ],
    ids=" ".join,
)
def test_any_plan_can_be_drawn(plan, words, tmp_path):
    plan(*words, "--plot", str(tmp_path / "plan.png"))
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--topology", "switch"], "--ranks"),
        (["--topology", "4x4", "--ranks", "17"], "17"),
        (["--topology", "4xx4"], "4xx4"),
        (["--topology", "256x256x256"], "16,777,216 nodes"),
        (["--topology", "switch", "--ranks", "2000000"], "2,000,000 nodes"),
        (["--topology", "4", "--bytes", "0"], "at least one"),
        (["--topology", "4", "--profile", "missing.profile"], "missing.profile"),
        (["--topology", "4", "--aggregators", "1", "--algorithm", "ring"], "Drop --aggregators"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(words, message, capsys):
    assert main(["plan", "--bytes", "4k", *words]) == 1
    assert message in capsys.readouterr().err


def test_planning_does_not_start_mpi():
    script = (
        "import sys; from pycoll._tools.cli import main;"
        "sys.exit(main(['plan', '--topology=4', '--bytes=8']) or 'mpi4py.MPI' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60, capture_output=True)


def test_predictions_follow_the_profile_and_the_group():
    slow = Profile(link_bytes_per_s=1e8)
    whole = predict_seconds("4x4", 16, 2**28, profile=slow)
    row = predict_seconds("4x4", 16, 2**28, profile=slow, members=range(4))

    assert whole == pytest.approx(2**28 * 2 * 15 / 16 / 4 / 1e8, rel=0.2)
    assert row == pytest.approx(2**28 * 2 * 3 / 4 / 2 / 1e8, rel=0.2)
    assert predict_seconds("4x4", 16, 0) == 0
    with pytest.raises(ValueError, match="link_bytes_per_s is 0"):
        Profile(link_bytes_per_s=0)


def test_a_ring_on_a_switch_is_called_a_ring(plan):
    report = plan("switch", "1.6GiB", "--ranks", "8")

    assert report["method"] == "ring"
    assert "torus" not in report["alternatives"]
