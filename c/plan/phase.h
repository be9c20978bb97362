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

/* Verbs. `slot` is where the range sits in the shared slot of the rank that sends it. */

/* Send `range` to `peer`; when folding, receive an operand from it. */
void pycoll_give(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                 size_t slot);

/* Go on holding `range`; when folding, this rank's own data is the next operand. */
void pycoll_keep(const pycoll_phase *phase, pycoll_step *step, pycoll_range range);

/* Receive `range` from `peer`; when folding, send it. `relayed` says that another step of this
 * phase gives it on, and so, when folding, has already added to it. */
void pycoll_take(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                 size_t slot, bool relayed);

/* Phases are laid in the order in which they fold. Each narrows `range` to what it keeps. */
typedef struct {
    pycoll_cursor *cursor;
    const pycoll_plan *plan;
    pycoll_range range;
} pycoll_route;

/* Append a phase of one step over the route's range, which keeps `kept`. */
pycoll_phase *pycoll_lay(pycoll_route *route,
                         void (*spread)(const pycoll_phase *, size_t, pycoll_step *),
                         pycoll_range kept);

/* The grid that a schedule runs on, or NULL. */
const pycoll_grid *pycoll_grid_of(const pycoll_setup *setup, const pycoll_schedule *schedule);

/* The row through this rank: along an axis, of its node's ranks, or of all nodes. */
pycoll_row pycoll_axis_row(const pycoll_plan *plan, const pycoll_grid *grid, int axis);
pycoll_row pycoll_node_row(const pycoll_plan *plan);
pycoll_row pycoll_flat_row(const pycoll_plan *plan);

void pycoll_lay_rings(pycoll_route *route, const pycoll_grid *grid);
void pycoll_lay_rooted_rings(pycoll_route *route, const pycoll_grid *grid, int root_node);
void pycoll_lay_swing(pycoll_route *route, const pycoll_grid *grid);
void pycoll_lay_tree(pycoll_route *route, int root_node);
void pycoll_lay_chain(pycoll_route *route, pycoll_row row, bool closed, int root);
void pycoll_lay_direct(pycoll_route *route, pycoll_row row, int owners, int first_owner);
void pycoll_lay_all_at_once(pycoll_route *route, pycoll_row row);
void pycoll_lay_pairs(pycoll_route *route);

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
pycoll_phase *pycoll_lay_move(pycoll_route *route, pycoll_range range);
pycoll_phase *pycoll_lay_parts(pycoll_route *route, const pycoll_lane *lane, size_t piece);

/* Move past a strand's next tile and return it. Empty at the end. */
pycoll_range pycoll_cursor_take_tile(pycoll_cursor *cursor);

/* Lay the whole program of one tile. */
void pycoll_lay_tile(pycoll_cursor *cursor, pycoll_range tile);

/* Whether tiles pass through the stage. */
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
