#ifndef SIM_PEERS_BINE_H
#define SIM_PEERS_BINE_H

#include "sim/peers/steps.h"
#include "topology/network.h"

/* The torus that the ranks are taken to form, the first axis varying fastest. */
typedef struct {
    int local; /* ranks on each node, which vary faster still */
    int axes;
    int length[PYCOLL_MAX_AXES]; /* at least 2 */
} sim_shape;

enum { SIM_BINE_PORTS = PYCOLL_TOFU_INTERFACES };

/* `wires` has one for each port. */
void sim_bine_allreduce(const sim_peer *peer, const sim_shape *shape, pycoll_wire *const *wires);

#endif
