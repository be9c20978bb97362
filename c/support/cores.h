/* How many cores a rank may keep busy. */
#ifndef PYCOLL_CORES_H
#define PYCOLL_CORES_H

/* Those that the calling thread may run on. */
int pycoll_allowed_cores(void);

/* Those that it has to itself: no more than its even share of what the job has on this host. At
 * least 1. If the launcher does not say how many ranks are here, all `world_size` might be. */
int pycoll_own_cores(int world_size);

#endif
