"""The real C engine and its peers on a simulated machine, which c/sim provides. Simulated times do
not depend on the machine that computes them."""

from pycoll._tools.simulate.call import COLLECTIVES, Call
from pycoll._tools.simulate.launch import Simulation, simulate
from pycoll._tools.simulate.peers import PEERS

__all__ = ["COLLECTIVES", "PEERS", "Call", "Simulation", "simulate"]
