/* What only the Python package needs. */
#ifndef PYCOLL_GLUE_H
#define PYCOLL_GLUE_H

#include "engine/engine.h"

/* Calls on contiguous arrays, with few arguments, since cffi charges for each one.
 * `code` is dtype | op << 4 | algorithm << 8 | collective << 12. */
int pycoll_allreduce_in_place(pycoll_group *group, int code, void *buffer, size_t count);

/* A reduce_scatter, an allgather or a broadcast. Returns -1, having done nothing, if the root or
 * the counts are wrong, or if the buffers overlap other than in place. */
int pycoll_run_plain(pycoll_group *group, int code, int root, const char *in, size_t in_count,
                     char *out, size_t out_count);

/* End the process with status 1, after logging `reason`, unless it has ended within `seconds`.
 * A thread in C does it, because MPI_Finalize runs after the interpreter has gone. */
void pycoll_exit_within(double seconds, const char *reason);

#endif
