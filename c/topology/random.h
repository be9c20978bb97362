/* Random choices that all ranks make alike. */
#ifndef PYCOLL_RANDOM_H
#define PYCOLL_RANDOM_H

#include <stdint.h>

/* Knuth's linear congruential generator. Any value will do as the first `state`. */
static inline int pycoll_random_below(uint64_t *state, int bound) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int)((*state >> 33) * (uint64_t)bound >> 31);
}

#endif
