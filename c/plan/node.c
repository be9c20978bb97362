/* A group on one node, whose ranks all reach each other through shared memory in one round.
 *
 *     rank 0  [A0 B0]    [A0+A1   .  ]    [A B]      `node`: each rank finishes one part, and then
 *     rank 1  [A1 B1] -> [  .   B0+B1] -> [A B]      all copy the parts. `node (at once)`: each
 *                                                    rank posts everything and adds everything.
 *
 * An allreduce of n bytes takes two rounds and about 3n bytes of copies, or at once one round and
 * pn. Operands are added in rank order. The other collectives take one round for each mailbox
 * buffer that they fill. */
#include "plan/cut.h"
#include "plan/direct.h"

#include <math.h>

/* Two ranks' buffers are longer, which suits copies. Sums gain more by staying in the cache. */
enum { PAIR_FRAGMENT_BYTES = 256 << 10 };

static void alone(pycoll_builder *builder) {
    const pycoll_call *call = &builder->plan->call;
    /* Even a lone operand becomes 0 or 1; or, in a reproducible sum, +0 for -0. */
    bool changes =
        pycoll_call_reduces(call) && (call->dtype == PYCOLL_BOOL || call->op == PYCOLL_LAND ||
                                      call->op == PYCOLL_LOR || call->sums == PYCOLL_REPRODUCIBLE);
    pycoll_wire(pycoll_build_move(builder, builder->range), changes ? PYCOLL_COMBINE : PYCOLL_COPY,
                builder->in, builder->out);
}

static void allreduce(pycoll_builder *builder, pycoll_row node) {
    pycoll_phase *phase = builder->cursor->program;
    pycoll_build_direct(builder, node, node.length, 0);
    pycoll_wire_reduction(builder, 0, builder->in, builder->out);
    pycoll_distribute_back(builder, 0, 1, builder->out);
    phase->returns_result = phase->steps == 1;
}

/* The parts already lie in their owners' order, and one fragment covers them all. */
static void parts(pycoll_builder *builder, pycoll_row node) {
    bool reduces = pycoll_call_reduces(&builder->plan->call);
    pycoll_place in = builder->in, out = builder->out;

    pycoll_take_all_pieces(builder, false);
    pycoll_build_direct(builder, node, node.length, 0);
    (reduces ? &out : &in)->origin -= builder->range.begin;
    pycoll_wire(builder->cursor->program, reduces ? PYCOLL_COMBINE : PYCOLL_COPY, in, out);
}

/* A sender's mailbox buffer has a place for each receiver, aligned to a cache line. */
static void exchange(pycoll_builder *builder, pycoll_row node) {
    const pycoll_plan *plan = builder->plan;
    size_t places = plan->call.collective == PYCOLL_GATHER ? 1 : (size_t)node.length - 1;
    size_t lines = pycoll_mailbox_buffer_bytes(plan->setup) / PYCOLL_LINE_BYTES;
    pycoll_build_node_exchange(builder, lines / places * PYCOLL_LINE_BYTES);
}

static void program(pycoll_builder *builder) {
    const pycoll_call *call = &builder->plan->call;
    pycoll_row node = pycoll_node_row(builder->plan);

    if (node.length == 1) {
        alone(builder);
    } else if (call->collective == PYCOLL_ALLREDUCE) {
        allreduce(builder, node);
    } else if (call->collective >= PYCOLL_GATHER) {
        exchange(builder, node);
    } else if (pycoll_has_parts(call)) {
        parts(builder, node);
    } else {
        pycoll_build_direct(builder, node, 1, call->root);
        if (call->collective == PYCOLL_REDUCE)
            pycoll_wire_reduction(builder, 0, builder->in, builder->out);
        else
            pycoll_distribute_instead(builder, 0, builder->out);
    }
}

static void program_at_once(pycoll_builder *builder) {
    pycoll_build_all_at_once(builder, pycoll_node_row(builder->plan));
    pycoll_wire_reduction(builder, 0, builder->in, builder->out);
}

/* An allreduce goes one mailbox buffer at a time, so that results go back while in the cache.
 * Returns the number of fragments. */
static double cut_into_buffers(const pycoll_setup *setup, const pycoll_call *call,
                               pycoll_schedule *schedule) {
    size_t units = pycoll_units(call), bytes = pycoll_mailbox_buffer_bytes(setup);
    pycoll_cut_whole(units, schedule);
    if (setup->embedding->ranks == 2)
        bytes = pycoll_min(bytes, PAIR_FRAGMENT_BYTES);
    if (setup->chunk_bytes > 0)
        bytes = pycoll_min(bytes, setup->chunk_bytes);
    if (call->collective == PYCOLL_ALLREDUCE && setup->embedding->ranks > 1)
        schedule->fragment =
            pycoll_min(units, pycoll_ceil_div(bytes, pycoll_dtype_bytes(call->dtype)));
    return ceil((double)units / (double)schedule->fragment);
}

/* Each way, a rank reads the whole vector out of mailboxes and writes between none and all of it
 * into them: about 1.5 passes. Where two ranks return results in the buffer that brought the
 * operand (`returns_result`), one pass empties and refills it, so the way back is free. */
static void cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule) {
    const pycoll_machine *machine = &setup->machine;
    int ranks = setup->embedding->ranks;
    double fragments = cut_into_buffers(setup, call, schedule);
    double ways = call->collective == PYCOLL_ALLREDUCE ? 2 : 1;
    double passes = ranks == 2 ? 1.5 : 1.5 * ways;
    double bytes = (double)pycoll_call_bytes(call) *
                   (pycoll_has_parts(call) || call->collective >= PYCOLL_GATHER ? ranks : 1);
    if (ranks > 1)
        schedule->seconds =
            ways * fragments * machine->node_latency_s + passes * bytes / machine->node_bytes_per_s;
}

/* One round, and a pass over every rank's vector. */
static void cut_at_once(const pycoll_setup *setup, const pycoll_call *call,
                        pycoll_schedule *schedule) {
    const pycoll_machine *machine = &setup->machine;
    double bytes = (double)pycoll_call_bytes(call) * setup->embedding->ranks;
    schedule->seconds = cut_into_buffers(setup, call, schedule) * machine->node_latency_s +
                        bytes / machine->node_bytes_per_s;
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    /* With splits, no rank knows how many rounds the others need. */
    return pycoll_competes_if(setup->embedding->nodes == 1 && call->root >= 0);
}

static pycoll_fitness applies_at_once(const pycoll_setup *setup, const pycoll_call *call,
                                      bool flat) {
    (void)flat;
    return pycoll_competes_if(setup->embedding->nodes == 1 && setup->embedding->ranks > 1 &&
                              call->collective == PYCOLL_ALLREDUCE);
}

const pycoll_method_entry pycoll_by_node = {
    .name = "node",
    .applies = applies,
    .program = program,
    .cut = cut,
};

const pycoll_method_entry pycoll_by_node_at_once = {
    .name = "node (at once)",
    .applies = applies_at_once,
    .program = program_at_once,
    .cut = cut_at_once,
};
