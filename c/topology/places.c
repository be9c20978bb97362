#include "topology/places.h"

#include <stdint.h>
#include <stdlib.h>

/* Whether every place has a bucket of its own, as once the set fills much of its network. */
static bool is_dense(const pycoll_places *places) {
    return places->largest < 1 << places->bits;
}

/* The bucket that holds `place`, or else the empty one that would. Fibonacci hashing. */
static int *bucket_for(const pycoll_places *places, int place) {
    if (is_dense(places))
        return &places->bucket[place];
    uint32_t at = (uint32_t)place * UINT32_C(0x9e3779b9) >> (32 - places->bits);
    while (places->bucket[at] && places->place[places->bucket[at] - 1] != place)
        at = (at + 1) & ((UINT32_C(1) << places->bits) - 1);
    return &places->bucket[at];
}

int pycoll_places_find(const pycoll_places *places, int place) {
    return places->count && place <= places->largest ? *bucket_for(places, place) - 1 : -1;
}

static bool rebuild(pycoll_places *places, int bits) {
    int *place = realloc(places->place, (sizeof *place << bits) / 2);
    if (!place)
        return false;
    places->place = place;
    free(places->bucket);
    places->bucket = calloc((size_t)1 << bits, sizeof(int));
    places->bits = bits;
    for (int number = 0; places->bucket && number < places->count; number++)
        *bucket_for(places, place[number]) = number + 1;
    return places->bucket;
}

int pycoll_places_add(pycoll_places *places, int place) {
    int known = pycoll_places_find(places, place);
    if (known >= 0)
        return known;
    bool was_dense = is_dense(places), full = places->count == (1 << places->bits) / 2;
    places->largest = place > places->largest ? place : places->largest;
    int bits = places->bits ? places->bits + full : 6;
    if ((full || was_dense != is_dense(places)) && !rebuild(places, bits)) {
        pycoll_places_free(places);
        return -1;
    }
    places->place[places->count] = place;
    *bucket_for(places, place) = ++places->count;
    return places->count - 1;
}

void pycoll_places_free(pycoll_places *places) {
    free(places->place);
    free(places->bucket);
    *places = (pycoll_places){0};
}
