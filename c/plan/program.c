/* The five routed collectives, each as a program of phases for one fragment.
 *
 * An algorithm builds the phases that reduce a range down to one owner for each element. A
 * reduce_scatter and a reduce run those; an allgather and a broadcast run them backwards, which
 * distributes; an allreduce does both. Before the network, a node's ranks reduce to its leaders. */
#include "plan/program.h"

#include "plan/direct.h"

static const pycoll_place stage = {PYCOLL_STAGE, 0}, results_in_scratch = {PYCOLL_RESULTS, 0};

/* The user's buffer of all parts, as the cursor's layout shows it. */
static const pycoll_place all_inputs = {PYCOLL_IN, 0}, all_outputs = {PYCOLL_OUT, 0};

static void build_to_owners(pycoll_builder *builder) {
    pycoll_build_to_leaders(builder);
    if (builder->range.count > 0)
        builder->plan->schedule->entry->reduce(builder);
}

static void build_to_root(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    const pycoll_embedding *embedding = plan->setup->embedding;
    int leaders = pycoll_leaders(plan->setup, plan->schedule);
    int root_node = embedding->node_of[plan->call.root];
    bool beside_root = embedding->node_of[plan->rank] == root_node;
    pycoll_row node = pycoll_node_row(plan);
    pycoll_range fragment = builder->range;

    if (node.length > 1 && !beside_root)
        pycoll_build_direct(builder, node, leaders, 0);
    if (node.position < leaders) {
        builder->range = pycoll_part(fragment, leaders, node.position);
        plan->schedule->entry->reduce_to_root(builder, root_node);
    }
    if (node.length > 1 && beside_root) {
        builder->range = fragment;
        pycoll_build_direct(builder, node, 1, embedding->local_of[plan->call.root]);
    }
}

static pycoll_phase *move(pycoll_builder *builder, pycoll_range range, pycoll_place from,
                          pycoll_place to) {
    pycoll_phase *phase = pycoll_build_move(builder, range);
    pycoll_wire(phase, pycoll_call_reduces(&builder->plan->call) ? PYCOLL_COMBINE : PYCOLL_COPY,
                from, to);
    return phase;
}

/* The stage then only holds what the phase keeps. */
static void pass_on_short_sums(pycoll_phase *phase) {
    phase->from = PYCOLL_SHORT_SUMS;
    phase->transit_origin = 0;
    phase->cursor->short_units = phase->short_units;
    phase->stage_units = phase->cursor->stage_units = pycoll_max(1, phase->kept.count);
}

/* Let the first phase work on the user's buffer, through a stage that is compact if that is
 * smaller. Returns where the other phases find the range that it keeps. */
static pycoll_place work_through_stage(pycoll_phase *phase, pycoll_action action, pycoll_place user,
                                       pycoll_addressing addressing) {
    pycoll_wire(phase, action, stage, stage);
    phase->access = PYCOLL_THROUGH_STAGE;
    phase->passes = 2;
    phase->user = user;
    phase->addressing = addressing;
    if (phase->stage_units >= phase->range.count)
        phase->stage_units = 0;
    phase->cursor->stage_units = phase->stage_units ? phase->stage_units : phase->range.count;
    if (phase->short_units > 0)
        pass_on_short_sums(phase);
    return (pycoll_place){PYCOLL_STAGE, phase->stage_units ? -phase->kept.begin : 0};
}

/* The stage of a phase within a node, which reaches the user's buffer without one. */
static pycoll_place stage_only_kept(const pycoll_phase *phase) {
    phase->cursor->stage_units = phase->kept.count;
    return (pycoll_place){PYCOLL_STAGE, -phase->kept.begin};
}

/* Reduce values to partial results in the stage. Returns where those lie. */
static pycoll_place reduce_into_stage(pycoll_builder *builder, pycoll_place in) {
    pycoll_phase *first = builder->cursor->program;
    pycoll_place kept;
    if (first->row.within_node) {
        kept = stage_only_kept(first);
        pycoll_wire(first, PYCOLL_COMBINE, in, kept);
    } else {
        kept = work_through_stage(first, PYCOLL_COMBINE, in, PYCOLL_CONTIGUOUS);
    }
    pycoll_wire_reduction(builder, 1, kept, kept);
    return kept;
}

/* Distribute partial results over the network, so that each node makes its own values of them. */
static void distribute_partials(pycoll_builder *builder, pycoll_place kept, pycoll_place out) {
    pycoll_cursor *cursor = builder->cursor;
    int end = cursor->phases, network = 0;
    while (network < end && cursor->program[network].row.within_node)
        network++;
    pycoll_distribute_back(builder, network, end, kept);
    if (network == 0) {
        work_through_stage(&cursor->program[cursor->phases - 1], PYCOLL_COPY, out,
                           PYCOLL_CONTIGUOUS);
        return;
    }
    move(builder, cursor->program[network - 1].kept, kept, out);
    pycoll_distribute_back(builder, 0, network, out);
}

/* What the last phase starts with is copied while its last messages are under way. */
static void copy_results(pycoll_builder *builder, pycoll_range fragment, pycoll_place out) {
    pycoll_phase *last = &builder->cursor->program[builder->cursor->phases - 1];
    pycoll_range early = last->kept;
    size_t end = early.begin + early.count;
    pycoll_range parts[] = {early, {0, early.begin}, {end, fragment.count - end}};
    last->overlaps_next = last->action == PYCOLL_COPY && early.count > 0;
    for (size_t at = 0; at < sizeof parts / sizeof *parts; at++)
        pycoll_wire(pycoll_build_move(builder, parts[at]), PYCOLL_COPY, results_in_scratch, out);
}

/* Results may land early only where no send is read from, so looking ahead keeps even sums that
 * need no other form in the stage. */
static void allreduce(pycoll_builder *builder, pycoll_place in, pycoll_place out, bool staged) {
    const pycoll_schedule *schedule = builder->plan->schedule;
    pycoll_place results = schedule->results_in_scratch ? results_in_scratch : out;
    pycoll_range fragment = builder->range;
    if (schedule->looks_ahead)
        builder->cursor->stage_units = fragment.count;
    build_to_owners(builder);
    int end = builder->cursor->phases;
    if (pycoll_distributes_partials(&builder->plan->call)) {
        distribute_partials(builder, reduce_into_stage(builder, in), out);
        return;
    }
    if (staged) {
        move(builder, builder->range, reduce_into_stage(builder, in), results);
    } else if (schedule->looks_ahead) {
        pycoll_wire_reduction(builder, 0, in, stage);
        move(builder, builder->range, stage, results);
    } else {
        pycoll_wire_reduction(builder, 0, in, out);
    }
    pycoll_distribute_back(builder, 0, end, results);
    if (schedule->results_in_scratch)
        copy_results(builder, fragment, out);
}

static void reduce(pycoll_builder *builder, pycoll_place in, pycoll_place out) {
    pycoll_range fragment = builder->range;
    builder->cursor->stage_units = fragment.count;
    move(builder, fragment, in, stage);
    int first = builder->cursor->phases;
    build_to_root(builder);
    pycoll_wire_reduction(builder, first, stage, stage);
    if (builder->plan->rank == builder->plan->call.root)
        move(builder, fragment, stage, out);
}

/* The smaller of the user's buffers, placed so that `own` is this rank's piece of it. */
static pycoll_place own_part(const pycoll_builder *builder, pycoll_buffer buffer,
                             pycoll_range own) {
    return (pycoll_place){buffer,
                          pycoll_piece_of(builder->cursor, builder->plan->rank).begin - own.begin};
}

static void reduce_scatter(pycoll_builder *builder) {
    pycoll_take_all_pieces(builder, true);
    build_to_owners(builder);
    pycoll_place kept =
        work_through_stage(builder->cursor->program, PYCOLL_COMBINE, all_inputs, PYCOLL_GATHERED);
    pycoll_wire_reduction(builder, 1, kept, kept);
    move(builder, builder->range, kept, own_part(builder, PYCOLL_OUT, builder->range));
}

static void allgather(pycoll_builder *builder) {
    pycoll_cursor *cursor = builder->cursor;
    pycoll_take_all_pieces(builder, true);
    pycoll_phase *load = pycoll_build_move(builder, builder->range);
    build_to_owners(builder);
    load->range = builder->range;
    pycoll_place in = own_part(builder, PYCOLL_IN, load->range), kept;
    pycoll_distribute_instead(builder, 1, all_outputs);

    if (builder->plan->schedule->unstaged) {
        pycoll_wire(load, PYCOLL_COPY, in, all_outputs);
        load->addressing = PYCOLL_SCATTERED;
        for (pycoll_phase *phase = load + 1; phase < cursor->program + cursor->phases; phase++) {
            phase->access = PYCOLL_BY_PIECES;
            phase->passes = pycoll_ceil_div(pycoll_largest_block(phase, phase->row.length),
                                            PYCOLL_PIECES_AT_ONCE * cursor->current.count);
        }
        return;
    }
    pycoll_phase *last = &cursor->program[cursor->phases - 1];
    if (last->row.within_node) {
        kept = stage_only_kept(last);
        pycoll_wire(last, PYCOLL_COPY, kept, all_outputs);
        last->addressing = PYCOLL_SCATTERED;
    } else {
        kept = work_through_stage(last, PYCOLL_COPY, all_outputs, PYCOLL_SCATTERED);
    }
    pycoll_wire(load, PYCOLL_COPY, in, kept);
    for (pycoll_phase *phase = load + 1; phase < last; phase++)
        pycoll_wire(phase, PYCOLL_COPY, kept, kept);
}

/* Where a method's owners are not the ranks that want the parts, a whole allreduce of the pieces
 * stands in: for an allgather, a bitwise or with zeros. */
static void parts_by_allreduce(pycoll_builder *builder) {
    pycoll_cursor *cursor = builder->cursor;
    bool reduces = pycoll_call_reduces(&builder->plan->call);
    pycoll_take_all_pieces(builder, false);
    pycoll_range all = builder->range;
    pycoll_range own =
        pycoll_pieces_at(&cursor->layout, (pycoll_range){(size_t)builder->plan->rank, 1});

    builder->positions.count = 0;
    cursor->stage_units = all.count;
    if (reduces) {
        move(builder, all, all_inputs, stage)->addressing = PYCOLL_GATHERED;
    } else {
        pycoll_wire(pycoll_build_move(builder, all), PYCOLL_CLEAR, stage, stage);
        move(builder, own, own_part(builder, PYCOLL_IN, own), stage);
    }
    int first = cursor->phases;
    build_to_owners(builder);
    pycoll_wire_reduction(builder, first, stage, stage);
    pycoll_distribute_back(builder, first, cursor->phases, stage);
    if (reduces)
        move(builder, own, stage, own_part(builder, PYCOLL_OUT, own));
    else
        move(builder, all, stage, all_outputs)->addressing = PYCOLL_SCATTERED;
}

void pycoll_build_routed(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;

    if (plan->call.collective == PYCOLL_ALLREDUCE) {
        allreduce(builder, builder->in, builder->out,
                  pycoll_is_staged(plan->setup, &plan->call, plan->schedule));
    } else if (plan->call.collective == PYCOLL_REDUCE) {
        reduce(builder, builder->in, builder->out);
    } else if (plan->call.collective == PYCOLL_BROADCAST) {
        build_to_root(builder);
        pycoll_distribute_instead(builder, 0, builder->out);
    } else if (!pycoll_ends_at_owners(plan->setup, plan->schedule)) {
        parts_by_allreduce(builder);
    } else if (plan->call.collective == PYCOLL_REDUCE_SCATTER) {
        reduce_scatter(builder);
    } else {
        allgather(builder);
    }
}
