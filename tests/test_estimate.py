"""Step times against cases that can be worked out by hand, and the command as a user runs it."""

import json
import math
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from estimate_samples import GPT2, LLAMA_7B, made_up_probe
from hypothesis import given
from hypothesis import strategies as st

from harness import require
from pycoll._tools.cli import main
from pycoll._tools.cost import Profile, predict_seconds
from pycoll._tools.estimate.config import from_fields
from pycoll._tools.estimate.layout import Layout
from pycoll._tools.estimate.machines import Machine
from pycoll._tools.estimate.network import allocate, find_groups
from pycoll._tools.estimate.ranking import Request, frontier, predict, rank

MODEL = from_fields(GPT2, None, "float32")
GRADIENT_BYTES = 4 * MODEL.parameters
FUGAKU_LLM = shlex.split(
    "--num-layers 40 --hidden-size 5184 --num-attention-heads 36 --seq-length 2048 "
    "--vocab-size 50000 --tokens 380B --global-batch-size 2016 --machines fugaku"
)


def cluster(link_bytes_per_s=1e18, ranks=1, **changes):
    profile = Profile(
        link_bytes_per_s=link_bytes_per_s,
        add_bytes_per_s=1e18,
        **dict.fromkeys(("latency_s", "message_s", "hop_s", "rendezvous_s"), 1e-12),
    )
    machine = Machine("a", made_up_probe(ranks), 64 << 30, ranks, max_nodes=8, profile=profile)
    return replace(machine, **changes)


def seconds(machine, collective, nbytes, ranks=2):
    return predict_seconds("switch", ranks, nbytes, collective=collective, profile=machine.profile)


@pytest.mark.parametrize(("pp", "micro_batches"), [(1, 3), (2, 1), (4, 8), (12, 5)])
def test_the_bubble_of_equal_stages_is_the_textbook_one(pp, micro_batches):
    step = predict(MODEL, cluster(), Layout("megatron", pp=pp, micro_batches=micro_batches)).step

    assert step.computation_s == pytest.approx(micro_batches * 12 / pp * 0.03)
    assert step.bubble_s == pytest.approx(step.computation_s * (pp - 1) / micro_batches)


def test_recomputing_repeats_the_forward_pass_and_saves_memory():
    plain, again = (predict(MODEL, cluster(), Layout("ddp", recompute=r)) for r in (False, True))

    assert (plain.step.total_s, again.step.total_s) == pytest.approx((0.36, 0.48))
    assert again.model_bytes < 0.6 * plain.model_bytes


@pytest.mark.parametrize(("strategy", "allreduces"), [("zero1", 1), ("zero2", 3)])
def test_zero_waits_for_the_cost_models_times(strategy, allreduces):
    machine = cluster(1e9)

    step = predict(MODEL, machine, Layout(strategy, dp=2, micro_batches=3)).step

    reduce_s, gather_s = (seconds(machine, c, GRADIENT_BYTES) for c in ("allreduce", "allgather"))
    assert step.communication_s == pytest.approx(allreduces * reduce_s + gather_s, rel=1e-3)


def test_ddp_hides_all_but_the_embedding_behind_a_long_backward_pass():
    machine = cluster(1e10)

    step = predict(MODEL, machine, Layout("ddp", dp=2)).step

    embedding_bytes = 4 * sum(MODEL.shape.tensors("embedding"))
    assert step.communication_s == pytest.approx(
        seconds(machine, "allreduce", embedding_bytes), rel=0.1
    )


def test_hidden_calls_still_take_their_share_of_the_core():
    free, dear = cluster(1e10), cluster(1e10)
    dear.profile.machine.background_share = 0.25

    before, after = (predict(MODEL, m, Layout("ddp", dp=2)).step.total_s for m in (free, dear))

    hidden_bytes = GRADIENT_BYTES - 4 * sum(MODEL.shape.tensors("embedding"))
    assert after - before == pytest.approx(seconds(free, "allreduce", hidden_bytes) / 4, rel=0.1)


@pytest.mark.parametrize("strategy", ["ddp", "megatron"])
def test_a_slow_link_hides_at_most_one_backward_pass(strategy):
    machine = cluster(1e8)

    step = predict(MODEL, machine, Layout(strategy, dp=2, micro_batches=4)).step

    hidden_s = seconds(machine, "allreduce", GRADIENT_BYTES) - step.communication_s
    assert 0.1 < hidden_s <= 0.24


def test_tensor_parallelism_makes_four_allreduces_a_layer():
    machine = cluster(1e6)  # so slow that what overlaps does not show

    step = predict(MODEL, machine, Layout("megatron", tp=2)).step

    call_s = seconds(machine, "allreduce", 1024 * 768 * 4)
    assert step.communication_s == pytest.approx((4 * 12 + 2) * call_s, rel=2e-3)


def test_groups_on_one_node_share_its_link():
    machine = cluster(1e8, ranks=2)

    groups = find_groups(machine, allocate("switch", 4), Layout("megatron", tp=2, dp=4))

    assert not groups.tensor.crosses_nodes
    assert groups.data.seconds("allreduce", 1 << 20, "float32") == pytest.approx(
        seconds(machine, "allreduce", 2 << 20, ranks=4)
    )


@given(*[st.integers(1, 24)] * 3, st.sampled_from(["torus", "mesh", "tofu"]))
def test_each_group_gets_a_box_of_its_size(tp, pp, dp, network):
    layout = Layout("megatron", tp, pp, dp)
    allocation = allocate(network, layout.ranks)

    groups = find_groups(cluster(network=network), allocation, layout)

    assert math.prod(allocation.sides) == layout.ranks <= allocation.charged_nodes
    assert [math.prod(s for s, _ in links.box) for links in (groups.tensor, groups.data)] == [
        tp,
        dp,
    ]


def test_tofu_charges_whole_units_and_has_no_long_axis():
    assert [allocate("tofu", n).charged_nodes for n in (1, 12, 384, 512)] == [12, 12, 384, 528]
    assert allocate("tofu", 71) is None


def test_each_zero_stage_needs_less_memory():
    model = from_fields(LLAMA_7B, 512, "float32")
    strategies = ("ddp", "zero1", "zero2", "zero3")

    rows = [predict(model, cluster(), Layout(s, dp=64, recompute=True)) for s in strategies]

    per_parameter = [row.model_bytes / model.parameters for row in rows]
    assert per_parameter[:3] == pytest.approx([16, 8.2, 4.3], abs=0.8)
    assert per_parameter[3] < 2


def test_a_shape_that_was_not_probed_is_scaled_and_less_certain():
    probed, scaled = (predict(MODEL, cluster(), Layout("ddp", micro_batch=n)) for n in (1, 4))

    assert (probed.basis, scaled.basis) == ("probed", "scaled")
    assert scaled.step.total_s == pytest.approx(4 * probed.step.total_s)
    assert scaled.step_range_s[1] > 4.5 * probed.step_range_s[1]


def test_memory_deadline_and_budget_each_set_layouts_aside():
    machine = cluster(1e9, price_per_hour=2.0, currency="EUR")
    request = Request(MODEL, tokens=1e9, global_batch=8)
    rows = rank(request, [machine]).rows
    middle = rows[len(rows) // 2]
    assert middle.cost == pytest.approx(
        math.ceil(1e9 / 8192) * middle.step.total_s / 3600 * middle.allocation.nodes * 2
    )

    late = rank(replace(request, deadline_s=middle.total_s, rank_by="cost"), [machine])
    dear = rank(replace(request, budget=middle.cost), [machine])
    small = rank(request, [replace(machine, memory_bytes=2 << 30)])

    assert late.rows == sorted(
        (row for row in rows if row.total_s <= middle.total_s), key=lambda row: row.cost
    )
    assert dear.rows == [row for row in rows if row.cost <= middle.cost]
    assert max(row.node_bytes for row in small.rows) <= 2 << 30
    assert any(row.layout.recompute for row in small.rows)
    reasons = ("past the deadline", "over the budget", "out of memory")
    for ranking, reason in zip((late, dear, small), reasons):
        assert {entry.reason for entry in ranking.set_aside} == {reason}
        assert len(ranking.rows) + len(ranking.set_aside) == len(rows)


def test_the_frontier_holds_exactly_the_rows_that_nothing_beats():
    rows = rank(Request(MODEL, tokens=1e9, global_batch=8), [cluster(1e9)]).rows
    points = {(row.total_s, row.cost) for row in rows}

    unbeaten = {
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    }

    assert [(row.total_s, row.cost) for row in frontier(rows)] == sorted(unbeaten)


def test_fugaku_llm_fits_fugaku(capsys):
    assert main(["estimate", *FUGAKU_LLM, "--nodes", "48,13824", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    rows = {row["layout"]: row for row in result["rows"]}

    assert result["parameters"] == pytest.approx(13e9, rel=0.02)
    assert "MODELLED" in result["machines"]["fugaku"]
    assert rows["TP6 PP8 DP288"]["nodes"] == 13824
    assert {"layout": "DDP DP48", "reason": "out of memory"}.items() <= next(
        entry for entry in result["set_aside"] if entry["layout"] == "DDP DP48"
    ).items()
    for row in rows.values():
        assert row["step_s"] == pytest.approx(
            row["computation_s"] + row["communication_s"] + row["bubble_s"]
        )
        assert row["step_range_s"][0] <= row["step_s"] < row["step_range_s"][1]
        assert row["cost"] * 3600 * 6.144e12 > 6 * 13e9 * 380e9  # nothing beats the peak


def test_the_table_and_the_plot(capsys, tmp_path):
    require(module="matplotlib")
    picture = tmp_path / "frontier.svg"
    options = ["--nodes", "96,384", "--efficiency", "25%", "--top", "2", "--row", "4"]

    assert main(["estimate", *FUGAKU_LLM, *options, "--plot", str(picture)]) == 0

    text = capsys.readouterr().out
    assert [line[0] for line in text.splitlines() if "node-hours" in line] == ["1", "2", "4"]
    for expected in ("assumed 25%", "out of memory", "To run row 4", "pycoll job --scheduler"):
        assert expected in text
    assert max(map(len, text.splitlines())) <= 100
    drawn = picture.read_text()
    assert "fugaku (modelled)" in drawn
    assert drawn.index("PolyCollection") < drawn.index("PathCollection")  # the range lies behind


def test_a_node_count_with_no_layout_gets_the_reason_and_a_batch_that_fits(capsys):
    def estimate(batch):
        options = ["--nodes=384", "--tp=1,2,4", f"--global-batch-size={batch}"]
        return main(["estimate", *FUGAKU_LLM, *options]), " ".join(capsys.readouterr().out.split())

    status, text = estimate(1024)

    assert status == 1
    assert "none that is possible divides the batch of 1,024" in text
    offered = re.findall(r"\d[\d,]*\d", re.search(r"A batch of (.*) would do", text)[1])
    assert "1,536" in offered
    assert estimate(offered[0].replace(",", ""))[0] == 0


def test_a_profile_from_one_node_is_not_passed_off_as_the_network(capsys, tmp_path):
    (tmp_path / "a.json").write_text(made_up_probe().to_json())
    (tmp_path / "config.json").write_text(json.dumps(GPT2))

    def estimate(figure):
        (tmp_path / "profile").write_text(f"version = 1\n{figure} = 1e9\n")
        files = [
            f"--model={tmp_path}",
            f"--probe={tmp_path}/a.json",
            f"--profile={tmp_path}/profile",
        ]
        run = ["--tokens=1B", "--global-batch-size=2", "--nodes=2", "--json"]
        assert main(["estimate", *files, *run]) == 0
        return json.loads(capsys.readouterr().out)["machines"]["a"]

    assert "network: NOT MEASURED" in estimate("node_bytes_per_s")
    assert "network: from its profile" in estimate("link_bytes_per_s")


def test_an_unsteady_machine_widens_the_range():
    def slowest_s(*yardstick_s):
        machine = cluster(speed=replace(made_up_probe(), yardstick_s=list(yardstick_s)))
        return predict(MODEL, machine, Layout("ddp")).step_range_s[1]

    assert slowest_s(1.0, 1.0) < 1.2 * 0.36 < 1.61 * 0.36 < slowest_s(1.0, 1.6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--deadline", "1h"], "past the deadline; the nearest"),
        (["--tp", "5"], "no layout of 1 rank(s) a node meets the choices"),
        (["--row", "9999"], "--row 9999: there are only"),
        (["--model", "config.json"], "--model and --num-layers both describe the model"),
        (["--machines", "priced.csv", "--rank-by", "cost"], "EUR and node-hours cannot be"),
        (["--probe", "a.json"], "more than one node needs --profile"),
    ],
)
def test_a_request_with_no_answer_says_why(capsys, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.json").write_text(made_up_probe().to_json())
    (tmp_path / "priced.csv").write_text("name,probe,max_nodes,price_per_hour\na,a.json,1,2 EUR\n")

    assert main(["estimate", *FUGAKU_LLM, "--nodes", "48", *options]) == 1

    assert message in "".join(capsys.readouterr())


def test_estimating_loads_neither_torch_nor_mpi():
    code = (
        "import sys; from pycoll._tools.cli import main; main(sys.argv[1:]); "
        "sys.exit(bool({'torch', 'mpi4py.MPI'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", code, "estimate", *FUGAKU_LLM, "--nodes", "48"]

    assert b"To run row 1" in subprocess.check_output(command, timeout=120)
