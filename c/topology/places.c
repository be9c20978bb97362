#include "topology/places.h"

#include <stdint.h>
#include <stdlib.h>

/* The bucket that holds `place`, or else the empty one that would. Fibonacci hashing. */
static int *bucket_for(const pycoll_places *places, int place) {
    uint32_t at = (uint32_t)place * UINT32_C(0x9e3779b9) >> (32 - places->bits);
    while (places->bucket[at] && places->place[places->bucket[at] - 1] != place)
        at = (at + 1) & ((UINT32_C(1) << places->bits) - 1);
    return &places->bucket[at];
}

int pycoll_places_find(const pycoll_places *places, int place) {
    return places->count ? *bucket_for(places, place) - 1 : -1;
}

static bool make_room(pycoll_places *places) {
    int bits = places->bits ? places->bits + 1 : 4;
    int *place = realloc(places->place, (sizeof *place << bits) / 2);
    if (!place)
        return false;
    places->place = place;
    int *bucket = calloc((size_t)1 << bits, sizeof *bucket);
    if (!bucket)
        return false;
    free(places->bucket);
    places->bucket = bucket;
    places->bits = bits;
    for (int number = 0; number < places->count; number++)
        *bucket_for(places, place[number]) = number + 1;
    return true;
}

int pycoll_places_add(pycoll_places *places, int place) {
    if (places->count == (1 << places->bits) / 2 && !make_room(places))
        return -1;
    int *bucket = bucket_for(places, place);
    if (!*bucket) {
        places->place[places->count] = place;
        *bucket = ++places->count;
    }
    return *bucket - 1;
}

void pycoll_places_free(pycoll_places *places) {
    free(places->place);
    free(places->bucket);
    *places = (pycoll_places){0};
}
