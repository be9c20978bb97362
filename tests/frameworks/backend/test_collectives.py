import threading
import time
import tracemalloc

import pytest

SERIALIZED = {"MPI4PY_RC_THREAD_LEVEL": "serialized"}
pytestmark = pytest.mark.parametrize(
    "size",
    [
        pytest.param(4, marks=pytest.mark.ranks(4)),
        pytest.param(2, marks=pytest.mark.ranks(2, env=SERIALIZED), id="2-serialized"),
    ],
)


@pytest.fixture
def rank(dist):
    return dist.get_rank()


@pytest.fixture(params=["blocking", "async"])
def call(request):
    def blocking(function, *args, **options):
        assert function(*args, **options) is None

    def asynchronous(function, *args, **options):
        work = function(*args, **options, async_op=True)
        work.wait()
        assert work.is_completed()

    return blocking if request.param == "blocking" else asynchronous


@pytest.fixture
def of(torch):
    """Values that differ from element to element and from rank to rank."""
    return lambda rank, count=5: torch.arange(count, dtype=torch.float32) + 1000 * rank


@pytest.fixture
def same(torch):
    return lambda actual, expected: torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_allreduce_of_each_type_and_op(torch, dist, call, same, rank, size):
    ops = dist.ReduceOp
    stacked = torch.stack([(torch.arange(7) + r) % 3 + 1 for r in range(size)])
    common = {ops.SUM: torch.add, ops.PRODUCT: torch.mul}
    common |= {ops.MIN: torch.minimum, ops.MAX: torch.maximum}
    bitwise = {ops.BAND: torch.bitwise_and, ops.BOR: torch.bitwise_or, ops.BXOR: torch.bitwise_xor}
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    for dtype in [*floats, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]:
        for op, combine in (common if dtype in floats else common | bitwise).items():
            tensor, expected = stacked[rank].to(dtype, copy=True), stacked[0]
            for other in stacked[1:]:
                expected = combine(expected, other)
            call(dist.all_reduce, tensor, op=op)
            same(tensor, expected.to(dtype))
    for dtype in floats:
        tensor = stacked[rank].to(dtype)
        call(dist.all_reduce, tensor, op=ops.AVG)
        same(tensor, (stacked.sum(0) / size).to(dtype))
    flags = torch.tensor([False, rank == 1, True])
    call(dist.all_reduce, flags)
    assert flags.view(torch.uint8).tolist() == [0, 1, 1]


def test_awkward_tensors(torch, dist, call, of, same, rank, size):
    matrix = of(rank, 12).reshape(3, 4)
    expected = matrix.clone()
    expected[:, 1] = sum(of(r, 12).reshape(3, 4)[:, 1] for r in range(size))
    call(dist.all_reduce, matrix[:, 1])
    same(matrix, expected)

    mixed = of(0, 6).reshape(2, 3)
    if rank % 2:
        mixed = mixed.t().contiguous().t()
    call(dist.all_reduce, mixed)
    same(mixed, size * of(0, 6).reshape(2, 3))

    scalar = torch.tensor(rank + 1.0, requires_grad=True)
    call(dist.all_reduce, scalar)
    assert scalar.item() == size * (size + 1) / 2

    call(dist.all_reduce, torch.empty(0, 3))
    with torch.inference_mode():
        gathered = [torch.empty(5) for _ in range(size)]
        call(dist.all_gather, gathered, of(rank))
    same(gathered, [of(r) for r in range(size)])


def test_float8_moves(torch, dist, same, rank, size):
    if not hasattr(torch, "float8_e5m2"):
        pytest.skip("this torch has no float8")
    tensor = (torch.arange(4.0) * (rank == 1)).to(torch.float8_e5m2)
    dist.broadcast(tensor, 1)
    same(tensor.float(), torch.arange(4.0))


def test_storage_stays_resizable(torch, dist, size):
    tensor = torch.ones(8)
    dist.all_reduce(tensor)
    tensor.resize_(1000)
    assert tensor[:8].tolist() == [size] * 8


def test_allgather_and_reduce_scatter_in_place(torch, dist, call, of, same, rank, size):
    gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    whole = torch.zeros(size, 5)
    whole[rank] = of(rank)
    call(gather, whole, whole[rank])
    same(whole, torch.stack([of(r) for r in range(size)]))
    call(scatter, whole[rank], whole)
    same(whole[rank], size * of(rank))


@pytest.mark.parametrize(
    "count, step", [(5, 0), (20011, 0), (0, 3)], ids=["small", "large", "uneven"]
)
def test_lists(torch, dist, call, of, same, rank, size, count, step):
    counts = [count + step * r for r in range(size)]
    gathered = [torch.empty(n) for n in counts]
    call(dist.all_gather, gathered, of(rank, counts[rank]))
    same(gathered, [of(r, n) for r, n in enumerate(counts)])

    own = torch.empty(counts[rank])
    call(dist.reduce_scatter, own, gathered)
    same(own, size * of(rank, counts[rank]))
    same(gathered, [of(r, n) for r, n in enumerate(counts)])

    received = [torch.empty(counts[rank]) for _ in range(size)]
    call(dist.all_to_all, received, [of(10 * rank + r, n) for r, n in enumerate(counts)])
    same(received, [of(10 * r + rank, counts[rank]) for r in range(size)])


@pytest.mark.parametrize("count", [5, 20011])
def test_rooted_collectives(torch, dist, call, of, same, rank, size, count):
    parts = [torch.empty(count) for _ in range(size)] if rank == 1 else None
    call(dist.gather, of(rank, count), parts, dst=1)
    if rank == 1:
        same(parts, [of(r, count) for r in range(size)])
    own = torch.empty(count)
    call(dist.scatter, own, parts, src=1)
    same(own, of(rank, count))
    call(dist.reduce, own, dst=1)
    call(dist.broadcast, own, src=1)
    same(own, sum(of(r, count) for r in range(size)))


def test_alltoall_with_uneven_rows(torch, dist, call, of, same, rank, size):
    def rows(source, dest):
        return of(10 * source + dest, 2 * (source + dest)).reshape(source + dest, 2)

    splits = [rank + r for r in range(size)]
    out = torch.empty(sum(splits), 2)
    sent = torch.cat([rows(rank, r) for r in range(size)])
    call(dist.all_to_all_single, out, sent, splits, splits)
    same(out, torch.cat([rows(r, rank) for r in range(size)]))


def test_contiguous_tensors_are_not_copied(torch, dist, call, rank, size):
    nbytes = 2**21
    tensor = torch.ones(nbytes // 2, dtype=torch.bfloat16)
    parts = [tensor.clone() for _ in range(size)]
    others = [tensor.clone() for _ in range(size)]
    tracemalloc.start()  # it sees NumPy's buffers
    try:
        call(dist.all_reduce, tensor)
        call(dist.broadcast, tensor, 0)
        call(dist.all_gather, parts, tensor)
        call(dist.reduce_scatter, tensor, parts)
        call(dist.gather, tensor, parts if rank == 0 else None)
        call(dist.scatter, tensor, parts if rank == 0 else None)
        call(dist.all_to_all, others, parts)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < nbytes / 4


def test_sparse_allreduce(torch, dist, call, same, rank, size):
    def sparse(r):  # rank 0 has no entries, and the others repeat one
        rows = torch.tensor([[*range(r), *range(min(r, 1))]], dtype=torch.int64)
        return torch.sparse_coo_tensor(rows, torch.full((rows.numel(), 2), r + 1.0), (6, 2))

    tensor = sparse(rank)
    call(dist.all_reduce, tensor)
    same(tensor.to_dense(), sum(sparse(r).to_dense() for r in range(size)))


def test_point_to_point(torch, dist, of, same, rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    first, second = torch.empty(50_000), torch.empty(5)
    works = dist.batch_isend_irecv(
        [
            dist.P2POp(dist.isend, of(rank, 50_000), after, tag=1),
            dist.P2POp(dist.isend, of(-rank), after, tag=2),
            dist.P2POp(dist.irecv, second, before, tag=2),
            dist.P2POp(dist.irecv, first, before, tag=1),
        ]
    )
    for work in works:
        work.wait()
    same([first, second], [of(before, 50_000), of(-before)])

    if rank == 0:
        for _ in range(1, size):
            source = dist.recv(second)
            same(second, of(source))
    else:
        dist.send(of(rank), 0)


def test_objects(dist, rank, size):
    gathered = [None] * size
    dist.all_gather_object(gathered, {"rank": "é" * rank})
    assert gathered == [{"rank": "é" * r} for r in range(size)]
    objects = [rank, "text" * rank]
    dist.broadcast_object_list(objects, src=1)
    assert objects == [1, "text"]
    own = [None]
    dist.scatter_object_list(own, gathered, src=0)
    assert own == [gathered[rank]]


def test_overlapping_subgroups_started_in_different_orders(dist, group_of, of, same, rank, size):
    members = [[0, 1], list(range(1, size)), list(range(size))]
    groups = [(ranks, dist.new_group(ranks)) for ranks in members]
    calls = []
    for ranks, group in groups[:: 1 if rank % 2 else -1]:
        if rank in ranks:
            tensor = of(rank)
            calls.append((ranks, tensor, dist.all_reduce(tensor, group=group, async_op=True)))
            assert group_of(group).size == len(ranks)
    for ranks, tensor, work in calls:
        work.wait()
        same(tensor, sum(of(r) for r in ranks))


def test_a_future_completes_while_the_caller_sleeps(torch, dist, of, same, rank, size):
    completed = threading.Event()
    future = dist.all_reduce(of(rank, 10**6), async_op=True).get_future()
    future.add_done_callback(lambda _: completed.set())
    assert completed.wait(60)
    same(future.value(), [sum(of(r, 10**6) for r in range(size))])


def test_a_callback_may_wait_for_another_collective(dist, of, same, rank, size):
    def reduce_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    time.sleep(0.05 * rank)  # so that rank 0's callback runs on the background thread
    future = dist.all_reduce(of(0), async_op=True).get_future().then(reduce_again)
    same(future.wait(), [size * size * of(0)])


def test_coalescing_and_functional_collectives(torch, dist, of, same, rank, size):
    if torch.__version__ < "2.8":
        pytest.skip("an older torch calls these on a C++ backend")
    from torch.distributed import _functional_collectives as functional

    total = sum(of(r) for r in range(size))
    tensors = [of(rank), -of(rank)]
    with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor)
    manager.wait()
    same(tensors, [total, -total])
    same(functional.all_reduce(of(rank), "sum", dist.group.WORLD).wait(), total)
