"""The bucket planner against exhaustive search and cases worked by hand."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pycoll.integrations._buckets import Gradient, plan_buckets, schedule
from pycoll.integrations._buckets.plan_file import dump_plan, parse_plan
from pycoll.integrations._buckets.report import Step
from pycoll.integrations._buckets.search import split
from pycoll.integrations._buckets.suggest import suggest_settings

MIB = 1 << 20


def linear(latency_s, bytes_per_s):
    return lambda nbytes, dtype: latency_s + nbytes / bytes_per_s


def exhaustive_end_s(pieces, cost):
    """Try every way to cut `pieces`, with timing rules written apart from the planner's."""
    best = math.inf
    for cuts in itertools.product([False, True], repeat=len(pieces) - 1):
        clock, held = 0.0, []
        for piece, cut in zip(pieces, [*cuts, True]):
            held.append(piece)
            if cut:
                clock = max(clock, *(p.ready_s for p in held))
                for dtype in {p.dtype for p in held}:
                    clock += cost(sum(p.nbytes for p in held if p.dtype == dtype), dtype)
                held = []
        best = min(best, clock)
    return best


gradients = st.builds(
    Gradient,
    name=st.just("g"),
    nbytes=st.integers(1, 2048),
    ready_s=st.floats(1, 9),
    dtype=st.sampled_from(["float32", "bfloat16"]),
    copy_s=st.floats(0, 1),
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(gradients, min_size=1, max_size=6),
    st.floats(0, 2),
    st.floats(200, 5000),
    st.floats(0.5, 1.5),
    st.integers(1, 4000),
)
def test_planner_equals_exhaustive_search(gradients, latency_s, rate, power, switch_bytes):
    def cost(nbytes, dtype):  # neither linear nor monotonic, as when the algorithm changes
        seconds = latency_s + (nbytes / rate) ** power * (2 if dtype == "bfloat16" else 1)
        return seconds / 2 if nbytes > switch_bytes else seconds

    plan = plan_buckets(gradients, cost, piece_bytes=1500)

    assert plan.end_s == pytest.approx(exhaustive_end_s(split(plan.gradients, 1500), cost))
    assert plan.boundaries[-1] == sum(gradient.nbytes for gradient in gradients)


def test_hidden_and_exposed_time_of_a_case_worked_by_hand():
    ready = [Gradient("a", 400, 1.0), Gradient("b", 100, 9.5), Gradient("c", 100, 10.0)]

    plan = plan_buckets(reversed(ready), linear(1.0, 100))

    assert plan.boundaries == [400, 600]
    assert (plan.end_s, plan.hidden_s, plan.exposed_s) == (13.0, 5.0, 3.0)


def test_a_large_tensor_is_split_so_that_its_copy_overlaps_its_reduction():
    embedding = [Gradient("embedding", 64 * MIB, 1.0, copy_s=0.064)]
    cost = linear(1e-5, 1000 * MIB)

    plan = plan_buckets(embedding, cost)

    assert len(plan.buckets) == 8
    assert plan.exposed_s < schedule(embedding, [64 * MIB], cost).exposed_s / 7


def test_a_large_tensor_stays_whole_where_splitting_gains_nothing():
    assert len(plan_buckets([Gradient("w", 64 * MIB, 1.0)], linear(0, 1e9)).buckets) == 1


def test_slack_merges_small_gradients_but_makes_no_large_bucket():
    model = [Gradient(str(i), MIB, float(i)) for i in range(17)]
    plan = plan_buckets(model, linear(1e-3, 1e9))
    assert [bucket.nbytes // MIB for bucket in plan.buckets] == [8, 8, 1]


def test_a_large_model_beats_every_fixed_size_with_few_calls_of_the_cost_model():
    model = [Gradient(str(i), 4096 if i % 2 else 3 * MIB, i * 1e-3) for i in range(1000)]
    model_cost, asked = linear(4e-3, 3e9), set()

    def cost(nbytes, dtype):
        asked.add(nbytes)
        return model_cost(nbytes, dtype)

    plan = plan_buckets(model, cost)

    assert len(asked) < 200
    for suggestion in suggest_settings(model, model_cost, {"float32": 4}):
        assert plan.exposed_s < suggestion.exposed_s


def test_suggestions_follow_each_framework_s_rules():
    model = [Gradient(str(i), 400, float(i + 1)) for i in range(4)]

    deepspeed, megatron = suggest_settings(model, linear(1.5, 4000), {"float32": 4})

    # With overlap, pairs are best: a call takes longer than one gradient, and less than two.
    assert 100 < megatron.elements <= 200
    assert megatron.exposed_s == pytest.approx(1.7)
    assert (deepspeed.elements, deepspeed.exposed_s) == (400, pytest.approx(1.9))
    assert suggest_settings(model, linear(1e-6, 4000), {"float32": 4})[0].elements <= 100


def test_a_plan_survives_its_file():
    plan = plan_buckets([Gradient("重み", 64 * MIB, 1 / 3, "bfloat16", 0.1)], linear(1e-5, 1e9))
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert parse_plan(dump_plan(plan).encode(encoding), "plan.json") == plan


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ("pycoll bucket plan", "other", '"format"'),
        ('"buckets"', '"bucket"', "no 'buckets'"),
        ('"stop": 8', '"stop": 4', "total of 8 bytes"),
        ('"stop": 8', '"stop": 8.0', "whole numbers"),
        ('"start": 0', '"start": 4', "must start"),
        ('"nbytes"', '"bytes"', "bytes"),
        ('"ready_s": 1.0', '"ready_s": null', "ready_s is None"),
        ("]", "", "line .* is not JSON"),
    ],
)
def test_a_damaged_plan_file_is_refused(old, new, complaint):
    text = dump_plan(plan_buckets([Gradient("w", 8, 1.0)], linear(1, 1)))
    with pytest.raises(ValueError, match=f"plan.json is not a usable bucket plan: .*{complaint}"):
        parse_plan(text.replace(old, new), "plan.json")


def test_time_in_the_hooks_counts_as_exposed():
    spans = [(1.0, 4.0), (3.0, 5.0), (8.0, 12.0)]
    step = Step(spans, pauses=[(1.0, 1.5), (8.0, 8.25)], backward_s=10.0, end_s=12.0)
    assert (step.hidden_s, step.exposed_s) == (5.25, 2.75)


def test_no_bytes_need_no_buckets():
    plan = plan_buckets([Gradient("empty", 0, 2.0)], linear(1, 1))
    assert (plan.buckets, plan.end_s, plan.exposed_s) == ((), 2.0, 0.0)


@pytest.mark.parametrize("ready_s", [-1.0, math.nan, math.inf])
def test_impossible_times_are_refused(ready_s):
    with pytest.raises(ValueError, match="ready_s"):
        Gradient("w", 4, ready_s)


@pytest.mark.parametrize("boundaries", [[], [4], [8, 4, 8], [12]])
def test_boundaries_must_cover_the_gradients(boundaries):
    with pytest.raises(ValueError, match="total of 8 bytes"):
        schedule([Gradient("w", 8, 0.0)], boundaries, linear(1, 1))
