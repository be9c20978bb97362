/* How ranks come to decide alike before they have a group: by MPI's own collectives. Those can
 * neither take a message of the program's nor run any of its callbacks. */
#ifndef PYCOLL_PRELOAD_AGREEMENT_H
#define PYCOLL_PRELOAD_AGREEMENT_H

#include "kernels/kernels.h"

#include <mpi.h>
#include <stdint.h>

/* Which calls pycoll carries. */
typedef struct {
    uint64_t min_bytes;
    pycoll_sums sums;
} pycoll_policy;

/* Reduce `words` over `comm`, in place, within PYCOLL_TIMEOUT if that is set. */
pycoll_status pycoll_preload_agree(MPI_Comm comm, int64_t *words, int count, MPI_Op op);

/* Read the variables on all ranks of `comm`. They all get the same policy, or all fail. */
pycoll_status pycoll_preload_agree_on_policy(MPI_Comm comm, pycoll_policy *policy);

/* NULL if the variable is unset or blank. */
const char *pycoll_preload_variable(const char *name);

#endif
