/* The builder, which strings phases into the program of one fragment. */
#ifndef PYCOLL_PHASE_H
#define PYCOLL_PHASE_H

#include "plan/method.h"
#include "plan/parts.h"
#include "plan/verbs.h"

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

/* Phases are built in the order in which they reduce. Each narrows `range` to what it keeps. */
struct pycoll_builder {
    pycoll_cursor *cursor;
    const pycoll_plan *plan;
    pycoll_range range;     /* at first the whole fragment, counted from 0 */
    pycoll_range positions; /* of the uneven parts that make up `range`; else empty */
    pycoll_place in, out;   /* where the fragment lies in the user's buffers */
};

/* Append a phase of one step over the builder's range, which keeps `kept`. */
pycoll_phase *pycoll_add_phase(pycoll_builder *builder,
                               void (*distribute)(const pycoll_phase *, size_t, pycoll_step *),
                               pycoll_range kept);

/* The same, but it keeps block `index` of the range's `blocks`; or nothing, if there is none such.
 */
pycoll_phase *pycoll_add_splitting_phase(pycoll_builder *builder,
                                         void (*distribute)(const pycoll_phase *, size_t,
                                                            pycoll_step *),
                                         int blocks, int index);

/* Block `index` of a phase's range, cut into `blocks`. If the range is made of ranks' parts that
 * end at their owners, each block has equally many of those. */
pycoll_range pycoll_block(const pycoll_phase *phase, int blocks, int index);
size_t pycoll_largest_block(const pycoll_phase *phase, int blocks);

/* Take a phase's `lap_steps` as often as a block of `units` has segments. Returns the longest. */
size_t pycoll_go_in_laps(pycoll_phase *phase, size_t units, size_t lap_steps);

/* The segment of `block` that step `index` moves. */
pycoll_range pycoll_segment_of(const pycoll_phase *phase, pycoll_range block, size_t index);

/* Make the builder's range the fragment's pieces of all parts (parts.h). */
void pycoll_take_all_pieces(pycoll_builder *builder, bool in_owners_order);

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
bool pycoll_is_move(const pycoll_phase *phase);

/* The row through this rank: along an axis, of its node's ranks, or of all nodes. */
pycoll_row pycoll_axis_row(const pycoll_plan *plan, const pycoll_grid *grid, int axis);
pycoll_row pycoll_node_row(const pycoll_plan *plan);
pycoll_row pycoll_flat_row(const pycoll_plan *plan);

/* Whether fragments pass through the stage. */
bool pycoll_is_staged(const pycoll_setup *setup, const pycoll_call *call,
                      const pycoll_schedule *schedule);

/* Whether the stage holds only what a rank keeps or is passing on, and not the whole fragment. */
bool pycoll_stage_is_compact(const pycoll_setup *setup, const pycoll_call *call,
                             const pycoll_schedule *schedule);

/* Whether a reduce_scatter or an allgather can run as half of an allreduce, not a whole one. */
bool pycoll_ends_at_owners(const pycoll_setup *setup, const pycoll_schedule *schedule);

/* The bytes of one unit on the network. */
size_t pycoll_wire_unit_bytes(const pycoll_setup *setup, const pycoll_call *call,
                              const pycoll_schedule *schedule);

/* The units of the whole vector that one unit of a lane's range stands for. */
double pycoll_parts_in_unit(const pycoll_setup *setup, const pycoll_call *call);

#endif
