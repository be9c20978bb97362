/* The executor runs plans. It knows no group, and reaches other ranks only through transports.
 *
 * It has a row of pipeline slots, each with its own channel and scratch space. An operation uses
 * one bank of neighbouring slots. Each slot takes its operations in order, and starts on the next
 * as soon as it has done its own part of the last, so one call fills the pipeline while another
 * drains it. Here call 1 has one bank of four slots, and the others take turns on two banks of two:
 *
 *     slot 0   | call 1      | call 2        | call 4
 *     slot 1   | call 1        | call 2        | call 4
 *     slot 2   | call 1          | call 3        | call 5
 *     slot 3   | call 1            | call 3        | call 5
 */
#ifndef PYCOLL_EXECUTOR_H
#define PYCOLL_EXECUTOR_H

#include "exec/operation.h"
#include "support/workers.h"
#include "transport/transport.h"

typedef struct pycoll_executor pycoll_executor;

typedef struct {
    pycoll_transport *network;
    pycoll_transport *node; /* for steps within a node; NULL if they use the network too */
    const pycoll_workers *workers;
    pycoll_heap *heap; /* for scratch space; NULL if any memory will do */
    int first_channel; /* of slot 0 */
    int step_capacity;
    const bool *core_is_shared; /* whether spinning would only keep a peer from running */
} pycoll_workplace;

/* NULL if out of memory. */
pycoll_executor *pycoll_executor_create(const pycoll_workplace *workplace);
void pycoll_executor_free(pycoll_executor *executor);

/* Whether an operation can start now. It always can once the earlier ones have finished. */
bool pycoll_executor_has_room(const pycoll_executor *executor, const pycoll_recipe *recipe);

/* All ranks start their operations in the same order. `operation` must stay where it is until its
 * `unfinished` is 0. */
pycoll_status pycoll_executor_start(pycoll_executor *executor, pycoll_operation *operation);

/* Do what can be done without waiting, or a fair share of it, and set `*moved` if there was any. A
 * caller that `is_idle` has nothing else to do, so this may poll the network for a moment. */
pycoll_status pycoll_executor_advance(pycoll_executor *executor, bool is_idle, bool *moved);

/* List up to `most` peers that `operation` waits for, perhaps more than once, and return their
 * number. Set `*disagrees` if one of them is in another call. */
int pycoll_executor_awaited(const pycoll_executor *executor, const pycoll_operation *operation,
                            int *peers, int most, bool *disagrees);

/* Drop all operations, for good. Late messages may still land in the executor's scratch space. */
void pycoll_executor_abort(pycoll_executor *executor);

#endif
