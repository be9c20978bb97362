/* The steps of a short plan, written down once. Working them out takes longer than a short call's
 * messages do, and all calls of one kind and size take the same ones. */
#ifndef PYCOLL_SCRIPT_H
#define PYCOLL_SCRIPT_H

#include "plan/plan.h"

typedef struct {
    int steps;
    pycoll_step step[]; /* and behind them their transfers */
} pycoll_script;

/* Free it with free(). NULL if the plan needs its cursor, because it has several slots, a layout or
 * more than `most_steps`; or if out of memory. */
pycoll_script *pycoll_script_of(const pycoll_plan *plan, int most_steps);

/* As pycoll_cursor_next(), for the step at `index`. */
static inline bool pycoll_script_read(const pycoll_script *script, int index, pycoll_step *step) {
    if (index == script->steps)
        return false;
    pycoll_transfer *send = step->send, *receive = step->receive;
    *step = script->step[index];
    for (int at = 0; at < step->sends; at++)
        send[at] = step->send[at];
    for (int at = 0; at < step->receives; at++)
        receive[at] = step->receive[at];
    step->send = send;
    step->receive = receive;
    return true;
}

#endif
