/* Shared arrays: one segment for each rank of a node, all mapped by all. */
#ifndef PYCOLL_SHM_ARRAYS_H
#define PYCOLL_SHM_ARRAYS_H

#include "transport/shm/segment.h"

typedef struct pycoll_shared_array {
    pycoll_link link; /* in the list of its group's arrays, while it has a group */
    uint32_t id;      /* alike on all ranks */
    int ranks, rank;  /* within the node */
    pycoll_segment *segments[];
} pycoll_shared_array;

/* With no segments yet. NULL if out of memory. */
pycoll_shared_array *pycoll_shared_array_new(int ranks, int rank);
void pycoll_shared_array_destroy(pycoll_shared_array *array);

/* This rank has no more use for its own segment. */
void pycoll_shared_array_discard(pycoll_shared_array *array);

static inline char *pycoll_own_data(const pycoll_shared_array *array) {
    return array->segments[array->rank]->data;
}

/* The array of `list` whose own segment holds `address`, or NULL. */
const pycoll_shared_array *pycoll_array_holding(const pycoll_link *list, const void *address);

/* The data of local rank `rank` in the array `id` of `list`. */
char *pycoll_array_data_of(const pycoll_link *list, uint32_t id, int rank);

/* Destroy the arrays that all their ranks have discarded. Until then a rank may still lend from its
 * own segment, so the others keep it mapped. */
void pycoll_arrays_sweep(pycoll_link *list);

/* Empty `list`. An array that this rank still uses lives on, as ordinary memory. */
void pycoll_arrays_disown(pycoll_link *list);

#endif
