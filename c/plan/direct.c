/* Phases in which every rank of a row sends straight to the others: those within a node, and
 * swing's on a short axis. Each owner takes one block from all, and adds them in the order of the
 * row.
 *
 *     domain 0   r0 r1 r2      Where a node has d memory domains of m ranks, each domain first
 *                |  |  |       reduces along its own row. The ranks that own the same block then
 *     domain 1   r3 r4 r5      reduce it down their column.
 *
 * In one phase, l ranks take n/b rounds through mailboxes of b bytes, and each reads n(d - 1)/d
 * bytes from other domains. In two, that falls to n(d - 1)/l, for 1/m more rounds and additions. */
#include "plan/direct.h"

#include "plan/parts.h"

#include <math.h>

enum { ROUND_BYTES = 16 << 10 }; /* a copy of this much takes as long as a further round */

static void send_to_row(const pycoll_phase *phase, pycoll_step *step, pycoll_range range,
                        size_t posted_at) {
    for (int position = 0; position < phase->row.length; position++) {
        if (position == phase->row.position)
            pycoll_step_copy(phase, step, range, posted_at);
        else
            pycoll_step_send(phase, step, pycoll_rank_at(phase->plan, &phase->row, position), range,
                             posted_at);
    }
}

/* An owner that distributes posts one piece, not one for each owner. */
static bool posts_one_piece(const pycoll_phase *phase) {
    return phase->as.direct.merges && phase->action == PYCOLL_COPY &&
           phase->access == PYCOLL_AS_WIRED && phase->addressing == PYCOLL_CONTIGUOUS;
}

/* That piece can be longer, and so can those whose form is narrower than the network's. */
static size_t merged_pieces(const pycoll_phase *phase) {
    if (!phase->as.direct.merges)
        return 1;
    const pycoll_plan *plan = phase->plan;
    size_t narrower =
        pycoll_ceil_div(pycoll_wire_unit_bytes(plan->setup, &plan->call, plan->schedule),
                        pycoll_unit_bytes(&plan->call, phase->from));
    return narrower * (posts_one_piece(phase) ? (size_t)phase->as.direct.owners : 1);
}

static size_t count_merged_steps(const pycoll_phase *phase) {
    return pycoll_ceil_div(phase->steps, merged_pieces(phase));
}

static void distribute_from_owners(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_row *row = &phase->row;
    int owners = phase->as.direct.owners;
    size_t size = merged_pieces(phase) * phase->as.direct.piece;

    for (int turn = 0; turn < owners; turn++) {
        /* Each rank starts with another owner, so that no one link is everyone's first. */
        int owner = (row->position + turn) % owners;
        int position = phase->as.direct.first_owner + owner;
        pycoll_range piece = pycoll_piece(pycoll_block(phase, owners, owner), size, index);
        size_t posted_at = posts_one_piece(phase) ? 0 : (size_t)owner * size;
        if (position == row->position)
            send_to_row(phase, step, piece, posted_at);
        else if (row->position < row->length)
            pycoll_step_receive(phase, step, pycoll_rank_at(phase->plan, row, position), piece,
                                posted_at, false);
    }
}

/* What a rank posts for each owner in one round. Between nodes there are many slots, each with an
 * inbox for a piece from every other rank, so those pieces must fit a mailbox buffer too. */
static size_t mailbox_piece(const pycoll_plan *plan, pycoll_row row, int owners) {
    const pycoll_embedding *embedding = plan->setup->embedding;
    size_t unit_bytes =
        pycoll_max(pycoll_unit_bytes(&plan->call, PYCOLL_IN),
                   pycoll_wire_unit_bytes(plan->setup, &plan->call, plan->schedule));
    size_t pieces = (size_t)owners;
    if (embedding->nodes > 1 && plan->call.collective != PYCOLL_BROADCAST)
        pieces = pycoll_max(pieces, (size_t)row.length - 1);
    return pycoll_mailbox_buffer_bytes(plan->setup) / (unit_bytes * pieces);
}

/* A rooted call on one node has nothing else in the pipeline, so one piece is read while the next
 * is copied in. In k pieces, n bytes take as long as a copy of n + n/k + k x ROUND_BYTES, which is
 * least at k = sqrt(n / ROUND_BYTES). */
static size_t pipelined_piece(const pycoll_plan *plan, size_t units) {
    size_t rounds_worth = units * pycoll_unit_bytes(&plan->call, PYCOLL_IN) / ROUND_BYTES;
    size_t pieces = pycoll_max(1, (size_t)sqrt((double)rounds_worth));
    return pycoll_ceil_div(units, pieces * PYCOLL_LINE_BYTES) * PYCOLL_LINE_BYTES;
}

void pycoll_build_direct(pycoll_builder *builder, pycoll_row row, int owners, int first_owner) {
    pycoll_phase *phase = pycoll_add_splitting_phase(builder, distribute_from_owners, owners,
                                                     row.position - first_owner);
    size_t largest = pycoll_largest_block(phase, owners);
    size_t piece = row.within_node ? mailbox_piece(builder->plan, row, owners) : largest;

    if (pycoll_call_has_root(&builder->plan->call) && builder->plan->setup->embedding->nodes == 1)
        piece = pycoll_min(piece, pipelined_piece(builder->plan, largest));

    phase->row = row;
    phase->as.direct.owners = owners;
    phase->as.direct.first_owner = first_owner;
    phase->as.direct.piece = piece;
    phase->steps = pycoll_ceil_div(largest, piece);
    phase->lap_steps = 1;
    phase->as.direct.merges = row.within_node && builder->plan->setup->embedding->nodes > 1;
    phase->count_steps = phase->as.direct.merges ? count_merged_steps : NULL;
    phase->inbox =
        (size_t)(row.length - (row.position < row.length)) * pycoll_min(piece, phase->kept.count);
    phase->transit_origin = phase->kept.count;
    phase->stage_units = phase->kept.count + (size_t)owners * piece;
}

void pycoll_build_to_leaders(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    pycoll_row node = pycoll_node_row(plan);
    int domains = pycoll_planned_domains(plan->setup, &plan->call, plan->schedule);
    if (domains == 1) {
        if (node.length > 1)
            pycoll_build_direct(builder, node, pycoll_leaders(plan->setup, plan->schedule), 0);
        return;
    }
    int each = node.length / domains, domain = node.position / each, within = node.position % each;
    size_t largest = pycoll_ceil_div(builder->range.count, (size_t)node.length);
    pycoll_row row = node, column = node;
    row.first += domain * each;
    row.length = each;
    row.position = within;
    column.first += within;
    column.stride = each;
    column.length = domains;
    column.position = domain;

    pycoll_build_direct(builder, row, each, 0);
    pycoll_build_direct(builder, column, domains, 0);
    /* All ranks of a node take every round, though some columns may have less than others. */
    pycoll_phase *across = &builder->cursor->program[builder->cursor->phases - 1];
    across->steps = pycoll_ceil_div(largest, across->as.direct.piece);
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
    phase->lap_steps = 1;
    phase->inbox = (size_t)(row.length - 1) * phase->range.count;
}

/* Each rank starts with its own part, so that no two read from one rank at once. */
static void exchange_parts(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    int ranks = phase->row.length;
    size_t size = phase->as.direct.piece;
    bool posts_one = plan->call.collective == PYCOLL_GATHER || phase->zero_copy;

    for (int shift = 0; shift < ranks; shift++) {
        int to = (plan->rank + shift) % ranks, from = (plan->rank + ranks - shift) % ranks;
        pycoll_range sent = pycoll_piece(pycoll_part_for(plan, PYCOLL_IN, to), size, index);
        pycoll_range received = pycoll_piece(pycoll_part_for(plan, PYCOLL_OUT, from), size, index);
        size_t posted_at = shift == 0 || posts_one ? 0 : (size_t)(shift - 1) * size;
        if (shift > 0)
            pycoll_step_send(phase, step, to, sent, posted_at);
        pycoll_step_receive(phase, step, from, received, shift == 0 ? sent.begin : posted_at,
                            false);
    }
    /* The root of a gather has its own part to copy, while the others would only wait. */
    if (phase->zero_copy && plan->call.collective == PYCOLL_GATHER) {
        for (int at = 0; at < step->sends; at++)
            step->send[at].pushed = true;
        for (int at = 0; at < step->receives; at++)
            step->receive[at].pushed = step->receive[at].peer != plan->rank;
    }
}

pycoll_phase *pycoll_build_node_exchange(pycoll_builder *builder, size_t piece) {
    size_t bytes = pycoll_call_bytes(&builder->plan->call);
    pycoll_phase *phase = pycoll_add_phase(builder, exchange_parts, builder->range);
    phase->row = pycoll_node_row(builder->plan);
    phase->as.direct.piece = pycoll_min(piece, bytes);
    phase->steps = pycoll_ceil_div(bytes, piece);
    pycoll_wire(phase, PYCOLL_COPY, builder->in, builder->out);
    return phase;
}
