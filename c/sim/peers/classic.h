/* The algorithms of MPI libraries, which know nothing of the network's shape. Most are described
 * by Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations in MPICH"
 * (2005). pycoll/_tools/simulate/peers.py says which one a library picks. */
#ifndef SIM_PEERS_CLASSIC_H
#define SIM_PEERS_CLASSIC_H

#include "sim/peers/steps.h"

typedef void sim_algorithm(sim_peer *peer);

/* Ends the simulation if the collective has no algorithm of that name. */
sim_algorithm *sim_classic(pycoll_collective collective, const char *name);

/* Run an allreduce, a reduce or a broadcast among the first ranks of the nodes, and binomial trees
 * within them. `members` are the call's ranks in the job. */
void sim_by_node(sim_peer *peer, sim_algorithm *algorithm, const int *members);

#endif
