/* The cost model, and the cut that it prices. */
#ifndef PYCOLL_COST_H
#define PYCOLL_COST_H

#include "plan/plan.h"

/* Given a schedule's method and number of lanes, fill in the rest: the cheapest cut. */
void pycoll_cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule);

/* The most lanes that a schedule's method can keep busy. */
int pycoll_most_lanes(const pycoll_setup *setup, const pycoll_schedule *schedule);

/* The modelled time of a cut schedule. */
double pycoll_cost(const pycoll_setup *setup, const pycoll_call *call,
                   const pycoll_schedule *schedule);

/* A run of like steps in the reducing of one fragment, as its busiest rank sees them. */
typedef struct {
    int axis;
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
    double both_ways; /* the load of reducing and distributing together, over that of one of them */
} pycoll_cost_term;

enum { PYCOLL_MAX_COST_TERMS = 32 };

/* The terms of a fragment of `bytes` on a lane. Returns their number. */
int pycoll_cost_terms(const pycoll_setup *setup, const pycoll_call *call,
                      const pycoll_schedule *schedule, int lane, double bytes,
                      pycoll_cost_term terms[PYCOLL_MAX_COST_TERMS]);

/* The bytes that one unit of a lane's range stands for on the network. */
size_t pycoll_bytes_per_unit(const pycoll_setup *setup, const pycoll_call *call,
                             const pycoll_schedule *schedule);

#endif
