/* The verbs that phases are written in, and the builder that strings them into a program. */
#ifndef PYCOLL_PHASE_H
#define PYCOLL_PHASE_H

#include "plan/method.h"

enum { PYCOLL_LINE_BYTES = 256 }; /* the longest cache line, which is the A64FX's */

static inline size_t pycoll_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t pycoll_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t pycoll_ceil_div(size_t a, size_t b) {
    return a <= b ? a != 0 : (a + b - 1) / b;
}

/* Piece `index` of `range`, cut every `size` units. Empty past the end. */
static inline pycoll_range pycoll_piece(pycoll_range range, size_t size, size_t index) {
    size_t begin = pycoll_min(index * size, range.count);
    return (pycoll_range){range.begin + begin, pycoll_min(size, range.count - begin)};
}

static inline int pycoll_rank_at(const pycoll_plan *plan, const pycoll_row *row, int position) {
    const pycoll_embedding *embedding = plan->setup->embedding;
    int cell = row->first + position * row->stride;
    if (row->within_node)
        return embedding->members[cell];
    if (cell >= embedding->nodes) /* an aggregator */
        return embedding->ranks + cell - embedding->nodes;
    int node = row->node_at ? row->node_at[cell] : cell;
    return embedding->members[embedding->first_member[node] + row->local];
}

/* Verbs. `posted_at` is where the range sits in the mailbox buffer of the rank that sends it. */

/* Send `range` to `peer`; when reducing, receive an operand from it. */
void pycoll_step_send(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                      size_t posted_at);

/* Go on holding `range`; when reducing, this rank's own data is the next operand. */
void pycoll_step_copy(const pycoll_phase *phase, pycoll_step *step, pycoll_range range);

/* Receive `range` from `peer`; when reducing, send it. `relayed` says that another step of this
 * phase sends it on, and so, when reducing, has already added to it. */
void pycoll_step_receive(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                         size_t posted_at, bool relayed);

/* A buffer, and the offset in it at which a fragment's ranges start. */
typedef struct {
    pycoll_buffer buffer;
    size_t origin; /* may have wrapped round: it is only ever added */
} pycoll_place;

/* Phases are built in the order in which they reduce. Each narrows `range` to what it keeps. */
struct pycoll_builder {
    pycoll_cursor *cursor;
    const pycoll_plan *plan;
    pycoll_range range;   /* at first the whole fragment, counted from 0 */
    pycoll_place in, out; /* where the fragment lies in the user's buffers */
};

/* Append a phase of one step over the builder's range, which keeps `kept`. */
pycoll_phase *pycoll_add_phase(pycoll_builder *builder,
                               void (*distribute)(const pycoll_phase *, size_t, pycoll_step *),
                               pycoll_range kept);

/* Say what a phase does, and between which buffers. */
void pycoll_wire(pycoll_phase *phase, pycoll_action action, pycoll_place from, pycoll_place to);

/* Make the phases from `first` on reduce `from` into `to`. */
void pycoll_wire_reduction(pycoll_builder *builder, int first, pycoll_place from, pycoll_place to);

/* Append the phases from `first` up to `end` in reverse, to distribute within `where`. */
void pycoll_distribute_back(pycoll_builder *builder, int first, int end, pycoll_place where);

/* Turn the phases from `first` on round, so that they only distribute. */
void pycoll_distribute_instead(pycoll_builder *builder, int first, pycoll_place where);

/* Append a phase without messages, which moves `range` from one buffer to another. */
pycoll_phase *pycoll_build_move(pycoll_builder *builder, pycoll_range range);

/* The row through this rank: along an axis, of its node's ranks, or of all nodes. */
pycoll_row pycoll_axis_row(const pycoll_plan *plan, const pycoll_grid *grid, int axis);
pycoll_row pycoll_node_row(const pycoll_plan *plan);
pycoll_row pycoll_flat_row(const pycoll_plan *plan);

/* Whether fragments pass through the stage. */
bool pycoll_is_staged(const pycoll_setup *setup, const pycoll_call *call,
                      const pycoll_schedule *schedule);

/* Whether a reduce_scatter or an allgather can run as half of an allreduce, not a whole one. */
bool pycoll_ends_at_owners(const pycoll_setup *setup, const pycoll_schedule *schedule);

static inline bool pycoll_has_parts(const pycoll_call *call) {
    return call->collective == PYCOLL_REDUCE_SCATTER || call->collective == PYCOLL_ALLGATHER;
}

/* The call's count in the units of its ranges. */
static inline size_t pycoll_units(const pycoll_call *call) {
    return pycoll_call_reduces(call) ? call->count : pycoll_call_bytes(call);
}

#endif
