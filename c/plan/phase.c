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
    step->send[step->sends++] = (pycoll_transfer){peer, from_result ? phase->to : phase->from,
                                                  origin + range.begin, range.count, posted_at};
}

static void receive(const pycoll_phase *phase, pycoll_step *step, int peer, pycoll_range range,
                    size_t source) {
    if (range.count == 0)
        return;
    step->receive[step->receives++] =
        (pycoll_transfer){peer, phase->from, phase->to_origin + range.begin, range.count, source};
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
    phase->returns_result = false;
    phase->row.within_node = false;
    builder->range = kept;
    return phase;
}

const pycoll_grid *pycoll_grid_of(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    switch (schedule->method) {
    case PYCOLL_BY_RING:
        return &setup->embedding->ring;
    case PYCOLL_BY_TORUS:
    case PYCOLL_BY_SWING_BANDWIDTH:
    case PYCOLL_BY_SWING_LATENCY:
        return schedule->flat ? NULL : &setup->embedding->torus;
    default:
        return NULL;
    }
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
