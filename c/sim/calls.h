/* One rank's part in a collective, its input, and the check of its result. */
#ifndef SIM_CALLS_H
#define SIM_CALLS_H

#include "plan/call.h"

/* Rooted calls have rank 0 as their root, and reductions are sums. PYCOLL_SEND is a ping-pong. */
typedef struct {
    pycoll_call call;
    int rank, size;
    int number; /* among the calls that start together, which all have different data */
    bool may_be_narrow;
    char *in, *out;
    size_t *in_offsets, *out_offsets; /* of an uneven alltoall; else NULL */
} sim_call;

size_t sim_in_count(const sim_call *call);
size_t sim_out_count(const sim_call *call);

/* Draw the offsets of an uneven alltoall. The caller frees `in_offsets`, which holds both. */
void sim_split(sim_call *call);

void sim_fill(const sim_call *call);

/* Ends the simulation if the result is wrong. */
void sim_check(const sim_call *call);

#endif
