"""Placing a tensor, data and pipeline parallel job on the nodes. Needs numba.

A *slot* is a place for one rank, numbered as the rank that it holds by default. A placement is an
array of slots with the axes (pipeline, data, tensor), so that flattening it gives Megatron's rank
order.
"""

from pycoll._tools.map.job import Allocation, Job
from pycoll._tools.map.score import Score, Scorer
from pycoll._tools.map.search import place

__all__ = ["Allocation", "Job", "Score", "Scorer", "place"]
