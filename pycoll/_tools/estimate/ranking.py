"""Try every layout on every machine, and rank those that fit."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pycoll._tools.estimate import memory
from pycoll._tools.estimate.layout import STRATEGIES, Layout
from pycoll._tools.estimate.machines import Machine
from pycoll._tools.estimate.model import OwnModel, Transformer
from pycoll._tools.estimate.network import Allocation, allocate, divisors, find_groups
from pycoll._tools.estimate.step import StepTime, predict_step
from pycoll._tools.estimate.work import NotProbed, Work, find_work
from pycoll._tools.progress import with_progress

MICRO_BATCHES = (1, 2, 4, 8)
USABLE_MEMORY = 0.9  # the rest is for the system, the data loader and the estimate's own error
# Factors on communication time, for the uncertainty range.
_MEASURED_NETWORK_RANGE = (0.8, 1.25)
_MODELLED_NETWORK_RANGE = (0.9, 2.0)


@dataclass(frozen=True)
class Request:
    """A training run, and the choices that are open. An empty sequence leaves all open."""

    model: Transformer | OwnModel
    tokens: float
    global_batch: int  # sequences in a step
    strategies: Sequence[str] = STRATEGIES
    tp: Sequence[int] = ()
    pp: Sequence[int] = ()
    nodes: Sequence[int] = ()
    micro_batches: Sequence[int] = MICRO_BATCHES
    rank_by: str = "time"
    deadline_s: float = math.inf
    budget: float = math.inf
    sums: str = "accurate"

    @property
    def steps(self) -> int:
        return math.ceil(self.tokens / (self.global_batch * self.model.sequence))


@dataclass(frozen=True)
class Row:
    machine: Machine
    allocation: Allocation
    layout: Layout
    step: StepTime
    step_range_s: tuple[float, float]
    model_bytes: float  # on each rank
    node_bytes: float  # all of a node's ranks, with their libraries
    basis: str
    steps: int

    @property
    def total_s(self) -> float:
        return self.steps * self.step.total_s

    @property
    def cost(self) -> float:
        return self.cost_of(self.total_s)

    @property
    def total_range_s(self) -> tuple[float, float]:
        return self.steps * self.step_range_s[0], self.steps * self.step_range_s[1]

    def cost_of(self, seconds: float) -> float:
        return seconds / 3600 * self.allocation.charged_nodes * self.machine.price_per_hour


@dataclass(frozen=True)
class SetAside:
    """`needs` is what the layout would take: bytes of a node, seconds or cost, by `reason`."""

    machine: Machine
    layout: Layout | None
    reason: str
    needs: float = 0.0
    not_probed: bool = False


@dataclass
class Ranking:
    rows: list[Row] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)


OUT_OF_MEMORY, LATE, DEAR = "out of memory", "past the deadline", "over the budget"


def rank(request: Request, machines: Sequence[Machine]) -> Ranking:
    currencies = sorted({machine.currency for machine in machines})
    if len(currencies) > 1 and (request.rank_by == "cost" or request.budget < math.inf):
        raise ValueError(
            f"costs in {' and '.join(currencies)} cannot be compared. Price every machine in one "
            "unit, or rank by time with no budget."
        )
    ranking = Ranking()
    for machine in machines:
        try:
            outcomes = list(_outcomes(request, machine, f"Trying layouts on {machine.name}"))
        except NotProbed as error:
            outcomes = [SetAside(machine, None, str(error), not_probed=True)]
        if not outcomes:
            reason = (
                f"no layout of {machine.ranks_per_node} rank(s) a node meets the choices given "
                "and divides the heads, the layers and the batch"
            )
            outcomes = [SetAside(machine, None, reason)]
        for outcome in outcomes:
            if isinstance(outcome, SetAside):
                ranking.set_aside.append(outcome)
            elif outcome.total_s > request.deadline_s:
                ranking.set_aside.append(SetAside(machine, outcome.layout, LATE, outcome.total_s))
            elif outcome.cost > request.budget:
                ranking.set_aside.append(SetAside(machine, outcome.layout, DEAR, outcome.cost))
            else:
                ranking.rows.append(outcome)
    by_cost = request.rank_by == "cost"
    ranking.rows.sort(key=lambda r: (r.cost, r.total_s) if by_cost else (r.total_s, r.cost))
    return ranking


def fits(request: Request, machine: Machine) -> bool:
    """Whether any layout can run at all, however late or dear."""
    try:
        return any(isinstance(outcome, Row) for outcome in _outcomes(request, machine, "Checking"))
    except NotProbed:
        return False


def frontier(rows: Sequence[Row]) -> list[Row]:
    """The rows that no other beats in both time and cost, fastest first."""
    best: list[Row] = []
    for row in sorted(rows, key=lambda row: (row.total_s, row.cost)):
        if not best or row.cost < best[-1].cost:
            best.append(row)
    return best


def layouts(request: Request, machine: Machine) -> Iterator[Layout]:
    """Each split of whole nodes that divides the heads, the layers and the batch."""
    model = request.model
    splits = [(1, 1)]
    if isinstance(model, Transformer):
        degrees = filter(model.shape.splits, divisors(model.shape.kv_heads))
        splits = [(tp, pp) for tp in degrees for pp in divisors(model.layers)]
    copies = divisors(request.global_batch)
    for strategy in dict.fromkeys(request.strategies):
        if strategy == "megatron" and isinstance(model, OwnModel):
            continue
        for tp, pp in splits if strategy == "megatron" else [(1, 1)]:
            if tp not in (request.tp or [tp]) or pp not in (request.pp or [pp]):
                continue
            for dp in copies:
                nodes, left_over = divmod(tp * pp * dp, machine.ranks_per_node)
                if (
                    left_over
                    or nodes > machine.max_nodes
                    or nodes not in (request.nodes or [nodes])
                ):
                    continue
                if dp > 1 or not strategy.startswith("zero"):
                    yield Layout(strategy, tp, pp, dp)


def _outcomes(request: Request, machine: Machine, label: str) -> Iterator[Row | SetAside]:
    work_of = functools.cache(functools.partial(find_work, request.model, machine))
    for layout in with_progress(list(layouts(request, machine)), label):
        allocation = allocate(machine.network, layout.ranks // machine.ranks_per_node)
        if allocation is None:
            yield SetAside(machine, layout, "no shape of that many nodes fits the machine")
        else:
            yield _best_variant(request, machine, allocation, layout, work_of)


def _best_variant(
    request: Request,
    machine: Machine,
    allocation: Allocation,
    split: Layout,
    work_of: Callable[[str, int, int], Work],
) -> Row | SetAside:
    """Choose the micro-batch, recomputation and distributed optimizer that are fastest and fit."""
    sequences = request.global_batch // split.dp
    sizes = [size for size in request.micro_batches if sequences % size == 0]
    if not sizes:
        return SetAside(machine, split, "no micro-batch size divides its share of the batch")
    groups = find_groups(machine, allocation, split, request.sums)
    best: tuple[StepTime, Layout, Work] | None = None
    least_bytes = math.inf
    for size in sizes:
        work = work_of(split.style, split.tp, size)
        for sharded in (False, True) if split.strategy == "megatron" and split.dp > 1 else (False,):
            for recompute in (False, True) if work.shape else (False,):
                layout = replace(
                    split,
                    micro_batch=size,
                    micro_batches=sequences // size,
                    recompute=recompute,
                    distributed_optimizer=sharded,
                )
                needed = _node_bytes(machine, work, layout)
                least_bytes = min(least_bytes, needed)
                if needed <= USABLE_MEMORY * machine.memory_bytes:
                    step = predict_step(work, layout, groups)
                    if best is None or step.total_s < best[0].total_s:
                        best = step, layout, work
                    break  # recomputing saves only memory
    if best is None:
        return SetAside(machine, split, OUT_OF_MEMORY, least_bytes)
    return _row(machine, allocation, *best, request.steps)


def predict(model: Transformer | OwnModel, machine: Machine, layout: Layout) -> Row:
    """One step of exactly this layout, whether or not it fits."""
    allocation = allocate(machine.network, math.ceil(layout.ranks / machine.ranks_per_node))
    if allocation is None:
        raise ValueError(f"no shape for {layout} fits {machine.name}")
    work = find_work(model, machine, layout.style, layout.tp, layout.micro_batch)
    step = predict_step(work, layout, find_groups(machine, allocation, layout))
    return _row(machine, allocation, step, layout, work, steps=1)


def _node_bytes(machine: Machine, work: Work, layout: Layout) -> float:
    libraries = work.runtime_bytes + memory.FRAMEWORK_BYTES
    return machine.ranks_per_node * (memory.peak_bytes(work, layout) + libraries)


def _row(
    machine: Machine, allocation: Allocation, step: StepTime, layout: Layout, work: Work, steps: int
) -> Row:
    measured = machine.network_measured or (allocation.nodes == 1 and machine.profile_path)
    network = _MEASURED_NETWORK_RANGE if measured else _MODELLED_NETWORK_RANGE
    low_s, high_s = (
        (step.computation_s + step.bubble_s) * compute + step.communication_s * links
        for compute, links in zip(work.range, network)
    )
    return Row(
        machine=machine,
        allocation=allocation,
        layout=layout,
        step=step,
        step_range_s=(low_s, high_s),
        model_bytes=memory.peak_bytes(work, layout),
        node_bytes=_node_bytes(machine, work, layout),
        basis=work.basis,
        steps=steps,
    )
