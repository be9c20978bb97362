#ifndef PYCOLL_HASH_H
#define PYCOLL_HASH_H

#include <stdint.h>

/* Fold `value` into `hash`. Good for telling settings apart; not for secrets. */
static inline uint64_t pycoll_mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15U + 1;
    return hash ^ hash >> 32;
}

static inline uint64_t pycoll_mix_text(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = pycoll_mix(hash, (unsigned char)*text);
    return hash;
}

/* A number that no other process has. Never 0. */
uint64_t pycoll_random_id(void);

#endif
