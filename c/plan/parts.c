#include "plan/parts.h"

#include "plan/method.h"

pycoll_range pycoll_part_for(const pycoll_plan *plan, pycoll_buffer buffer, int peer) {
    const size_t *offsets = buffer == PYCOLL_IN ? plan->in_offsets : plan->out_offsets;
    if (offsets)
        return (pycoll_range){offsets[peer], offsets[peer + 1] - offsets[peer]};

    size_t bytes = pycoll_call_bytes(&plan->call);
    if (plan->out_offsets) /* an uneven allgather sends its own part */
        bytes = plan->out_offsets[plan->rank + 1] - plan->out_offsets[plan->rank];
    pycoll_range indexed = {(size_t)peer * bytes, bytes};
    if (plan->call.collective == PYCOLL_ALLTOALL)
        return indexed;
    if (plan->call.collective == PYCOLL_ALLGATHER)
        return buffer == PYCOLL_OUT ? indexed : (pycoll_range){0, bytes};
    if ((plan->call.collective == PYCOLL_SCATTER) == (buffer == PYCOLL_IN))
        return plan->rank == plan->call.root ? indexed : (pycoll_range){0, 0};
    return (pycoll_range){0, peer == plan->call.root ? bytes : 0};
}

/* `value` x `numerator` / `denominator`, rounded down. The product may need more than 64 bits. */
static size_t scaled(size_t value, size_t numerator, size_t denominator) {
    return (size_t)(__extension__(unsigned __int128) value * numerator / denominator);
}

/* A rank's whole part, in units. */
static pycoll_range part_of(const pycoll_plan *plan, int rank) {
    const pycoll_call *call = &plan->call;
    if (call->total == 0)
        return (pycoll_range){(size_t)rank * pycoll_units(call), pycoll_units(call)};
    const size_t *offsets = pycoll_call_reduces(call) ? plan->in_offsets : plan->out_offsets;
    size_t unit_bytes = pycoll_unit_bytes(call, PYCOLL_IN);
    return (pycoll_range){offsets[rank] / unit_bytes,
                          (offsets[rank + 1] - offsets[rank]) / unit_bytes};
}

pycoll_range pycoll_piece_of(const pycoll_cursor *cursor, int rank) {
    pycoll_range fragment = cursor->current;
    if (cursor->plan->call.total == 0)
        return fragment;
    size_t units = part_of(cursor->plan, rank).count, largest = pycoll_units(&cursor->plan->call);
    size_t begin = scaled(units, fragment.begin, largest);
    return (pycoll_range){begin, scaled(units, fragment.begin + fragment.count, largest) - begin};
}

/* Each leader of a node takes one run of positions, which has a piece for every node. Where they
 * reduce by domain, the ranks that have the same place in each domain take runs side by side. */
static int rank_at(const pycoll_cursor *cursor, int position) {
    const pycoll_plan *plan = cursor->plan;
    const pycoll_embedding *embedding = plan->setup->embedding;
    if (!cursor->in_owners_order)
        return position;
    int node = plan->schedule->entry->owner(plan, cursor->lane, position % embedding->nodes);
    int run = position / embedding->nodes;
    int domains = pycoll_planned_domains(plan->setup, &plan->call, plan->schedule);
    int local = run % domains * (embedding->most_local / domains) + run / domains;
    return embedding->members[embedding->first_member[node] + local];
}

static size_t units_at(const pycoll_layout *layout, int position) {
    return pycoll_piece_of(layout->cursor, rank_at(layout->cursor, position)).count;
}

/* Uneven pieces have no formula for their offsets, and a table would take a slot 8 bytes a rank. So
 * the layout walks there from where it last was, which is seldom further than one message away. */
static size_t begin_of(pycoll_layout *layout, int position) {
    if (layout->cursor->plan->call.total == 0)
        return (size_t)position * layout->cursor->current.count;
    while (layout->position > position)
        layout->begin -= units_at(layout, --layout->position);
    while (layout->position < position)
        layout->begin += units_at(layout, layout->position++);
    return layout->begin;
}

static pycoll_range locate(pycoll_layout *layout, size_t offset) {
    const pycoll_cursor *cursor = layout->cursor;
    if (cursor->plan->call.total == 0) {
        layout->position = (int)(offset / cursor->current.count);
        layout->begin = (size_t)layout->position * cursor->current.count;
    }
    while (layout->begin > offset)
        layout->begin -= units_at(layout, --layout->position);
    for (;; layout->position++) {
        int rank = rank_at(cursor, layout->position);
        pycoll_range piece = pycoll_piece_of(cursor, rank);
        size_t within = offset - layout->begin;
        if (within < piece.count)
            return (pycoll_range){part_of(cursor->plan, rank).begin + piece.begin + within,
                                  piece.count - within};
        layout->begin += piece.count;
    }
}

void pycoll_lay_out_pieces(pycoll_cursor *cursor, bool in_owners_order) {
    cursor->layout = (pycoll_layout){.locate = locate, .cursor = cursor};
    cursor->in_owners_order = in_owners_order;
}

pycoll_range pycoll_pieces_at(pycoll_layout *layout, pycoll_range positions) {
    size_t begin = begin_of(layout, (int)positions.begin);
    return (pycoll_range){begin,
                          begin_of(layout, (int)(positions.begin + positions.count)) - begin};
}

/* Each piece is its part's share of the fragment, rounded by less than one unit. */
size_t pycoll_most_in_pieces(const pycoll_call *call, int ranks, size_t units) {
    size_t if_even = (size_t)ranks * units;
    if (call->total == 0)
        return if_even;
    return pycoll_min(if_even, scaled(units, call->total, call->count) + (size_t)ranks);
}
