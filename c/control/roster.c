#include "control/roster.h"

#include "support/hash.h"

#include <stdio.h>

enum { SMALL_GROUP = 16 };

pycoll_rank_name pycoll_name_rank(const pycoll_roster *roster, int rank) {
    pycoll_rank_name name;
    if (roster->world_ranks && roster->world_ranks[rank] != rank)
        (void)snprintf(name.chars, sizeof name.chars, "rank %d (world rank %d)", rank,
                       roster->world_ranks[rank]);
    else
        (void)snprintf(name.chars, sizeof name.chars, "rank %d", rank);
    return name;
}

void pycoll_name_collective(const pycoll_roster *roster, int64_t sequence, pycoll_text *text) {
    if (sequence > 0)
        pycoll_append(text, "collective %lld of group \"%s\"", (long long)sequence, roster->name);
    else
        pycoll_append(text, "the making of group \"%s\"", roster->name);
}

static bool is_power_of_two(int number) {
    return (number & (number - 1)) == 0;
}

int pycoll_neighbours(const pycoll_roster *roster, int neighbours[PYCOLL_MOST_NEIGHBOURS]) {
    int size = roster->size, count = 0;
    bool small = size <= SMALL_GROUP;
    for (int distance = 1; distance < size; distance += small ? 1 : distance) {
        neighbours[count++] = (roster->rank + distance) % size;
        if (!small && !is_power_of_two(size - distance))
            neighbours[count++] = (roster->rank + size - distance) % size;
    }
    return count;
}

void pycoll_identity_describe(const pycoll_identity *identity, pycoll_text *text) {
    pycoll_call_describe(&identity->call, text);
    if (identity->type_hash)
        pycoll_append(text, " of %s (fingerprint %08x)", identity->type_name,
                      (unsigned)identity->type_hash);
    if (identity->parts_hash)
        pycoll_append(text, " with splits (fingerprint %08x)", (unsigned)identity->parts_hash);
}

bool pycoll_identities_equal(const pycoll_identity *identity, const pycoll_identity *other) {
    return pycoll_calls_equal(&identity->call, &other->call) &&
           identity->type_hash == other->type_hash && identity->parts_hash == other->parts_hash;
}

uint64_t pycoll_signature(uint64_t seed, const pycoll_identity *identity) {
    const pycoll_call *call = &identity->call;
    uint64_t kind = call->collective << 24 | call->dtype << 16 | call->op << 8 | call->algorithm |
                    (uint64_t)(uint32_t)call->root << 32;
    uint64_t hash = pycoll_mix(pycoll_mix(pycoll_mix(0, seed), kind), call->count);
    if (identity->type_hash || identity->parts_hash)
        hash = pycoll_mix(pycoll_mix(hash, identity->type_hash), identity->parts_hash);
    return hash | 1;
}
