/* Wires between simulated ranks, with the costs of an MPI library. */
#ifndef SIM_MESSAGES_H
#define SIM_MESSAGES_H

#include "sim/links.h"
#include "transport/wire.h"

/* A wire for each of `members`, which are ranks of the job and must outlive the wires.
 *
 * Messages between nodes take `interface` at both ends. With `puts` they cost what uTofu's do, into
 * places that were agreed on and registered beforehand. */
pycoll_wire **sim_wires_open(const int *members, int size, int interface, bool puts);

#endif
