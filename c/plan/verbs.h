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

/* The steps of its own that a phase takes as one, the way it has been wired. */
static inline size_t pycoll_merged_steps(const pycoll_phase *phase) {
    bool only_copies = phase->action == PYCOLL_COPY && phase->access == PYCOLL_AS_WIRED &&
                       phase->addressing == PYCOLL_CONTIGUOUS;
    return only_copies ? phase->merged : 1;
}

/* Fill in the phase's current pass of step `index`, counted in the order in which steps run. */
void pycoll_take_step(const pycoll_phase *phase, size_t index, pycoll_step *step);

#endif
