/* Distinct places, numbered in the order in which they were added.
 *
 * It is a hash table, not an array by place, so that a small group on a large machine costs time
 * and memory in proportion to its own size. */
#ifndef PYCOLL_PLACES_H
#define PYCOLL_PLACES_H

#include <stdbool.h>

/* All zeros is the empty set. */
typedef struct {
    int count, largest;
    int *place;  /* by number */
    int *bucket; /* one more than a number, or 0 */
    int bits;    /* there are 2^bits buckets, and room for half as many places */
} pycoll_places;

/* The number of `place`, or -1 if it is not there. */
int pycoll_places_find(const pycoll_places *places, int place);

/* The number of `place`, which is added if it is new. If memory runs out, the set is emptied and
 * the result is -1. */
int pycoll_places_add(pycoll_places *places, int place);

/* Leaves the empty set. */
void pycoll_places_free(pycoll_places *places);

#endif
