/* What the drop-in library keeps for a whole process, from MPI_Init to MPI_Finalize.
 *
 * All its messages travel on one private duplicate of MPI_COMM_WORLD. Each group has a *context*
 * there, a block of tags that no other group of any of its ranks has. */
#ifndef PYCOLL_PRELOAD_WORLD_H
#define PYCOLL_PRELOAD_WORLD_H

#include "api/engine.h"
#include "preload/agreement.h"

typedef struct {
    MPI_Comm comm;        /* the private one, whose errors return */
    pycoll_policy policy; /* what it leaves to MPI needs no further thought */
} pycoll_world;

/* Call it as soon as MPI has started. Collective over MPI_COMM_WORLD. */
void pycoll_preload_start(void);

/* NULL before that, in a job of one rank, and once MPI is ending. */
const pycoll_world *pycoll_preload_world(void);

/* Write the world rank of each of the `size` ranks of `comm`. False if some rank was started by
 * another launch, or is only known through a session; all ranks then find the same. Local. */
bool pycoll_preload_members(MPI_Comm comm, int size, int *members);

/* Make a wire of `members`, the ranks of `comm`, in a context of its own. `*wire` is NULL on all
 * ranks if none is free. Collective. */
pycoll_status pycoll_preload_wire(MPI_Comm comm, const int *members, pycoll_wire **wire);

#endif
