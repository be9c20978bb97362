"""MPI collectives that use only the links between neighbouring nodes of a mesh or torus.

Importing the package does not start MPI; the first call does.
"""

from pkgutil import extend_path

# Python started in a checkout finds this source first, but the extension where it is installed.
__path__ = extend_path(__path__, __name__)

from pycoll._calls import (
    Request,
    allgather,
    allreduce,
    alltoall,
    barrier,
    broadcast,
    gather,
    iallgather,
    iallreduce,
    ialltoall,
    ibarrier,
    ibroadcast,
    igather,
    irecv,
    ireduce,
    ireduce_scatter,
    iscatter,
    isend,
    recv,
    reduce,
    reduce_scatter,
    scatter,
    send,
)
from pycoll._errors import CollectiveTimeout, Error, MismatchError, PeerError, TopologyError
from pycoll._group import Group, with_aggregators
from pycoll._shared import empty
from pycoll._topology import Topology

__all__ = [
    "CollectiveTimeout",
    "Error",
    "Group",
    "MismatchError",
    "PeerError",
    "Request",
    "Topology",
    "TopologyError",
    "allgather",
    "allreduce",
    "alltoall",
    "barrier",
    "broadcast",
    "empty",
    "gather",
    "iallgather",
    "iallreduce",
    "ialltoall",
    "ibarrier",
    "ibroadcast",
    "igather",
    "irecv",
    "ireduce",
    "ireduce_scatter",
    "iscatter",
    "isend",
    "recv",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send",
    "with_aggregators",
]
