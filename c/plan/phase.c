#include "plan/phase.h"

pycoll_range pycoll_part(pycoll_range range, int parts, int index) {
    if (parts == 1)
        return range;
    size_t each = range.count / (size_t)parts, extra = range.count % (size_t)parts;
    size_t before = (size_t)index;
    return (pycoll_range){range.begin + before * each + pycoll_min(before, extra),
                          each + (before < extra)};
}

size_t pycoll_unit_bytes(const pycoll_call *call, pycoll_buffer buffer) {
    if (!pycoll_call_reduces(call))
        return 1;
    return buffer == PYCOLL_STAGE ? pycoll_partial_bytes(call->dtype, call->op)
                                  : pycoll_dtype_bytes(call->dtype);
}

static void send(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                 size_t posted_at, bool from_result) {
    if (range.count == 0)
        return;
    size_t origin = from_result ? phase->to_origin : phase->from_origin;
    step->send[step->sends++] = (pycoll_transfer){
        peer, from_result ? phase->to : phase->from, origin + range.begin, range.count, posted_at,
        false};
}

static void receive(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                    size_t source) {
    if (range.count == 0)
        return;
    step->receive[step->receives++] = (pycoll_transfer){
        peer, phase->from, phase->to_origin + range.begin, range.count, source, false};
}

void pycoll_step_send(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                      size_t posted_at) {
    if (phase->action == PYCOLL_COMBINE)
        receive(phase, step, peer, range, posted_at);
    else
        send(phase, step, peer, range, posted_at, false);
}

void pycoll_step_copy(const pycoll_phase *phase, pycoll_step *step, pycoll_range range) {
    if (phase->action != PYCOLL_COPY || phase->from != phase->to)
        receive(phase, step, phase->plan->rank, range, phase->from_origin + range.begin);
}

void pycoll_step_receive(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                         size_t posted_at, bool relayed) {
    if (phase->action == PYCOLL_COMBINE)
        send(phase, step, peer, range, posted_at, relayed);
    else
        receive(phase, step, peer, range, posted_at);
}

pycoll_phase *pycoll_add_phase(pycoll_builder *builder,
                               void (*distribute)(const pycoll_phase *, size_t, pycoll_step *),
                               pycoll_range kept) {
    pycoll_phase *phase = &builder->cursor->program[builder->cursor->phases++];
    phase->distribute = distribute;
    phase->summarise = NULL;
    phase->plan = builder->plan;
    phase->steps = 1;
    phase->range = builder->range;
    phase->kept = kept;
    phase->inbox = 0;
    phase->combines = true;
    phase->symmetric = false;
    phase->returns_result = phase->zero_copy = false;
    phase->row.within_node = false;
    builder->range = kept;
    return phase;
}

void pycoll_wire(pycoll_phase *phase, pycoll_action action, pycoll_place from, pycoll_place to) {
    phase->action = action;
    phase->from = from.buffer;
    phase->from_origin = from.origin;
    phase->to = to.buffer;
    phase->to_origin = to.origin;
}

void pycoll_wire_reduction(pycoll_builder *builder, int first, pycoll_place from, pycoll_place to) {
    for (int at = first; at < builder->cursor->phases; at++) {
        pycoll_phase *phase = &builder->cursor->program[at];
        pycoll_wire(phase, PYCOLL_COMBINE, from, to);
        if (phase->combines)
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
    pycoll_step_copy(phase, step, phase->range);
}

pycoll_phase *pycoll_build_move(pycoll_builder *builder, pycoll_range range) {
    pycoll_phase *phase = pycoll_add_phase(builder, move_range, builder->range);
    phase->range = range;
    return phase;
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
        return embedding->nodes > 1 && (pycoll_has_parts(call) || pycoll_call_reduces(call));
    /* Partial results only travel if an element is added to in more than one step. */
    bool adds_once = schedule->entry->adds_once ? embedding->most_local == 1
                                                : embedding->nodes == 1 || embedding->ranks == 2;
    return !adds_once && pycoll_has_partial_form(call->dtype, call->op);
}
