/* The network: it takes bytes from one rank's memory, over links, to another's. */
#ifndef SIM_LINKS_H
#define SIM_LINKS_H

#include "sim/job.h"

enum { SIM_ANY_INTERFACE = -1 };

typedef struct sim_transfer {
    const sim_rank *from, *to;
    int from_interface, to_interface; /* both may be SIM_ANY_INTERFACE */
    bool is_put;                      /* so MPI's `links_at_once` does not limit it */
    size_t bytes;
    double latency_s;            /* from the last byte's leaving to its arrival */
    sim_event arrival;           /* the caller fills in what to fire */
    void (*sent)(void *context); /* optional: the last byte has left. Gets the arrival's context */
    struct sim_transfer *next;
} sim_transfer;

/* An interface sends one transfer at a time, in order. Transfers that name none are given the best
 * that a library could do: a queue for each link that leaves the node, and another for single
 * packets, within the rate of all its interfaces together. */
void sim_transfer_start(sim_transfer *transfer);

/* The latency between two nodes, if that between neighbours is `first_hop_s`. */
double sim_latency_s(const sim_node *from, const sim_node *to, double first_hop_s);

#endif
