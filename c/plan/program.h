/* Collectives across nodes, made of a method's phases. */
#ifndef PYCOLL_PLAN_PROGRAM_H
#define PYCOLL_PLAN_PROGRAM_H

#include "plan/phase.h"

/* Build the phases of an allreduce, reduce_scatter, allgather, broadcast or reduce. */
void pycoll_build_routed(pycoll_builder *builder);

#endif
