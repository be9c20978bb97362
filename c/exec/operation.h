/* One run of one plan on this rank. */
#ifndef PYCOLL_OPERATION_H
#define PYCOLL_OPERATION_H

#include "exec/script.h"
#include "support/list.h"

/* What is worked out once for all calls of one kind and size. */
typedef struct {
    pycoll_schedule schedule;
    pycoll_scratch scratch;
    pycoll_reduction reduction;
    size_t unit_bytes[PYCOLL_BUFFERS];
    bool streams; /* the output would not stay in the caches */
} pycoll_recipe;

pycoll_recipe pycoll_recipe_of(const pycoll_plan *plan);

typedef struct {
    /* The owner fills these in, except for `plan.schedule`. */
    pycoll_plan plan;
    pycoll_recipe recipe;
    const pycoll_script *script; /* the recipe's steps; NULL if a cursor has to work them out */
    bool tries_zero_copy;        /* with the schedule below, and falls back on the recipe's */
    pycoll_schedule zero_copy;
    uint64_t signature; /* never 0, and unlike that of the operations just before */
    int bank;           /* one of the schedule's, and the same on all ranks */
    const void *in;
    void *out;

    int unfinished; /* slots */
    uint64_t steps; /* grows as long as the operation makes progress */

    /* The executor's own. */
    pycoll_link link;
    uint64_t serial;
    int first_slot, slots;
    int next_in_script;
} pycoll_operation;

#endif
