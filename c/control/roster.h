/* Who is in a group and what they call, and the words for both. */
#ifndef PYCOLL_ROSTER_H
#define PYCOLL_ROSTER_H

#include "plan/call.h"

#include <stdint.h>

enum {
    PYCOLL_NAME_BYTES = 64,
    PYCOLL_TYPE_NAME_BYTES = 40,
    PYCOLL_MOST_NEIGHBOURS = 48 /* two for each bit of a rank */
};

typedef struct {
    int rank, size;
    int aggregators; /* the last ranks */
    double timeout_s;
    char name[PYCOLL_NAME_BYTES];
    const int *world_ranks; /* NULL if they are the same, or not yet known */
} pycoll_roster;

/* All that ranks must agree on in one call. */
typedef struct {
    pycoll_call call;
    uint64_t type_hash;                     /* of a dtype that `call` does not describe, or 0 */
    uint64_t parts_hash;                    /* of uneven parts that all ranks know, or 0 */
    char type_name[PYCOLL_TYPE_NAME_BYTES]; /* how that dtype's text begins */
} pycoll_identity;

typedef struct {
    char chars[64];
} pycoll_rank_name;

/* "rank 3", or "rank 3 (world rank 7)". */
pycoll_rank_name pycoll_name_rank(const pycoll_roster *roster, int rank);

/* Append 'collective 41 of group "data"'. Collective 0 is the making of the group. */
void pycoll_name_collective(const pycoll_roster *roster, int64_t sequence, pycoll_text *text);

/* The ranks that control messages spread to: those at a distance that is a power of two, or all in
 * a small group. News crosses that graph in log P hops, by so many routes that absent ranks and cut
 * links do not stop it. Returns their number. */
int pycoll_neighbours(const pycoll_roster *roster, int neighbours[PYCOLL_MOST_NEIGHBOURS]);

void pycoll_identity_describe(const pycoll_identity *identity, pycoll_text *text);
bool pycoll_identities_equal(const pycoll_identity *identity, const pycoll_identity *other);

/* 63 bits of a hash of `seed` and the whole identity. Never 0. */
uint64_t pycoll_signature(uint64_t seed, const pycoll_identity *identity);

#endif
