/* An allreduce through extra ranks that only add, as parameter servers do (docs/aggregators.md).
 *
 *     node 0 --\ /-- aggregator 0     Each fragment has one chunk for each aggregator, which adds
 *     node 1 ---X                     the nodes' chunks in order and sends the sum back to all.
 *     node 2 --/ \-- aggregator 1
 *
 * Two latencies, and n bytes each way on a node's link, where a ring puts 2n(p - 1)/p. Each of the
 * a aggregators adds n(p - 1)/a bytes. */
#include "plan/cut.h"
#include "plan/direct.h"
#include "plan/program.h"
#include "plan/terms.h"

#include <math.h>

enum {
    AGGREGATED_BYTES_IN_FLIGHT = 256 << 10,
    LEAST_AGGREGATED_BYTES = 4 << 10,
    MOST_AGGREGATED_BYTES = 512 << 10
};

static void reduce(pycoll_builder *builder) {
    const pycoll_setup *setup = builder->plan->setup;
    pycoll_build_direct(builder, pycoll_flat_row(builder->plan), setup->aggregators,
                        setup->embedding->nodes);
}

static void program(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    pycoll_place stage = {PYCOLL_STAGE, 0}, out = {PYCOLL_OUT, 0};
    if (plan->rank < plan->setup->embedding->ranks) {
        pycoll_build_routed(builder);
        return;
    }
    if (pycoll_distributes_partials(&plan->call))
        out = stage;
    builder->cursor->stage_units = builder->range.count;
    reduce(builder);
    pycoll_wire_reduction(
        builder, 0, pycoll_is_staged(plan->setup, &plan->call, plan->schedule) ? stage : out, out);
    pycoll_distribute_back(builder, 0, 1, out);
}

/* A worker's link and an aggregator's core. Aggregators are taken to have links enough. */
static void cost_terms(pycoll_costing *costing) {
    pycoll_cost_term *term =
        pycoll_add_term(costing, 0, 1, costing->bytes / costing->setup->aggregators);
    term->sends = term->sharing = costing->setup->aggregators;
    term->adds = costing->setup->embedding->nodes - 1;
    /* In each direction a core only sends or only receives, which is half of a message's cost. */
    term->served = fmax(costing->setup->embedding->nodes, costing->setup->aggregators) / 2;
    term->both_ways = 1;
}

static pycoll_fragment_shape shape(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    (void)schedule;
    return (pycoll_fragment_shape){.messages = (size_t)setup->aggregators,
                                   .operands = (size_t)setup->embedding->nodes};
}

/* Short chunks fill and drain the pipeline sooner; long ones spare the aggregators' cores.
 *
 * Over TCP, the results' acknowledgements queue behind the worker's own data, and the results fall
 * behind by all that is in flight. So there, that stays a small share of the vector. */
static void cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *best) {
    if (setup->chunk_bytes > 0) {
        pycoll_cut_pipeline(setup, call, best);
        return;
    }
    size_t widest = (size_t)pycoll_most_slots(setup);
    size_t bytes = MOST_AGGREGATED_BYTES, each_bytes = SIZE_MAX;
    if (setup->machine.chunk_bytes > 0) {
        size_t share = pycoll_units(call) * pycoll_unit_bytes(call, PYCOLL_IN) / 128;
        each_bytes = pycoll_max(share, AGGREGATED_BYTES_IN_FLIGHT) / (size_t)setup->aggregators;
        each_bytes = pycoll_max(each_bytes, (size_t)PYCOLL_USUAL_WINDOW * LEAST_AGGREGATED_BYTES);
        bytes = pycoll_min(setup->machine.chunk_bytes, each_bytes / PYCOLL_USUAL_WINDOW);
    }
    pycoll_cut_into_chunks(setup, call, pycoll_min(widest, each_bytes / bytes), bytes, best);
    pycoll_schedule trial = *best;
    while ((bytes /= 2) >= LEAST_AGGREGATED_BYTES) {
        pycoll_cut_into_chunks(setup, call, pycoll_min(widest, each_bytes / bytes), bytes, &trial);
        if (trial.seconds < 0.98 * best->seconds)
            *best = trial;
    }
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    bool serves = call->collective == PYCOLL_ALLREDUCE && call->algorithm == PYCOLL_AUTO &&
                  setup->aggregators > 0;
    return serves ? PYCOLL_REQUIRED : PYCOLL_UNFIT;
}

const pycoll_method_entry pycoll_by_aggregators = {
    .name = "aggregators",
    .applies = applies,
    .reduce = reduce,
    .one_leader = true,
    .adds_once = true,
    .program = program,
    .shape = shape,
    .cut = cut,
    .cost_terms = cost_terms,
};
