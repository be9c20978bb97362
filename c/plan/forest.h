/* What the two methods on a forest share. */
#ifndef PYCOLL_PLAN_FOREST_H
#define PYCOLL_PLAN_FOREST_H

#include "plan/phase.h"
#include "plan/terms.h"

/* All nodes, in the tree's preorder. */
pycoll_row pycoll_preorder_row(const pycoll_plan *plan, const pycoll_ordered_tree *tree);

typedef struct {
    int parent; /* a position, or -1 at the root */
    int depth;
} pycoll_ancestry;

pycoll_ancestry pycoll_ancestry_of(const pycoll_ordered_tree *tree, int position);

/* Append a lane's pipeline through `depth` nodes, with the work of the forest's busiest node. */
pycoll_cost_term *pycoll_add_forest_term(pycoll_costing *costing, const pycoll_forest *forest,
                                         int depth);

/* Whether the group has a forest, and the call's algorithm allows it. */
bool pycoll_may_use_forest(const pycoll_setup *setup, const pycoll_call *call);

#endif
