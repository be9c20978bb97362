/* What a schedule asks of the links and the cores, summed from its method's terms. */
#ifndef PYCOLL_PLAN_ACCOUNT_H
#define PYCOLL_PLAN_ACCOUNT_H

#include "plan/terms.h"
#include "plan/work.h"

/* The seconds that all fragments of all lanes ask for in one term, or in the whole call. */
typedef struct {
    double chain_s; /* of the slowest lane's slots */
    double steps;   /* of one slot, on the lane that has most */
    pycoll_work work;
    double sent_s; /* of all this node's messages, one after another */
    double link_s[PYCOLL_MAX_AXES];
} pycoll_demand;

enum { PYCOLL_REDUCING, PYCOLL_DISTRIBUTING, PYCOLL_WAYS };

typedef struct {
    const pycoll_setup *setup;
    const pycoll_call *call;
    const pycoll_schedule *schedule;
    pycoll_cores cores;
    double leaders; /* the ranks of a node that share its links */
    bool runs[PYCOLL_WAYS];
    double unit_bytes[PYCOLL_WAYS], segment_bytes; /* on the network */
    int terms;
    pycoll_demand term[PYCOLL_MAX_COST_TERMS][PYCOLL_WAYS];
    pycoll_demand whole;
    double elsewhere_s; /* of the links that a rooted call uses away from the root's rows */
    double ends_s;      /* the first and the last messages, while the core has nothing to do */
    double fragments;   /* whole ones, on the lane that has most */
    double slot_steps;  /* of one slot, on the lane that has most */
    double long_step_s; /* on a link: the longest in any lane's first term */
    double most_later_steps, fewest_later_steps; /* among the lanes */
    double wire_s,
        wire_squared_s2; /* the sum of all steps' times on a link, and of their squares */
} pycoll_account;

/* One trip of all fragments through the network. */
typedef struct {
    const pycoll_call *cut_for; /* the call that the schedule's segments were measured for */
    int threads;
    bool both_ways;
} pycoll_trip;

void pycoll_make_account(const pycoll_setup *setup, const pycoll_call *call,
                         const pycoll_schedule *schedule, pycoll_trip trip, pycoll_account *books);

#endif
