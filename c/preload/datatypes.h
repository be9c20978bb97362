/* MPI's datatypes and ops in pycoll's terms. */
#ifndef PYCOLL_PRELOAD_DATATYPES_H
#define PYCOLL_PRELOAD_DATATYPES_H

#include "pycoll.h"

#include <mpi.h>

/* False for a pair that pycoll lacks or that MPI forbids, so that MPI reports it as usual. */
bool pycoll_reduction_from_mpi(MPI_Datatype type, MPI_Op mpi_op, pycoll_dtype *dtype,
                               pycoll_op *op);

/* Whether an array of `type` is its own packed form: no gaps, and no change of order. */
bool pycoll_type_is_plain(MPI_Datatype type);

#endif
