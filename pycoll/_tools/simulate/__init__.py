"""The real C engine, and SimGrid's ports of Open MPI's and MPICH's algorithms, on a simulated
network. Simulated times do not depend on the machine that computes them."""

from pycoll._tools.simulate.launch import COLLECTIVES, PEERS, Call, Simulation, simulate

__all__ = ["COLLECTIVES", "PEERS", "Call", "Simulation", "simulate"]
