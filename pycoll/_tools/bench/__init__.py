"""Time pycoll's collectives beside the MPI library's own, and check both."""
