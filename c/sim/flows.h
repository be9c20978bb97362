/* Bytes that pass through several resources at once, such as links and memories.
 *
 * Rates are max-min fair: no flow can go faster without slowing one that is no faster than it. */
#ifndef SIM_FLOWS_H
#define SIM_FLOWS_H

#include "sim/events.h"

typedef struct sim_flow sim_flow;

/* Set `bytes_per_s`, and zero the rest. It may change just as a flow starts or ends here. */
typedef struct sim_resource {
    double bytes_per_s;
    double load;  /* the sum of its flows' rates */
    double level; /* if it is full, the rate of the flows that it holds back; else 0 */
    sim_flow **flows;
    int count, room;
    int streams; /* its flows and their twins */
    bool stale;
    struct sim_resource *next_stale;
} sim_resource;

struct sim_flow {
    double most_per_s;
    int twins; /* it stands for this many more flows just like it */
    sim_resource **path;
    int length;
    void (*done)(void *context);
    void *context;

    double rate, bytes, since_s; /* `bytes` were left at `since_s` */
    sim_event end;
};

/* The caller fills in the first six fields, and keeps the flow and its path until `done`. */
void sim_flow_start(sim_flow *flow, double bytes);

#endif
