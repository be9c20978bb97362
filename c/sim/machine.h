/* The memory and the arithmetic of a simulated node. */
#ifndef PYCOLL_SIM_MACHINE_H
#define PYCOLL_SIM_MACHINE_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

/* Collective. With `hollow_bytes` above 0, buffers of up to that size hold no data and take no
 * memory, so that hundreds of ranks can each reduce gigabytes. */
void pycoll_sim_start(double add_bytes_per_s, size_t hollow_bytes);

void *pycoll_sim_alloc(size_t bytes);
void pycoll_sim_free(void *buffer);

/* A float sum for the MPI library's algorithms that costs them what pycoll_reduce() costs us. */
MPI_Op pycoll_sim_sum(void);

#endif
