#include "plan/phase.h"

pycoll_phase *pycoll_add_phase(pycoll_builder *builder,
                               void (*distribute)(const pycoll_phase *, size_t, pycoll_step *),
                               pycoll_range kept) {
    pycoll_phase *phase = &builder->cursor->program[builder->cursor->phases++];
    phase->distribute = distribute;
    phase->summarise = NULL;
    phase->plan = builder->plan;
    phase->steps = phase->laps = 1;
    phase->count_steps = NULL;
    phase->lap_steps = 0;
    phase->range = builder->range;
    phase->kept = kept;
    phase->inbox = 0;
    phase->cursor = builder->cursor;
    phase->positions = builder->positions;
    phase->stage_units = phase->transit_origin = phase->short_units = 0;
    phase->symmetric = false;
    phase->returns_result = phase->zero_copy = phase->overlaps_next = false;
    phase->row.within_node = false;
    builder->range = kept;
    return phase;
}

pycoll_range pycoll_block(const pycoll_phase *phase, int blocks, int index) {
    if (phase->positions.count == 0)
        return pycoll_part(phase->range, blocks, index);
    return pycoll_pieces_at(&phase->cursor->layout, pycoll_part(phase->positions, blocks, index));
}

size_t pycoll_largest_block(const pycoll_phase *phase, int blocks) {
    size_t largest = pycoll_block(phase, blocks, 0).count;
    for (int index = 1; phase->positions.count > 0 && index < blocks; index++)
        largest = pycoll_max(largest, pycoll_block(phase, blocks, index).count);
    return largest;
}

pycoll_phase *pycoll_add_splitting_phase(pycoll_builder *builder,
                                         void (*distribute)(const pycoll_phase *, size_t,
                                                            pycoll_step *),
                                         int blocks, int index) {
    pycoll_phase *phase =
        pycoll_add_phase(builder, distribute, (pycoll_range){builder->range.begin, 0});
    builder->positions.count = 0;
    if (index >= 0 && index < blocks) {
        builder->range = phase->kept = pycoll_block(phase, blocks, index);
        if (phase->positions.count > 0)
            builder->positions = pycoll_part(phase->positions, blocks, index);
    }
    return phase;
}

/* A segment is so many bytes, so results and scales take fewer laps than wider partial sums. */
static size_t count_laps(const pycoll_phase *phase) {
    const pycoll_plan *plan = phase->plan;
    return pycoll_ceil_div(phase->laps * pycoll_unit_bytes(&plan->call, phase->from),
                           pycoll_wire_unit_bytes(plan->setup, &plan->call, plan->schedule));
}

static size_t count_steps_in_laps(const pycoll_phase *phase) {
    return count_laps(phase) * phase->lap_steps;
}

size_t pycoll_go_in_laps(pycoll_phase *phase, size_t units, size_t lap_steps) {
    size_t limit = phase->plan->schedule->segment;
    bool is_cut = limit > 0 && units > limit;
    phase->laps = is_cut ? pycoll_ceil_div(units, limit) : units > 0;
    phase->lap_steps = lap_steps;
    phase->steps = phase->laps * lap_steps;
    phase->count_steps = is_cut ? count_steps_in_laps : NULL;
    return is_cut ? limit : units;
}

pycoll_range pycoll_segment_of(const pycoll_phase *phase, pycoll_range block, size_t index) {
    if (phase->laps == 1)
        return block;
    return pycoll_piece(block, pycoll_ceil_div(block.count, count_laps(phase)),
                        index / phase->lap_steps);
}

void pycoll_take_all_pieces(pycoll_builder *builder, bool in_owners_order) {
    pycoll_range all = {0, (size_t)builder->plan->setup->embedding->ranks};
    pycoll_lay_out_pieces(builder->cursor, in_owners_order);
    builder->range = pycoll_pieces_at(&builder->cursor->layout, all);
    if (builder->plan->call.total > 0)
        builder->positions = all;
}

void pycoll_wire(pycoll_phase *phase, pycoll_action action, pycoll_place from, pycoll_place to) {
    phase->action = action;
    phase->from = from.buffer;
    phase->from_origin = from.origin;
    phase->to = to.buffer;
    phase->to_origin = to.origin;
    phase->access = PYCOLL_AS_WIRED;
    phase->addressing = PYCOLL_CONTIGUOUS;
    phase->passes = 1;
}

void pycoll_wire_reduction(pycoll_builder *builder, int first, pycoll_place from, pycoll_place to) {
    for (int at = first; at < builder->cursor->phases; at++) {
        pycoll_phase *phase = &builder->cursor->program[at];
        pycoll_wire(phase, PYCOLL_COMBINE, from, to);
        from = to;
    }
}

void pycoll_distribute_back(pycoll_builder *builder, int first, int end, pycoll_place where) {
    pycoll_cursor *cursor = builder->cursor;
    for (int at = end - 1; at >= first; at--) {
        /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): PYCOLL_MAX_PHASES is ample. */
        if (cursor->program[at].symmetric)
            continue;
        cursor->program[cursor->phases] = cursor->program[at];
        pycoll_wire(&cursor->program[cursor->phases++], PYCOLL_COPY, where, where);
    }
}

void pycoll_distribute_instead(pycoll_builder *builder, int first, pycoll_place where) {
    pycoll_phase *program = builder->cursor->program;
    for (int low = first, high = builder->cursor->phases - 1; low <= high; low++, high--) {
        pycoll_phase swapped = program[low];
        program[low] = program[high];
        program[high] = swapped;
        pycoll_wire(&program[low], PYCOLL_COPY, where, where);
        pycoll_wire(&program[high], PYCOLL_COPY, where, where);
    }
}

static void move_range(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    (void)index;
    pycoll_step_copy(phase, step, phase->range, 0);
}

pycoll_phase *pycoll_build_move(pycoll_builder *builder, pycoll_range range) {
    pycoll_phase *phase = pycoll_add_phase(builder, move_range, builder->range);
    phase->range = range;
    return phase;
}

bool pycoll_is_move(const pycoll_phase *phase) {
    return phase->distribute == move_range;
}

pycoll_row pycoll_axis_row(const pycoll_plan *plan, const pycoll_grid *grid, int axis) {
    const pycoll_embedding *embedding = plan->setup->embedding;
    int cell = grid->cell_of[embedding->node_of[plan->rank]];
    int stride = 1, length = grid->axis[axis].length;
    for (int earlier = 0; earlier < axis; earlier++)
        stride *= grid->axis[earlier].length;
    int position = cell / stride % length;
    return (pycoll_row){.node_at = grid->node_at,
                        .first = cell - position * stride,
                        .stride = stride,
                        .local = embedding->local_of[plan->rank],
                        .length = length,
                        .position = position};
}

pycoll_row pycoll_node_row(const pycoll_plan *plan) {
    const pycoll_embedding *embedding = plan->setup->embedding;
    const int *first = &embedding->first_member[embedding->node_of[plan->rank]];
    return (pycoll_row){.within_node = true,
                        .first = first[0],
                        .stride = 1,
                        .length = first[1] - first[0],
                        .position = embedding->local_of[plan->rank]};
}

pycoll_row pycoll_flat_row(const pycoll_plan *plan) {
    const pycoll_embedding *embedding = plan->setup->embedding;
    pycoll_row row = {.stride = 1, .length = embedding->nodes};
    if (plan->rank < embedding->ranks) {
        row.local = embedding->local_of[plan->rank];
        row.position = embedding->node_of[plan->rank];
    } else {
        row.position = embedding->nodes + plan->rank - embedding->ranks;
    }
    return row;
}

bool pycoll_ends_at_owners(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    return schedule->entry->owner && setup->embedding->fewest_local == setup->embedding->most_local;
}

bool pycoll_is_staged(const pycoll_setup *setup, const pycoll_call *call,
                      const pycoll_schedule *schedule) {
    const pycoll_embedding *embedding = setup->embedding;
    if (call->collective != PYCOLL_ALLREDUCE)
        return embedding->nodes > 1 && !schedule->unstaged &&
               (pycoll_has_parts(call) || pycoll_call_reduces(call));
    /* Partial results only travel if an element is added to in more than one step. */
    bool adds_once = schedule->entry->adds_once ? embedding->most_local == 1
                                                : embedding->nodes == 1 || embedding->ranks == 2;
    return (!adds_once && pycoll_call_has_partial_form(call)) || pycoll_distributes_partials(call);
}

bool pycoll_stage_is_compact(const pycoll_setup *setup, const pycoll_call *call,
                             const pycoll_schedule *schedule) {
    return call->collective == PYCOLL_ALLREDUCE ||
           (pycoll_has_parts(call) && pycoll_ends_at_owners(setup, schedule));
}

size_t pycoll_wire_unit_bytes(const pycoll_setup *setup, const pycoll_call *call,
                              const pycoll_schedule *schedule) {
    return pycoll_unit_bytes(call,
                             pycoll_is_staged(setup, call, schedule) ? PYCOLL_STAGE : PYCOLL_IN);
}

double pycoll_parts_in_unit(const pycoll_setup *setup, const pycoll_call *call) {
    if (call->total > 0)
        return (double)call->total / (double)call->count;
    return pycoll_has_parts(call) || call->collective > PYCOLL_REDUCE ? setup->embedding->ranks : 1;
}
