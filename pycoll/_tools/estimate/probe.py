"""Time a few layers on this machine, until the timings are steady.

Under mpiexec every rank runs the same work at the same time, so they compete for memory and
caches as they will in training, and each repeat counts its slowest rank.
"""

from __future__ import annotations

import importlib
import mmap
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from pycoll import _mpi
from pycoll._tools.estimate import reference
from pycoll._tools.estimate.model import OwnModel
from pycoll._tools.estimate.probe_file import Node, OwnTiming, Probe, Rates, Timing
from pycoll._tools.estimate.shapes import ITEM_BYTES, PARTS, Shape

MIN_REPEATS = 3
# A shared machine has slow spells of many seconds, in which the repeats agree with each other and
# are all wrong. So those that are `ALIKE` must last for `STEADY_S`, which no shorter spell can do.
STEADY_S = 15.0
ALIKE = 0.05  # how far from the median, as a share of it
PATIENCE = 3  # after this many times STEADY_S, the median will do
_RATES_SHARE = 1 / 3  # of STEADY_S, for the rates, which decide little of a step
_CHECKS = 15  # in STEADY_S. Each goes through all repeats, which may be thousands.
# One small layer would stay in the cache, which no layer of a deep model does.
TWO_LAYERS_BELOW_PARAMETERS = 20_000_000
_SWEEP_BYTES = 32 << 20
_YARDSTICK_REPEATS = 21
_TOY = Shape(hidden=8, heads=2, kv_heads=2, head_size=4, ffn=8, vocabulary=8, sequence=4)
_LAUNCHER_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_RANK", "PMIX_RANK")


class Ranks:
    """The ranks that probe together. A lone process needs no MPI."""

    def __init__(self) -> None:
        self._world: Any = None
        self.rank, self.size, self.per_node = 0, 1, 1
        tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
        if tasks != "1" or any(name in os.environ for name in _LAUNCHER_VARIABLES):
            _mpi.start()
            from mpi4py import MPI

            self._world = MPI.COMM_WORLD
            node = self._world.Split_type(MPI.COMM_TYPE_SHARED)
            self.rank, self.size = self._world.rank, self._world.size
            self.per_node = max(self.gather(node.size))
            node.Free()

    def gather(self, value: Any) -> list[Any]:
        return [value] if self._world is None else list(self._world.allgather(value))

    def abort(self) -> None:
        sys.stderr.flush()
        self._world.Abort(1)


Run = Callable[[], list[float]]  # does the work once, and returns the seconds of its phases
Round = list[list[float]]  # those seconds, for one turn of each run


def until_steady(
    runs: Sequence[Run], ranks: Ranks, share: float = 1.0
) -> list[tuple[list[float], float]]:
    """Return the median phases and the spread of each run, after `share` of the usual time.

    The runs take turns, so that a passing slowdown cannot favour one of them. All ranks see the
    same timings, and so stop together.
    """
    for run in runs:
        run()  # allocates the optimizer's state, and lets the libraries choose their kernels
    ranks.gather(None)
    steady_s = share * STEADY_S
    rounds: list[Round] = []
    spent_s, check_at_s = 0.0, steady_s
    while True:
        rounds.append([max(ranks.gather(run()), key=sum) for run in runs])
        spent_s += sum(map(sum, rounds[-1]))
        if len(rounds) < MIN_REPEATS or spent_s < check_at_s:
            continue
        check_at_s = spent_s + steady_s / _CHECKS
        usual = _steady_rounds(rounds, steady_s)
        if usual or spent_s >= PATIENCE * steady_s:
            # The spread counts the slow spells too, since training will meet them.
            return list(zip(map(_medians, zip(*(usual or rounds))), map(_spread, zip(*rounds))))


def _steady_rounds(rounds: Sequence[Round], steady_s: float) -> list[Round]:
    """Those at the machine's usual speed, or none if it is too early to say what that is."""
    totals = [sum(map(sum, turns)) for turns in rounds]
    median_s = statistics.median(totals)
    usual = [turns for turns, s in zip(rounds, totals) if abs(s - median_s) <= ALIKE * median_s]
    lasted_s = sum(sum(map(sum, turns)) for turns in usual)
    return usual if len(usual) >= MIN_REPEATS and lasted_s >= steady_s else []


def _medians(repeats: Sequence[list[float]]) -> list[float]:
    medians = [statistics.median(phase) for phase in zip(*repeats)]
    # Each phase's median misses the hiccups that every whole step has somewhere.
    scale = statistics.median(map(sum, repeats)) / sum(medians)
    return [s * scale for s in medians]


def _spread(repeats: Sequence[list[float]]) -> float:
    totals = [sum(phases) for phases in repeats]
    return float(statistics.stdev(totals) / statistics.median(totals))


class _Laps(list[float]):
    """Seconds between one call and the next."""

    def __init__(self) -> None:
        self._last = time.perf_counter()

    def __call__(self, *_: object) -> None:
        now = time.perf_counter()
        self.append(now - self._last)
        self._last = now


def describe_node(ranks: Ranks) -> Node:
    cpu = _proc_field("/proc/cpuinfo", "model name") or _proc_field("/proc/cpuinfo", "CPU part")
    node = Node(
        processor=f"{platform.machine()} {cpu or platform.processor()}".strip(),
        ranks=ranks.per_node,
        threads=torch.get_num_threads(),
        torch=str(torch.__version__),
    )
    first: Node = ranks.gather(node)[0]
    return first


def finish_loading() -> None:
    """torch imports much of itself at an optimizer's first step."""
    _optimizer_step([torch.zeros(1, requires_grad=True)])()


def new_probe(ranks: Ranks) -> Probe:
    toy = reference.Layer(_TOY)
    x = torch.ones(1, _TOY.sequence, _TOY.hidden, requires_grad=True)
    toy(x).sum().backward()
    resident = _proc_field("/proc/self/status", "VmRSS") or "0"
    source, target = torch.ones(_SWEEP_BYTES // 4), torch.ones(_SWEEP_BYTES // 4)

    def run() -> list[float]:
        laps = _Laps()
        target.add_(source)
        laps()
        with mmap.mmap(-1, _SWEEP_BYTES, mmap.MAP_PRIVATE) as fresh:
            torch.frombuffer(fresh, dtype=torch.float32).copy_(source)
        laps()
        for _ in range(2):  # the first turn only refills the caches
            for _ in range(10):
                toy(x).sum().backward()
            laps()
        return laps

    (sweep_s, fresh_s, _, toys_s), _ = until_steady([run], ranks, _RATES_SHARE)[0]
    return Probe(
        node=describe_node(ranks),
        rates=Rates(sweep_s / _SWEEP_BYTES, max(0, fresh_s - sweep_s) / _SWEEP_BYTES, toys_s / 10),
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        runtime_bytes=int(resident.split()[0]) * 1024,
    )


def yardstick_s(ranks: Ranks) -> float:
    """Time a fixed mix of arithmetic and memory traffic.

    Repeats within a second or two may agree on a machine whose speed changes by half from one
    minute to the next, as a virtual machine's does when its neighbours get busy.
    """
    matrix = torch.ones(384, 384)
    source, target = torch.ones(_SWEEP_BYTES // 4), torch.ones(_SWEEP_BYTES // 4)
    repeats = []
    for _ in range(_YARDSTICK_REPEATS):
        laps = _Laps()
        for _ in range(4):
            torch.mm(matrix, matrix)
        target.add_(source)
        laps()
        repeats.append(max(ranks.gather(laps[0])))
    return float(statistics.median(repeats))


def _layers_to_time(shape: Shape) -> int:
    return 2 if sum(shape.tensors("layer")) < TWO_LAYERS_BELOW_PARAMETERS else 1


def bytes_to_time(shape: Shape) -> int:
    """The memory that timing it takes on each rank."""
    parts = ["embedding", *["layer"] * _layers_to_time(shape), "head"]
    tensors = [elements for part in parts for elements in shape.tensors(part)]
    state = (4 * sum(tensors) + 2 * max(tensors)) * ITEM_BYTES[shape.dtype]
    return state + sum(map(shape.saved_bytes, parts)) + max(map(shape.scratch_bytes, parts))


def time_shapes(shapes: Sequence[Shape], ranks: Ranks) -> list[Timing]:
    results = until_steady([_training_step(shape) for shape in shapes], ranks)
    timings = []
    for shape, (seconds, spread) in zip(shapes, results):
        counts = (1, _layers_to_time(shape), 1)
        parameters = sum(n * sum(shape.tensors(part)) for part, n in zip(PARTS, counts))
        timing = Timing(
            shape=shape,
            forward_s={part: s / n for part, s, n in zip(PARTS, seconds[:3], counts)},
            backward_s={part: s / n for part, s, n in zip(PARTS, seconds[5:2:-1], counts)},
            optimizer_s_per_parameter=seconds[6] / parameters,
            spread=spread,
        )
        timings.append(timing)
    return timings


def _training_step(shape: Shape) -> Run:
    """Train a model of one or two layers, and note when each part starts and ends."""
    count = _layers_to_time(shape)
    embedding = reference.Embedding(shape)
    layers = torch.nn.Sequential(*(reference.Layer(shape) for _ in range(count)))
    head = reference.Head(shape, embedding)
    model = torch.nn.ModuleList([embedding, layers, head]).to(getattr(torch, shape.dtype))
    optimize = _optimizer_step(list(model.parameters()))
    tokens = torch.randint(shape.vocabulary, (shape.micro_batch, shape.sequence))

    def run() -> list[float]:
        laps = _Laps()
        x = tokens
        for part in (embedding, layers):
            x = part(x)
            x.register_hook(laps)
            laps()
        loss = head(x)
        laps()
        loss.backward()
        laps()
        optimize()
        laps()
        return laps

    return run


def time_own_model(own: OwnModel, micro_batch: int, ranks: Ranks) -> OwnTiming:
    model, loss_of = _build(own.function, micro_batch)
    trained = [p for p in model.parameters() if p.requires_grad]
    if not trained:
        raise ValueError(f"{own.function} returned a model with no parameter to train")
    if (found := str(max(trained, key=torch.numel).dtype)) != f"torch.{own.dtype}":
        raise ValueError(f"{own.function} returned a {found} model, but --dtype is {own.dtype}")
    optimize = _optimizer_step(trained)
    ready_at: dict[int, float] = {}
    for index, parameter in enumerate(trained):
        parameter.register_hook(lambda _, i=index: ready_at.update({i: time.perf_counter()}))
    saved = saved_sizes(model, loss_of)
    ready_shares: dict[int, float] = {}

    def run() -> list[float]:
        laps = _Laps()
        loss = loss_of(model)
        laps()
        started = time.perf_counter()
        loss.backward()
        laps()
        optimize()
        laps()
        ready_shares.update({i: min(1, (at - started) / laps[1]) for i, at in ready_at.items()})
        return laps

    (forward_s, backward_s, optimizer_s), spread = until_steady([run], ranks)[0]
    order = sorted(range(len(trained)), key=lambda index: ready_shares.get(index, 1))
    frozen = [*(p for p in model.parameters() if not p.requires_grad), *model.buffers()]
    return OwnTiming(
        function=own.function,
        micro_batch=micro_batch,
        dtype=own.dtype,
        forward_s=forward_s,
        backward_s=backward_s,
        optimizer_s_per_parameter=optimizer_s / sum(p.numel() for p in trained),
        spread=spread,
        tensors=[trained[index].numel() for index in order],
        ready_s=[ready_shares.get(index, 1) * backward_s for index in order],
        frozen_bytes=sum(t.numel() * t.element_size() for t in frozen),
        saved_bytes=sum(saved),
        largest_saved_bytes=max(saved, default=0),
    )


def _build(name: str, micro_batch: int) -> tuple[Any, Callable[[Any], Any]]:
    module_name, function_name = name.split(":")
    if "" not in sys.path:
        sys.path.insert(0, "")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ValueError(
            f"there is no module {module_name!r} in this folder or on PYTHONPATH. "
            "Name it as you would import it, without .py."
        ) from None
    function = getattr(module, function_name, None)
    if not callable(function):
        raise ValueError(f"the module {module_name!r} has no function {function_name!r}")
    built = function(micro_batch)
    if not (
        isinstance(built, tuple)
        and len(built) == 2
        and isinstance(built[0], torch.nn.Module)
        and callable(built[1])
    ):
        raise ValueError(
            f"{name}({micro_batch}) returned a {type(built).__name__}. Return (model, loss), "
            "where loss(model) runs one micro-batch of that size and returns a scalar."
        )
    return built[0], built[1]


def saved_sizes(model: Any, loss_of: Callable[[Any], Any]) -> list[int]:
    """Bytes of each array that a forward pass keeps, other than the model's own."""
    sizes: dict[int, int] = {}

    def note(tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss_of(model)
    for tensor in (*model.parameters(), *model.buffers()):
        sizes.pop(tensor.untyped_storage().data_ptr(), None)
    return list(sizes.values())


def _optimizer_step(parameters: Sequence[Any]) -> Callable[[], None]:
    """AdamW on gradients that stay in place, with each new one dropped as soon as it is made.

    So it is in the frameworks, which have buffers. Freeing all gradients at once would shrink the
    heap, and the next step would time page faults that real training does not have.
    """
    stand_ins = [parameter.detach().requires_grad_() for parameter in parameters]
    for stand_in in stand_ins:
        stand_in.grad = torch.ones_like(stand_in)
    optimizer = torch.optim.AdamW(stand_ins, lr=1e-9)  # so slow that no value drifts to an extreme
    accumulators = [p.expand_as(p).grad_fn.next_functions[0][0] for p in parameters]
    for accumulator in accumulators:
        accumulator.register_hook(lambda *_, p=accumulator.variable: setattr(p, "grad", None))

    def step(_alive: object = accumulators) -> None:  # a parameter holds its own only weakly
        optimizer.step()

    return step


def lost_core_s() -> float:
    """How long this thread has waited for its core, or a hypervisor has kept the average core."""
    path = Path("/proc/thread-self/schedstat")
    waited_s = int(path.read_text().split()[1]) * 1e-9 if path.exists() else 0.0
    ticks = Path("/proc/stat").read_text().split(maxsplit=9)
    return waited_s + int(ticks[8]) / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)


def available_bytes() -> int | None:
    text = _proc_field("/proc/meminfo", "MemAvailable")
    return None if text is None else int(text.split()[0]) * 1024


def _proc_field(path: str, name: str) -> str | None:
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)
