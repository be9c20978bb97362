"""torch tensors passed straight to pycoll's own calls."""

import weakref

import ml_dtypes
import numpy as np
import pytest

import pycoll

pytestmark = pytest.mark.ranks(2)


@pytest.fixture(params=["plain", "subclass"])
def passed(torch, request):
    """A plain tensor comes through DLPack's C exchange API, if torch has it. No subclass does."""
    subclass = type("Subclass", (torch.Tensor,), {})
    return lambda tensor: tensor if request.param == "plain" else tensor.as_subclass(subclass)


@pytest.mark.parametrize("name", ["uint8", "int64", "float16", "bfloat16", "float32", "complex64"])
def test_tensors_of_any_strides_are_reduced_in_place(comm, torch, passed, name):
    for part in (
        lambda t: t,
        lambda t: t.T,
        lambda t: t[1:, ::2],
        lambda t: t[1, 1],
        lambda t: t[:0],
    ):
        whole = torch.arange(12).reshape(3, 4).to(getattr(torch, name))
        expected = whole.clone()
        part(expected).mul_(4)
        tensor = passed(part(whole))

        assert pycoll.allreduce(comm, tensor) is tensor
        assert pycoll.iallreduce(comm, tensor).wait() is tensor

        assert torch.equal(whole, expected)


def test_a_tensor_meets_an_array_of_the_same_dtype(comm, torch, passed):
    for name in ("bfloat16", "float8_e5m2"):
        if name == "bfloat16" or torch.__version__ >= "2.10":
            tensor = passed(torch.tensor([0.5, 3]).to(getattr(torch, name)))
            arr = np.array([0.5, 3], getattr(ml_dtypes, name))

            joined = pycoll.allgather(comm, tensor if comm.rank else arr)

            assert joined.dtype == arr.dtype and joined.tolist() == [0.5, 3, 0.5, 3]


def test_a_tensor_whose_memory_is_not_its_values_is_refused(comm, torch, passed):
    numbers, freed = torch.tensor([1 + 2j, 3 + 4j]), torch.ones(4)
    after_freeing = passed(freed[2:])
    (freed.untyped_storage() if hasattr(freed, "untyped_storage") else freed.storage()).resize_(0)
    for tensor, reason in [
        (passed(numbers.conj().imag), "negated view"),
        (passed(numbers.conj()), "conjugate"),
        (after_freeing, "no memory of its own"),
        (passed(torch.ones(2, requires_grad=True)), "detach"),
        (torch.ones(2).to_sparse(), "DLPack"),
        (torch.ones(2, device="meta"), "DLPack"),
    ]:
        with pytest.raises(TypeError, match=reason):
            pycoll.allgather(comm, tensor)

    expanded = passed(torch.ones(1).expand(3))
    with pytest.raises(ValueError, match="share memory"):
        pycoll.allreduce(comm, expanded)
    assert pycoll.allgather(comm, expanded).tolist() == [1] * 6


def test_a_dropped_request_keeps_a_tensor_alive_and_then_lets_it_go(comm, torch):
    tensor, out = torch.ones(1000), torch.zeros(1000)
    alive = weakref.ref(tensor)

    pycoll.iallreduce(comm, tensor, out=out)
    del tensor
    pycoll.barrier(comm)

    assert alive() is None and out.eq(2).all()
