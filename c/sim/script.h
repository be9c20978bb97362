/* What to simulate, as pycoll/_tools/simulate/launch.py writes it: words between blanks.
 *
 *     RANKS HOLDS_DATA STRICT GROUPS ROUNDS
 *     for each group:                COLLECTIVE DTYPE UNEVEN COPIES SIZE MEMBER...
 *     for each round, then group:    COUNT METHOD SEGMENT_BYTES BY_NODE LOCAL AXES LENGTH...
 *
 * A method is "pycoll", "bine", "bine_utofu" or an algorithm of peers/classic.c. */
#ifndef SIM_SCRIPT_H
#define SIM_SCRIPT_H

#include "sim/peers/bine.h"

#include <stdio.h>

enum { SIM_WORD_BYTES = 32 };

/* What a group does in one round. */
typedef struct {
    size_t count;
    char method[SIM_WORD_BYTES];
    size_t segment_bytes;
    bool by_node;
    sim_shape shape;
} sim_turn;

typedef struct {
    pycoll_collective collective;
    pycoll_dtype dtype;
    bool uneven; /* an alltoall whose parts have any size up to the count */
    int copies;  /* of each call, which start together */
    int size, *members;
    sim_turn *turns; /* by round */
} sim_group;

typedef struct {
    int ranks, group_count, rounds;
    bool holds_data, strict;
    sim_group *groups;
} sim_script;

sim_script sim_script_read(FILE *file);

#endif
