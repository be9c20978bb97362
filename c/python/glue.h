/* What only the Python package needs. */
#ifndef PYCOLL_GLUE_H
#define PYCOLL_GLUE_H

#include "api/engine.h"

/* End the process with status 1, after logging `reason`, unless it has ended within `seconds`.
 * A thread in C does it, because MPI_Finalize runs after the interpreter has gone. */
void pycoll_exit_within(double seconds, const char *reason);

#endif
