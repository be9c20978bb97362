/* The three verbs that phases are written in, and the steps that they make.
 *
 * `posted_at` is where the range sits while it is on its way: in the mailbox buffer of the rank
 * that sends it, or in a compact stage. */
#ifndef PYCOLL_PLAN_VERBS_H
#define PYCOLL_PLAN_VERBS_H

#include "plan/range.h"

enum { PYCOLL_PIECES_AT_ONCE = 8 }; /* to one peer in one pass, where each piece is a message */

/* Send `range` to `peer`; when reducing, receive an operand from it. */
void pycoll_step_send(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                      size_t posted_at);

/* Go on holding `range`; when reducing, this rank's own data is the next operand. */
void pycoll_step_copy(const pycoll_phase *phase, pycoll_step *step, pycoll_range range,
                      size_t posted_at);

/* Receive `range` from `peer`; when reducing, send it. `relayed` says that another step of this
 * phase sends it on, and so, when reducing, has already added to it. */
void pycoll_step_receive(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                         size_t posted_at, bool relayed);

static inline size_t pycoll_steps_of(const pycoll_phase *phase) {
    return phase->count_steps ? phase->count_steps(phase) : phase->steps;
}

/* Whether the first step of each lap sends values straight from the input, though the others send
 * partial results. */
bool pycoll_starts_with_values(const pycoll_phase *phase);

/* Fill in the phase's current pass of step `index`, counted in the order in which steps run. */
void pycoll_take_step(const pycoll_phase *phase, size_t index, pycoll_step *step);

#endif
