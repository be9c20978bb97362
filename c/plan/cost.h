/* The cost model, and the tiling that it prices. */
#ifndef PYCOLL_COST_H
#define PYCOLL_COST_H

#include "plan/plan.h"

/* Given a schedule's method and number of lanes, fill in the rest: the cheapest tiling. */
void pycoll_tile(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule);

/* The most lanes that a schedule's method can keep busy. */
int pycoll_most_lanes(const pycoll_setup *setup, const pycoll_schedule *schedule);

/* The modelled time of a tiled schedule. */
double pycoll_cost(const pycoll_setup *setup, const pycoll_call *call,
                   const pycoll_schedule *schedule);

/* A run of like steps in the folding of one tile, as its busiest rank sees them. */
typedef struct {
    int axis;
    bool spreads;   /* an allreduce also runs it backwards */
    bool elsewhere; /* on other nodes and links than the other legs */
    double bytes;   /* in one message */
    double hops;    /* of the longest message */
    double steps;   /* from the first rank's start to the last rank's end */
    double rounds;  /* of those, the ones in which one rank has work */
    double sends;   /* per round, and as many receives */
    double served;  /* if not 0, the messages that the busiest core pays for, in place of `sends` */
    double adds;    /* messages added per round */
    double sharing; /* messages on the busiest link per round, the opposite lane's included */
    double both_ways; /* the load of folding and spreading together, over that of one of them */
} pycoll_leg;

enum { PYCOLL_MAX_LEGS = 32 };

/* The legs of a tile of `bytes` on a lane. Returns their number. */
int pycoll_legs(const pycoll_setup *setup, const pycoll_call *call, const pycoll_schedule *schedule,
                int lane, double bytes, pycoll_leg legs[PYCOLL_MAX_LEGS]);

/* The bytes that one unit of a lane's range stands for on the network. */
size_t pycoll_bytes_per_unit(const pycoll_setup *setup, const pycoll_call *call,
                             const pycoll_schedule *schedule);

#endif
