/* The simulated machine, and the ranks on it. */
#ifndef SIM_JOB_H
#define SIM_JOB_H

#include "plan/machine.h"
#include "sim/actors.h"
#include "sim/flows.h"
#include "topology/topology.h"

/* One of a node's memories. */
typedef struct {
    sim_resource memory;
    sim_resource cores; /* what its busy cores can ask of it */
} sim_domain;

typedef struct {
    int coordinates[PYCOLL_MAX_AXES];
    int place; /* as in network.h; on a switch, the node's number */
    int ranks;
    sim_rank *first_rank;
    sim_domain *domains;
} sim_node;

struct sim_rank {
    int number;
    sim_node *node;
    sim_domain *domain; /* holds its memory and its cores */
    sim_rank *next_on_node;
    sim_actor *main;
    size_t hollow_bytes; /* of scratch that it has been given */
};

typedef struct {
    pycoll_machine costs;
    const pycoll_network *network;
    int rank_count, node_count;
    sim_rank *ranks;
    sim_node *nodes;
} sim_machine;

extern sim_machine sim_job;

/* A node's ranks take its memory domains in order, an equal number to each. A rank keeps to one,
 * even if it has the node to itself: that is where the pages that it touches first are put. */
void sim_job_place(const pycoll_topology *placed, int ranks, const pycoll_machine *costs);

#endif
