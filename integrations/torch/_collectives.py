"""torch's collectives in terms of pycoll's.

Each function starts its operations on a `Work` and returns the tensors that will hold the result.
Which operations it starts depends only on sizes that all ranks share.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ReduceOp

import pycoll
from pycoll._integration import blame, is_within_node
from pycoll.integrations.torch._tensors import Array, as_array
from pycoll.integrations.torch._work import Work

# Below this size, copying the tensors of a list costs less than one call for each of them. Between
# nodes a list is always packed: one call follows the links, and limits the senders into a node.
PACK_BELOW_BYTES = 64 * 1024

_LIST_TAG = 0

OpName = Literal["sum", "avg", "prod", "min", "max", "band", "bor", "bxor"]
_OPS: dict[str, OpName] = {
    "SUM": "sum",
    "AVG": "avg",
    "PRODUCT": "prod",
    "MIN": "min",
    "MAX": "max",
    "BAND": "band",
    "BOR": "bor",
    "BXOR": "bxor",
}
OPS_BY_NUMBER = {int(getattr(ReduceOp.RedOpType, name)): op for name, op in _OPS.items()}


def op_name(reduce_op: Any) -> OpName:
    kind = getattr(reduce_op, "op", reduce_op)
    try:
        return OPS_BY_NUMBER[int(kind)]
    except KeyError:
        raise ValueError(f"pycoll has no {kind}. Use one of {', '.join(_OPS)}.") from None


def user_tag(tag: int) -> int:
    """A script's tags start above our own."""
    if tag < 0:
        raise ValueError(f"tag is {tag}. Pass 0 or more.")
    return _LIST_TAG + 1 + tag


def allreduce(work: Work, tensors: list[Tensor], op: str) -> list[Tensor]:
    work.expect_calls(len(tensors))
    for tensor in tensors:
        if tensor.is_sparse:
            _allreduce_sparse(work.group, tensor, op)
        else:
            work.run("allreduce", as_array(tensor), op=op)
    return tensors


def reduce(work: Work, tensor: Tensor, op: str, root: int) -> list[Tensor]:
    work.run("reduce", as_array(tensor), op=op, root=root)
    return [tensor]


def broadcast(work: Work, tensor: Tensor, root: int) -> list[Tensor]:
    work.run("broadcast", _moved(tensor), root=root)
    return [tensor]


def allgather(work: Work, outputs: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    work.expect_calls(len(inputs))
    for output, tensor in zip(outputs, inputs):
        work.run("allgather", _moved(tensor).reshape(-1), out=_moved(output))
    return outputs


def reduce_scatter(
    work: Work, outputs: list[Tensor], inputs: list[Tensor], op: str
) -> list[Tensor]:
    work.expect_calls(len(inputs))
    for output, tensor in zip(outputs, inputs):
        work.run("reduce_scatter", as_array(tensor).reshape(-1), op=op, out=as_array(output))
    return outputs


def alltoall(
    work: Work, output: Tensor, tensor: Tensor, out_splits: Sequence[int], splits: Sequence[int]
) -> list[Tensor]:
    rows = {}
    if len(splits) + len(out_splits) > 0:  # they may be arrays, which have no truth value
        rows["splits"] = _rows_of_each_rank(work, tensor, splits)
        rows["out_splits"] = _rows_of_each_rank(work, output, out_splits)
    work.run("alltoall", _moved(tensor), out=_moved(output), **rows)
    return [output]


def _rows_of_each_rank(work: Work, tensor: Tensor, splits: Sequence[int]) -> list[int]:
    """To torch, an empty list means equal parts."""
    return list(map(int, splits)) or [len(tensor) // work.group.size] * work.group.size


def gather_single(work: Work, output: Tensor, tensor: Tensor, root: int) -> list[Tensor]:
    whole = _moved(output) if work.group.rank == root else None
    work.run("gather", _moved(tensor).reshape(-1), root=root, out=whole)
    return [output]


def allgather_list(work: Work, outputs: list[Tensor], tensor: Tensor) -> list[Tensor]:
    """The tensors may differ in size from rank to rank."""
    own = _moved(tensor)
    parts = _parts(work, [_moved(output) for output in outputs], own, even=False)
    splits = _uneven_sizes(parts)
    if splits or not _is_large(work, own):
        work.run("allgather", own.reshape(-1), out=_unpacked_later(work, parts), splits=splits)
    else:
        parts[work.group.rank][...] = own.reshape(parts[work.group.rank].shape)
        for root, part in enumerate(parts):
            work.start("broadcast", part, root=root)
    return outputs


def reduce_scatter_list(work: Work, output: Tensor, inputs: list[Tensor], op: str) -> list[Tensor]:
    """The tensors may differ in size from rank to rank."""
    own = as_array(output)
    parts = _parts(work, [as_array(tensor) for tensor in inputs], own, even=False)
    splits = _uneven_sizes(parts)
    if splits or not _is_large(work, own):
        work.run("reduce_scatter", _packed(parts), op=op, out=own, splits=splits)
    else:
        for root, part in enumerate(parts):
            if root == work.group.rank:
                work.start("reduce", part.reshape(own.shape), op=op, root=root, out=own)
            else:
                work.start("reduce", part, op=op, root=root)
    return [output]


# In the next three, large parts travel as messages between the tensors themselves. The collective
# still runs, on nothing, because it is what finds a rank that makes another call.


def gather(work: Work, outputs: list[Tensor], tensor: Tensor, root: int) -> list[Tensor]:
    own = _moved(tensor).reshape(-1)
    is_root = work.group.rank == root
    parts = _parts(work, [_moved(output) for output in outputs], own) if is_root else []
    whole = _unpacked_later(work, _small(work, parts)) if is_root else None
    work.run("gather", *_small(work, [own]), root=root, out=whole)
    _exchange_large(work, sent={root: own}, received=dict(enumerate(parts)))
    return outputs


def scatter(work: Work, output: Tensor, inputs: list[Tensor], root: int) -> list[Tensor]:
    own = _moved(output)
    is_root = work.group.rank == root
    parts = _parts(work, [_moved(tensor) for tensor in inputs], own) if is_root else []
    whole = _packed(_small(work, parts)) if is_root else None
    work.run("scatter", whole, root=root, out=_small(work, [own])[0])
    _exchange_large(work, sent=dict(enumerate(parts)), received={root: own})
    return [output]


def alltoall_list(work: Work, outputs: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    sent = _one_for_each_rank(work, [_moved(tensor) for tensor in inputs])
    received = _parts(work, [_moved(t) for t in outputs], sent[work.group.rank], even=False)
    work.run(
        "alltoall",
        _packed(_small(work, sent)),
        out=_unpacked_later(work, _small(work, received)),
        splits=[part.size for part in _small(work, sent)],
        out_splits=[part.size for part in _small(work, received)],
    )
    _exchange_large(work, dict(enumerate(sent)), dict(enumerate(received)))
    return outputs


def _is_large(work: Work, part: Array) -> bool:
    return part.nbytes >= PACK_BELOW_BYTES and is_within_node(work.group)


def _small(work: Work, parts: list[Array]) -> list[Array]:
    """The parts, with an empty one in place of each large one."""
    return [np.empty(0, part.dtype) if _is_large(work, part) else part for part in parts]


def _exchange_large(work: Work, sent: dict[int, Array], received: dict[int, Array]) -> None:
    for peer, part in received.items():
        if _is_large(work, part) and peer == work.group.rank:
            part[...] = sent[peer].reshape(part.shape)
        elif _is_large(work, part):
            work.start("recv", part, peer, tag=_LIST_TAG)
    for peer, part in sent.items():
        if _is_large(work, part) and peer != work.group.rank:
            work.start("send", part, peer, tag=_LIST_TAG)


def _allreduce_sparse(group: pycoll.Group, tensor: Tensor, op: str) -> None:
    """Blocks, because the size of the second exchange is the result of the first."""
    if op != "sum":
        raise ValueError(f"a sparse allreduce can only sum, not {op}. Pass tensor.to_dense().")
    own = tensor.detach().coalesce()
    indices, values = own.indices().t(), own.values()
    layouts = pycoll.allgather(group, np.array([[len(values), own.sparse_dim(), *own.shape]]))
    for rank, layout in enumerate(layouts):
        if (layout[1:] != layouts[0, 1:]).any():
            error = pycoll.MismatchError(
                "ranks disagree on a sparse allreduce:\n"
                f"  rank 0: shape {layouts[0, 2:].tolist()}, {layouts[0, 1]} sparse axes\n"
                f"  rank {rank}: shape {layout[2:].tolist()}, {layout[1]} sparse axes\n"
                "Pass the same shape on every rank."
            )
            raise blame(error, 0, rank)
    counts = layouts[:, 0].tolist()

    def rows_of_all_ranks(rows: Tensor) -> Tensor:
        joined = rows.new_empty((sum(counts), *rows.shape[1:]))
        pycoll.allgather(group, as_array(rows), out=as_array(joined), splits=counts)
        return joined

    all_indices, all_values = rows_of_all_ranks(indices).t(), rows_of_all_ranks(values)
    with torch.no_grad():
        tensor.copy_(torch.sparse_coo_tensor(all_indices, all_values, own.shape).coalesce())


def _moved(tensor: Tensor) -> Array:
    return as_array(tensor, opaque=True)


def _one_for_each_rank(work: Work, parts: list[Array]) -> list[Array]:
    if len(parts) != work.group.size:
        raise ValueError(
            f"the list has {len(parts)} tensors. Pass one for each of the {work.group.size} ranks."
        )
    return parts


def _parts(work: Work, parts: list[Array], own: Array, *, even: bool = True) -> list[Array]:
    """Check a list against this rank's own tensor."""
    for rank, part in enumerate(_one_for_each_rank(work, parts)):
        same_size = even or rank == work.group.rank
        if part.dtype != own.dtype or (same_size and part.size != own.size):
            raise ValueError(
                f"tensor {rank} of the list has {part.size} elements of {part.dtype}, but this "
                f"rank's own has {own.size} of {own.dtype}. Make them equal."
            )
    return parts


def _uneven_sizes(parts: Sequence[Array]) -> list[int] | None:
    sizes = [part.size for part in parts]
    return sizes if min(sizes) < max(sizes) else None


def _packed(parts: Sequence[Array]) -> Array:
    return np.concatenate([part.reshape(-1) for part in parts])


def _unpacked_later(work: Work, parts: Sequence[Array]) -> Array:
    whole = np.empty(sum(part.size for part in parts), parts[0].dtype)

    def unpack() -> None:
        start = 0
        for part in parts:
            part[...] = whole[start : start + part.size].reshape(part.shape)
            start += part.size

    work.then(unpack)
    return whole
