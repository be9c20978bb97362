/* Phases in which everyone in a row talks to everyone: within a node, on a short axis, and with
 * aggregators. Operands are added in the row's order. */
#ifndef PYCOLL_PLAN_DIRECT_H
#define PYCOLL_PLAN_DIRECT_H

#include "plan/phase.h"

/* The owners, from position `first_owner` on, each finish one part. Past the row's end they are
 * aggregators, which have no data of their own. */
void pycoll_build_direct(pycoll_builder *builder, pycoll_row row, int owners, int first_owner);

/* One step, in which every rank reduces everything. Within a node, the range must fit a mailbox
 * buffer. */
void pycoll_build_all_at_once(pycoll_builder *builder, pycoll_row row);

/* A gather, scatter, alltoall or allgather on one node: each step moves up to `piece` bytes of
 * every part to its receiver. */
pycoll_phase *pycoll_build_node_exchange(pycoll_builder *builder, size_t piece);

/* Reduce within the node to its leaders: in one phase, or domain by domain and then across. */
void pycoll_build_to_leaders(pycoll_builder *builder);

#endif
