"""Our errors reach a torch caller, whichever way it waits."""

from datetime import timedelta

import pytest

import pycoll

pytestmark = pytest.mark.ranks(4)


@pytest.fixture
def rank(dist):
    return dist.get_rank()


@pytest.mark.parametrize("way", ["blocking", "work", "future"])
def test_mismatch(torch, dist, rank, way):
    tensor = torch.ones(9 if rank == 2 else 8)
    group = dist.new_group()
    # A future carries any error as a RuntimeError with its text.
    with pytest.raises(RuntimeError if way == "future" else pycoll.MismatchError, match="count=9"):
        work = dist.all_reduce(tensor, group=group, async_op=way != "blocking")
        (work.get_future() if way == "future" else work).wait()

    one = torch.ones(1)
    dist.all_reduce(one)
    assert one == 4


def test_sparse_mismatch(torch, dist, rank):
    tensor = torch.eye(4 if rank == 3 else 3).to_sparse()
    with pytest.raises(pycoll.MismatchError, match=r"rank 3: shape \[4, 4\]") as caught:
        dist.all_reduce(tensor)
    assert caught.value.ranks == (0, 3)


@pytest.mark.parametrize("flaw", ["layout", "freed", "list"])
def test_a_rejected_argument_reaches_the_other_ranks(torch, dist, rank, flaw):
    if flaw == "freed" and torch.__version__ < "2.4":
        pytest.skip("an older torch may print the arguments of a failed call, freed or not")
    tensor, gathered = torch.ones(4), [torch.empty(4) for _ in range(4)]
    if rank == 1 and flaw == "layout":
        tensor = tensor.to_sparse()
    elif rank == 1 and flaw == "freed":
        tensor.storage().resize_(0)
    elif rank == 1:
        gathered.pop()
    own = {"layout": "dense CPU tensors", "freed": "storage was freed", "list": "has 3 tensors"}
    error, text = (ValueError, own[flaw]) if rank == 1 else (pycoll.PeerError, "rank 1")
    with pytest.raises(error, match=text):
        dist.all_gather(gathered, tensor)


def test_a_wait_may_have_its_own_timeout(torch, dist, comm, rank):
    one = torch.ones(1)
    if rank == 3:
        comm.Barrier()
        dist.all_reduce(one)
    else:
        work = dist.all_reduce(one, async_op=True)
        with pytest.raises(pycoll.CollectiveTimeout, match="still running"):
            work.wait(timedelta(seconds=0.05))
        assert not work.is_completed()
        comm.Barrier()
        work.wait()
    assert one == 4


def test_a_timeout_through_ddp_names_the_missing_rank(torch, dist, comm, rank):
    model = torch.nn.Linear(4, 4)
    model(torch.ones(4)).sum().backward()  # the first pass is slow
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))  # and so is the first wrapper
    comm.Barrier()
    group = dist.new_group(timeout=timedelta(seconds=5))
    model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    if rank != 2:
        with pytest.raises(pycoll.CollectiveTimeout, match=r"rank 2\b"):
            model(torch.ones(4)).sum().backward()
    comm.Barrier()


def test_a_mismatch_through_ddp(torch, dist, rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    with pytest.raises(pycoll.MismatchError, match="count=20"):
        if rank == 2:
            dist.all_reduce(torch.ones(3))
        else:
            model(torch.ones(4)).sum().backward()
