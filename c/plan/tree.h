/* Pipelines that other algorithms borrow. */
#ifndef PYCOLL_PLAN_TREE_H
#define PYCOLL_PLAN_TREE_H

#include "plan/phase.h"

/* From position `root`: once round a cycle in the lane's direction, or out to both ends. */
void pycoll_build_chain(pycoll_builder *builder, pycoll_row row, bool closed, int root);

#endif
