/* The terms in which an algorithm states its demands to the cost model. */
#ifndef PYCOLL_PLAN_TERMS_H
#define PYCOLL_PLAN_TERMS_H

#include "plan/method.h"

/* A run of like steps in the reducing of one fragment, as its busiest rank sees them. */
typedef struct {
    int axis;         /* or any other set of links that no other number shares */
    bool distributes; /* an allreduce also runs it backwards */
    bool elsewhere;   /* on other nodes and links than the other terms */
    double bytes;     /* in one message */
    double hops;      /* of the longest message */
    double steps;     /* from the first rank's start to the last rank's end */
    double rounds;    /* of those, the ones in which one rank has work */
    double sends;     /* per round, and as many receives */
    double served;  /* if not 0, the messages that the busiest core pays for, in place of `sends` */
    double adds;    /* messages added per round */
    double sharing; /* messages on the busiest link per round, the opposite lane's included */
    double links;   /* that a round's messages take side by side, with `sharing` on each */
    double both_ways; /* the load of reducing and distributing together, over that of one of them */
} pycoll_cost_term;

enum { PYCOLL_MAX_COST_TERMS = 32 };

/* The terms of one leader's share of one fragment on one lane, as its method lists them. */
struct pycoll_costing {
    const pycoll_setup *setup;
    const pycoll_call *call;
    const pycoll_schedule *schedule;
    const pycoll_grid *grid;
    int lane, first_axis;
    bool opposed; /* every lane has a twin in the other direction */
    double bytes; /* what is left of the share */
    double chunk_bytes, segment_bytes;
    double value_width, short_width; /* over that of the partial results, where they may stand in */
    int count;
    pycoll_cost_term terms[PYCOLL_MAX_COST_TERMS];
};

/* Append `steps` steps of one message each, to a neighbour. */
pycoll_cost_term *pycoll_add_term(pycoll_costing *costing, int axis, double steps, double bytes);

/* Append a pipeline that carries `bytes`, a chunk at a time, over `depth` links in a row. */
pycoll_cost_term *pycoll_add_pipeline_term(pycoll_costing *costing, int axis, double bytes,
                                           int depth);

/* A fragment's first term sends values in its first step. A ring may go on with short sums. */
void pycoll_narrow_first_term(const pycoll_costing *costing, pycoll_cost_term *term, bool is_ring);

/* Cut a term's messages into the schedule's segments. */
void pycoll_cut_term_into_laps(const pycoll_costing *costing, pycoll_cost_term *term);

/* The mean distance between two nodes of the job. */
double pycoll_mean_hops(const pycoll_embedding *embedding);

#endif
