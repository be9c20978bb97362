"""The calls, from the front end in c/python, once that has the parts of this package that it uses.

All ranks of a group make the same collectives in the same order. Any call may raise MismatchError,
CollectiveTimeout or PeerError; a wrong argument raises TypeError or ValueError on its own rank.
"""

import numpy as np

from pycoll import _arrays, _group, _operation
from pycoll._front import *  # noqa: F403
from pycoll._native import error_for, front

front.link_package(
    {
        "ndarray": np.ndarray,
        "empty": np.empty,
        "group_for": _group.group_for,
        "ELEMENTS": _arrays.ELEMENTS,
        "TENSOR_DTYPES": _arrays.TENSOR_DTYPES,
        "TORCH_TYPES": _arrays.TORCH_TYPES,
        "export": _arrays.export,
        "overlaps_itself": _arrays.overlaps_itself,
        "refuse_pointers": _arrays.refuse_pointers,
        "error_for": error_for,
        "OPS": _operation.OPS,
        "op_code": _operation.op_code,
        "ALGORITHMS": _operation.ALGORITHMS,
        "algorithm_code": _operation.algorithm_code,
        "integer": _operation.integer,
    }
)
