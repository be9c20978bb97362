/* Phases in which a rank has one partner. */
#ifndef PYCOLL_PLAN_HALVING_H
#define PYCOLL_PLAN_HALVING_H

#include "plan/phase.h"
#include "plan/terms.h"

/* Append a phase that reduces `kept` here and `taken` at the peer. */
pycoll_phase *pycoll_build_pair(pycoll_builder *builder, int peer, pycoll_range kept,
                                pycoll_range taken);

/* The same for the builder's range, of which this rank keeps `half`, 0 or 1. The peer of the
 * phase before keeps `last_peers_half` of its own range. */
void pycoll_build_halving(pycoll_builder *builder, int peer, int half, int last_peers_half);

/* Complete the last term, which is a halving that follows `earlier` others. Returns
 * the `earlier` of a next one. */
int pycoll_cost_halving(pycoll_costing *costing, int earlier);

#endif
