/* Coordinates from the machine itself, for a group that was given no topology. */
#ifndef PYCOLL_LOCATION_H
#define PYCOLL_LOCATION_H

#include "topology/topology.h"

/* Plain bytes without padding, fit to be gathered from all ranks. */
typedef struct {
    bool known; /* false off Tofu */
    uint8_t tofu[PYCOLL_MAX_AXES];
    uint8_t logical_axes; /* 0 if the logical position is unknown */
    int32_t logical[3];
    int32_t shape[3]; /* of the job; unused axes are 1 */
} pycoll_location;

/* Ask where this process runs. Local; call it between MPI_Init and MPI_Finalize, and never while
 * another thread is inside MPI unless the library allows that. */
void pycoll_locate_self(pycoll_location *where);

/* Place `count` ranks. If any of them is not known to be on Tofu, succeed with `*placed` NULL. */
pycoll_status pycoll_topology_from_locations(const pycoll_location *locations, int count,
                                             pycoll_topology **placed);

#endif
