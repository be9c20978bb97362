/* The verbs that phases are written in, and the phases that each algorithm's file provides. */
#ifndef PYCOLL_PHASE_H
#define PYCOLL_PHASE_H

#include "plan/plan.h"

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
 * phase gives it on, and so, when reducing, has already added to it. */
void pycoll_step_receive(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                         size_t posted_at, bool relayed);

/* Phases are built in the order in which they reduce. Each narrows `range` to what it keeps. */
typedef struct {
    pycoll_cursor *cursor;
    const pycoll_plan *plan;
    pycoll_range range;
} pycoll_builder;

/* Append a phase of one step over the builder's range, which keeps `kept`. */
pycoll_phase *pycoll_add_phase(pycoll_builder *builder,
                               void (*distribute)(const pycoll_phase *, size_t, pycoll_step *),
                               pycoll_range kept);

/* The grid that a schedule runs on, or NULL. */
const pycoll_grid *pycoll_grid_of(const pycoll_setup *setup, const pycoll_schedule *schedule);

/* The row through this rank: along an axis, of its node's ranks, or of all nodes. */
pycoll_row pycoll_axis_row(const pycoll_plan *plan, const pycoll_grid *grid, int axis);
pycoll_row pycoll_node_row(const pycoll_plan *plan);
pycoll_row pycoll_flat_row(const pycoll_plan *plan);

void pycoll_build_rings(pycoll_builder *builder, const pycoll_grid *grid);
void pycoll_build_rooted_rings(pycoll_builder *builder, const pycoll_grid *grid, int root_node);
void pycoll_build_swing(pycoll_builder *builder, const pycoll_grid *grid);
void pycoll_build_tree(pycoll_builder *builder, int root_node);
void pycoll_build_chain(pycoll_builder *builder, pycoll_row row, bool closed, int root);
void pycoll_build_direct(pycoll_builder *builder, pycoll_row row, int owners, int first_owner);
void pycoll_build_all_at_once(pycoll_builder *builder, pycoll_row row);
void pycoll_build_pairs(pycoll_builder *builder);

enum { PYCOLL_PARTNERS_AT_ONCE = 8 }; /* in one step of a gather, scatter or alltoall */

/* On a short axis that is no power of two, swing takes one step to all the others instead. */
static inline bool pycoll_swing_is_direct(int length) {
    return (length & (length - 1)) != 0 && length <= PYCOLL_MAX_DIRECT;
}

/* Past four nodes, swinging brackets a sum differently on each rank. */
static inline bool pycoll_swing_brackets_alike(const pycoll_call *call, int length) {
    return length <= 4 || !pycoll_call_reduces(call) ||
           pycoll_op_is_associative(call->dtype, call->op);
}

/* Phases without messages: move `range`, or move `piece` units of every rank's part between a
 * user's buffer and the stage, where they lie in the order in which `lane` narrows them. */
pycoll_phase *pycoll_build_move(pycoll_builder *builder, pycoll_range range);
pycoll_phase *pycoll_build_parts(pycoll_builder *builder, const pycoll_lane *lane, size_t piece);

/* Move past a slot's next fragment and return it. Empty at the end. */
pycoll_range pycoll_cursor_take_fragment(pycoll_cursor *cursor);

/* Build the whole program of one fragment. */
void pycoll_build_fragment(pycoll_cursor *cursor, pycoll_range fragment);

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
