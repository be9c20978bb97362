#include "plan/direct.h"

static void send_to_row(const pycoll_phase *phase, pycoll_step *step, pycoll_range range,
                        size_t posted_at) {
    for (int position = 0; position < phase->row.length; position++) {
        if (position == phase->row.position)
            pycoll_step_copy(phase, step, range);
        else
            pycoll_step_send(phase, step, pycoll_rank_at(phase->plan, &phase->row, position), range,
                             posted_at);
    }
}

static void distribute_from_owners(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_row *row = &phase->row;
    int owners = phase->as.direct.owners;
    size_t size = phase->as.direct.piece;

    for (int turn = 0; turn < owners; turn++) {
        /* Each rank starts with another owner, so that no one link is everyone's first. */
        int owner = (row->position + turn) % owners;
        int position = phase->as.direct.first_owner + owner;
        pycoll_range piece = pycoll_piece(pycoll_part(phase->range, owners, owner), size, index);
        size_t posted_at = (size_t)owner * size;
        if (position == row->position)
            send_to_row(phase, step, piece, posted_at);
        else if (row->position < row->length)
            pycoll_step_receive(phase, step, pycoll_rank_at(phase->plan, row, position), piece,
                                posted_at, false);
    }
}

void pycoll_build_direct(pycoll_builder *builder, pycoll_row row, int owners, int first_owner) {
    const pycoll_plan *plan = builder->plan;
    pycoll_range range = builder->range, kept = {range.begin, 0};
    if (row.position >= first_owner && row.position < first_owner + owners)
        kept = pycoll_part(range, owners, row.position - first_owner);

    size_t largest = pycoll_part(range, owners, 0).count, piece = largest;
    if (row.within_node) {
        bool staged = pycoll_is_staged(plan->setup, &plan->call, plan->schedule);
        size_t unit_bytes = pycoll_unit_bytes(&plan->call, staged ? PYCOLL_STAGE : PYCOLL_IN);
        piece = pycoll_mailbox_buffer_bytes(plan->setup) / (unit_bytes * (size_t)owners);
    }
    pycoll_phase *phase = pycoll_add_phase(builder, distribute_from_owners, kept);
    phase->row = row;
    phase->as.direct.owners = owners;
    phase->as.direct.first_owner = first_owner;
    phase->as.direct.piece = piece;
    phase->steps = pycoll_ceil_div(largest, piece);
    phase->inbox =
        (size_t)(row.length - (row.position < row.length)) * pycoll_min(piece, kept.count);
}

static void swap_with_row(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    (void)index;
    send_to_row(phase, step, phase->range, 0);
    for (int position = 0; position < phase->row.length; position++)
        if (position != phase->row.position)
            pycoll_step_receive(phase, step, pycoll_rank_at(phase->plan, &phase->row, position),
                                phase->range, 0, false);
}

void pycoll_build_all_at_once(pycoll_builder *builder, pycoll_row row) {
    pycoll_phase *phase = pycoll_add_phase(builder, swap_with_row, builder->range);
    phase->row = row;
    phase->symmetric = true;
    phase->inbox = (size_t)(row.length - 1) * phase->range.count;
}
