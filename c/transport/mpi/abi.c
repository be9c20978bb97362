#include "transport/mpi/abi.h"

pycoll_mpi_abi pycoll_abi;
