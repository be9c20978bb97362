/* What only the Python package needs. */
#ifndef PYCOLL_GLUE_H
#define PYCOLL_GLUE_H

#include "engine/engine.h"

/* The common call with the fewest arguments, since cffi charges for each one.
 * `code` is dtype | op << 8 | algorithm << 16. */
int pycoll_allreduce_in_place(pycoll_group *group, int code, void *buffer, size_t count);

/* End the process with status 1, after logging `reason`, unless it has ended within `seconds`.
 * A thread in C does it, because MPI_Finalize runs after the interpreter has gone. */
void pycoll_exit_within(double seconds, const char *reason);

#endif
