"""What torch builds on a backend works on ours as on gloo."""

import time
from datetime import timedelta

import numpy as np
import pytest

import pycoll

pytestmark = pytest.mark.ranks(2, env={"MPI4PY_RC_THREAD_LEVEL": "serialized"})


@pytest.fixture
def recent(torch, dist):
    if torch.__version__ < "2.8":
        pytest.skip("an older torch keeps a Python backend out of its dispatcher")


@pytest.fixture
def rank(dist):
    return dist.get_rank()


def every_call(torch, dist, rank, group=None, async_op=False):
    """Make each kind of call, and return all the outputs."""
    outputs = []

    def values(count=4):
        outputs.append(torch.arange(float(count)) + 10 * rank + len(outputs))
        return outputs[-1]

    def call(function, *args, **options):
        work = function(*args, **options, group=group, async_op=async_op)
        if async_op:
            work.wait()

    call(dist.all_reduce, values(), op=dist.ReduceOp.MAX)
    call(dist.all_reduce_coalesced, [values(), values(2)])
    call(dist.broadcast, values(), 1)
    call(dist.reduce, values(), 1)
    if rank == 0:
        outputs.pop()  # gloo leaves partial sums there
    call(dist.all_gather, [values(), values()], values())
    call(dist.all_gather_coalesced, [[values()], [values()]], [values()])
    call(dist.all_gather_into_tensor, values(8), values())
    call(dist.reduce_scatter, values(), [values(), values()])
    call(dist.reduce_scatter_tensor, values(), values(8))
    call(dist.gather, values(), [values(), values()] if rank == 1 else None, 1)
    call(dist.scatter, values(), [values(), values()] if rank == 1 else None, 1)
    call(dist.all_to_all_single, values(2 + 4 * rank), values(), [1 + 2 * rank] * 2, [1, 3])
    call(dist.barrier)
    with dist._coalescing_manager(group):
        dist.all_gather_into_tensor(values(8), values(), group)
    with dist._coalescing_manager(group):
        dist.reduce_scatter_tensor(values(), values(8), group=group)
    for source in (0, None):
        if rank == 0:
            dist.send(values(), 1, group, tag=3)
        else:
            assert dist.recv(values(), source, group, tag=3) == 0
    return [output.tolist() for output in outputs]


@pytest.mark.parametrize("async_op", [False, True])
def test_a_mode_sees_the_operators_that_it_sees_on_gloo(torch, dist, recent, rank, async_op):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):
        def __init__(self):
            self.seen = []

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "c10d":
                self.seen.append(operator)
            return operator(*args, **kwargs or {})

    gloo = dist.new_group(backend="gloo")
    with Recorder() as theirs:
        expected = every_call(torch, dist, rank, gloo, async_op)
    with Recorder() as ours:
        assert every_call(torch, dist, rank, None, async_op) == expected
    assert ours.seen == theirs.seen
    assert len(ours.seen) >= 17
    assert every_call(torch, dist, rank, None, async_op) == expected


def test_tensors_without_data_send_nothing(torch, dist, recent, group_of, rank):
    from torch._subclasses import FakeTensorMode
    from torch.distributed.tensor.debug import CommDebugMode

    before = group_of().stats()["calls"]
    if rank == 0:
        dist.all_reduce(torch.ones(2, device="meta"))
        with FakeTensorMode(), CommDebugMode() as mode:
            dist.all_gather_into_tensor(torch.ones(4), torch.ones(2), async_op=True).wait()
        assert mode.get_total_counts() == 1
    assert group_of().stats()["calls"] == before


def test_a_traced_graph_makes_its_calls(torch, dist, recent):
    from torch.fx.experimental.proxy_tensor import make_fx

    def summed(x):
        x = x + 1
        dist.all_reduce(x)
        return x

    assert make_fx(summed)(torch.zeros(2))(torch.ones(2)).tolist() == [4, 4]


def test_the_profiler_shows_each_call(torch, dist):
    with torch.profiler.profile() as profile:
        dist.all_reduce(torch.ones(2))
        work = dist.broadcast(torch.ones(2), 0, async_op=True)
        work.wait()
        work.get_future().wait()
    names = [event.name for event in profile.events()]
    assert names.count("pycoll:all_reduce") == names.count("pycoll:broadcast") == 1
    assert "c10d::allreduce_" in names or torch.__version__ < "2.8"


@pytest.mark.parametrize("async_op", [False, True])
def test_negated_and_conjugated_views_mean_their_values(torch, dist, rank, async_op):
    def call(function, *args):
        work = function(*args, async_op=async_op)
        if async_op:
            work.wait()

    numbers = torch.tensor([1 + 2j, 3 + 4j]) * (rank + 1)
    view = numbers.conj().imag if rank else -numbers.imag
    gathered = [torch.zeros(2), torch.zeros(2, dtype=torch.cfloat).conj().imag]
    call(dist.all_gather, gathered, view)
    assert [part.tolist() for part in gathered] == [[-2, -4], [-4, -8]]
    with torch.profiler.profile():
        call(dist.all_reduce, view)
    assert view.tolist() == [-6, -12]

    view = numbers.conj() if rank else numbers
    dist.group.WORLD.broadcast([view]).wait()
    assert view.tolist() == [1 + 2j, 3 + 4j]


def test_tensor_parallel_layers_and_their_checkpoints(torch, dist, recent, shared_path):
    import torch.distributed.checkpoint as checkpoint
    from torch.distributed.tensor import parallel

    def build(seed):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 3))

    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    split = parallel.parallelize_module(build(0), dist.init_device_mesh("cpu", (2,)), plan)
    x = torch.randn(5, 4)
    with torch.no_grad():
        output = split(x)  # a wrapper round a call that is still running
        dist.all_reduce(output)
    checkpoint.async_save(split.state_dict(), checkpoint_id=shared_path).result()
    whole = build(1)
    checkpoint.load(whole.state_dict(), checkpoint_id=shared_path)
    torch.testing.assert_close(output + 0, 2 * whole(x))


def test_a_pipeline_gives_the_gradients_of_the_whole_model(torch, dist, recent, rank):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    torch.manual_seed(0)
    whole = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    x, target, loss = torch.randn(8, 4), torch.randn(8, 4), torch.nn.functional.mse_loss
    expected = torch.autograd.grad(loss(whole(x), target), whole[rank].weight)[0]
    schedule = Schedule1F1B(PipelineStage(whole[rank], rank, 2, torch.device("cpu")), 4, loss)
    schedule.step(x) if rank == 0 else schedule.step(target=target)
    torch.testing.assert_close(whole[rank].weight.grad, expected)


def test_compile_round_ddp_and_round_a_collective(torch, dist, recent):
    net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4))
    model = torch.compile(torch.nn.parallel.DistributedDataParallel(net), backend="aot_eager")
    for _ in range(3):
        model(torch.randn(2, 4)).sum().backward()
    assert net[2].bias.grad.tolist() == [6] * 4

    @torch.compile(backend="aot_eager", fullgraph=True)
    def summed(x):
        x, whole = x + 1, x.new_empty(4)
        dist.all_reduce(x)
        dist.all_gather_into_tensor(whole, x)
        return whole

    assert summed(torch.ones(2)).tolist() == [4] * 4


def test_a_tag_may_be_any_positive_int(torch, dist, rank):
    first, second = torch.zeros(1), torch.zeros(1)
    works = [dist.irecv(first, 1 - rank, tag=2**31 - 1), dist.irecv(second, 1 - rank, tag=10**8)]
    dist.send(torch.tensor([2.0]), 1 - rank, tag=10**8)
    dist.send(torch.tensor([1.0]), 1 - rank, tag=2**31 - 1)
    assert all(work.wait() for work in works)
    assert (first, second) == (1, 2)


@pytest.mark.parametrize("way", ["group", "call", "monitored"])
def test_each_way_to_give_a_timeout(torch, dist, comm, rank, way):
    if way == "group" and not hasattr(dist.distributed_c10d, "_set_pg_timeout"):
        pytest.skip("this torch cannot change a group's timeout")
    group, options = dist.new_group(), dist.AllreduceOptions()
    options.timeout = short = timedelta(seconds=0.2)

    def call():
        if way == "monitored":
            dist.monitored_barrier(group, short)
        elif way == "call":
            group.allreduce([torch.ones(1)], options).wait()
        else:
            dist.distributed_c10d._set_pg_timeout(short, group)
            dist.all_reduce(torch.ones(1), group=group)

    if rank == 0:
        with pytest.raises(RuntimeError, match=r"no progress for|after the 0\.2 s") as caught:
            call()
        assert caught.type is pycoll.CollectiveTimeout or torch.__version__ < "2.8"
    comm.Barrier()
    if rank == 1 and way == "call":  # it is still running
        dist.all_reduce(torch.ones(1), group=group)


def test_a_monitored_barrier_names_the_late_rank_and_keeps_the_groups_timeout(dist, comm, rank):
    group = dist.new_group()
    dist.monitored_barrier(group, timedelta(seconds=1))
    time.sleep(1.5 * rank)
    dist.barrier(group)

    if rank == 0:
        with pytest.raises(pycoll.CollectiveTimeout) as caught:
            dist.monitored_barrier(group, timedelta(seconds=0.5))
        assert caught.value.ranks == (1,)
    comm.Barrier()


def test_gather_single_which_gloo_lacks(torch, dist, rank):
    if not hasattr(dist, "gather_single"):
        pytest.skip("it is new in torch 2.14")
    whole = torch.zeros(4)
    dist.gather_single(torch.full((2,), rank + 1.0), whole, 1)
    assert rank == 0 or whole.tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("kind", [list, tuple, np.array], ids=["list", "tuple", "array"])
def test_all_to_all_takes_a_missing_list_of_splits_as_equal_parts(torch, dist, rank, kind):
    output = torch.empty(4 if rank == 0 else 3)
    splits = {"input_split_sizes": kind([2, 1])}
    if rank == 1:
        splits = {"output_split_sizes": kind([1, 2])}
    dist.all_to_all_single(output, torch.arange(3.0 + rank) + 10 * rank, **splits)
    assert output.tolist() == [[0, 1, 10, 11], [2, 12, 13]][rank]


def test_types_that_are_only_moved_are_still_compared(torch, dist, rank):
    if not hasattr(torch, "float8_e5m2"):
        pytest.skip("this torch has no float8")
    dtype = [torch.float8_e5m2, torch.float8_e4m3fn][rank]
    with pytest.raises(RuntimeError, match=r"ranks disagree"):
        dist.broadcast(torch.zeros(4, dtype=dtype), 0, group=dist.new_group())


def test_between_nodes_a_list_of_long_tensors_takes_one_call(torch, idle_dist, group_of, comm):
    idle_dist.init_process_group("pycoll", pg_options={"topology": "2"})
    inputs = [torch.full((50_000,), 10.0 * comm.rank + peer) for peer in range(2)]
    outputs = [torch.empty(50_000) for _ in range(2)]
    before = group_of().stats()["calls"]

    idle_dist.all_to_all(outputs, inputs)
    assert [part.unique().item() for part in outputs] == [comm.rank, 10 + comm.rank]
    idle_dist.all_gather(outputs, inputs[0])
    assert [part.unique().item() for part in outputs] == [0, 10]
    assert group_of().stats()["calls"] == before + 2


def test_sums_are_chosen_by_the_options(torch, idle_dist, comm):
    idle_dist.init_process_group("pycoll", pg_options={"topology": "2", "sums": "narrow"})
    long, short = torch.full((1 << 17,), 1.001), torch.full((4,), 1.001)
    idle_dist.all_reduce(long)
    idle_dist.all_reduce(short)
    assert long.unique().item() == 2
    assert short.unique().item() == pytest.approx(2.002)


def test_a_list_of_uneven_tensors_takes_one_call(torch, dist, group_of, rank):
    parts = [torch.empty(3), torch.empty(50_000)]
    before = group_of().stats()["calls"]
    dist.all_gather(parts, torch.full_like(parts[rank], rank + 1))
    own = torch.empty_like(parts[rank])
    dist.reduce_scatter(own, parts)
    assert own.unique().tolist() == [2 * (rank + 1)]
    assert group_of().stats()["calls"] == before + 2
