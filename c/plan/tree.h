/* Pipelines that other algorithms borrow. */
#ifndef PYCOLL_PLAN_TREE_H
#define PYCOLL_PLAN_TREE_H

#include "plan/phase.h"

/* A pipeline from position `parent` of `row`, or from this rank if that is negative, to the
 * children that are then added. */
pycoll_phase *pycoll_build_pipeline(pycoll_builder *builder, const pycoll_row *row, int parent);
void pycoll_add_child(pycoll_phase *phase, const pycoll_row *row, int child);

/* From position `root`: once round a cycle in the lane's direction, or out to both ends. */
void pycoll_build_chain(pycoll_builder *builder, pycoll_row row, bool closed, int root);

#endif
