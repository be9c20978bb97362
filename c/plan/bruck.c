/* An alltoall of short parts, combined along the axes (Bruck, Ho, Kipnis, Upfal and Weathersby,
 * 1997, taken axis by axis).
 *
 *     shift:    0 1 2 3 4 5 6 7    A rank files its parts in the stage by their shifts. A round
 *     round 1:    x   x   x   x    takes one digit of the shift along one axis, and sends all
 *     round 2:      x x     x x    parts with the same digit as one message. What arrives takes
 *     round 3:          x x x x    the place of what has left.
 *
 * With radix r, an axis of k nodes takes log_r(k) rounds of r - 1 messages, and each round packs,
 * sends and unpacks (r - 1)/r of the vector. So a rank has a few dozen peers on any job.
 * Uneven parts are padded with zeros to the size of the largest. */
#include "plan/cost.h"
#include "plan/parts.h"
#include "plan/phase.h"
#include "plan/shifts.h"
#include "plan/terms.h"

#include <math.h>

enum { LARGEST_RADIX = 8, COPIES_AT_ONCE = 16 };

/* The stage holds the vector three times over. */
enum { FILED, LEAVING, ARRIVING, AREAS };

static size_t vector_bytes(const pycoll_setup *setup, const pycoll_call *call) {
    return (size_t)setup->embedding->ranks * pycoll_call_bytes(call);
}

static size_t start_of(const pycoll_plan *plan, int area) {
    return (size_t)area * vector_bytes(plan->setup, &plan->call);
}

/* ---- Between the order of the ranks and that of the shifts ---- */

static void count_up(const pycoll_rank_torus *torus, pycoll_shift *shift) {
    for (int axis = 0; axis < torus->axes && ++shift->by[axis] == torus->length[axis]; axis++)
        shift->by[axis] = 0;
}

static void file_parts(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    pycoll_rank_torus torus = pycoll_rank_torus_at(plan->setup->embedding, plan->rank);
    pycoll_range numbers =
        pycoll_piece((pycoll_range){0, (size_t)torus.embedding->ranks}, COPIES_AT_ONCE, index);
    pycoll_shift shift = pycoll_shift_numbered(&torus, (int)numbers.begin);
    size_t part = pycoll_call_bytes(&plan->call);
    bool loads = phase->to == PYCOLL_STAGE;

    for (size_t number = numbers.begin; number < numbers.begin + numbers.count; number++) {
        size_t filed = number * part;
        pycoll_range users = pycoll_part_for(plan, loads ? PYCOLL_IN : PYCOLL_OUT,
                                             pycoll_shifted(&torus, &shift, loads ? 1 : -1));
        pycoll_add_copy(step, plan->rank, (pycoll_place){phase->from, loads ? users.begin : filed},
                        (pycoll_range){loads ? filed : users.begin, users.count});
        count_up(&torus, &shift);
    }
}

static void no_messages(const pycoll_phase *phase, pycoll_step *step) {
    (void)phase, (void)step;
}

static void build_filing(pycoll_builder *builder, pycoll_place from, pycoll_place to) {
    pycoll_phase *phase = pycoll_add_phase(builder, file_parts, builder->range);
    phase->summarise = no_messages;
    phase->steps = pycoll_ceil_div((size_t)builder->plan->setup->embedding->ranks, COPIES_AT_ONCE);
    pycoll_wire(phase, PYCOLL_COPY, from, to);
}

/* ---- A round ---- */

/* The filed vector is `rows` rows, each of `length` blocks: one for each shift along the axis. A
 * *run* is `weight` blocks in a row, which have the same digit. */
typedef struct {
    size_t rows, length, block_bytes, weight, radix;
} round_shape;

static round_shape shape_of(const pycoll_rank_torus *torus, const pycoll_call *call, int radix,
                            int axis, int weight) {
    size_t below = 1, length = (size_t)torus->length[axis];
    for (int earlier = 0; earlier < axis; earlier++)
        below *= (size_t)torus->length[earlier];
    return (round_shape){(size_t)torus->embedding->ranks / below / length, length,
                         below * pycoll_call_bytes(call), (size_t)weight, (size_t)radix};
}

static size_t runs_in_row(const round_shape *round) {
    return pycoll_ceil_div(round->length, round->weight);
}

/* The bytes of one row that have a lower digit. */
static size_t below_digit(const round_shape *round, size_t digit) {
    size_t period = round->radix * round->weight, each = digit * round->weight;
    return (round->length / period * each + pycoll_min(round->length % period, each)) *
           round->block_bytes;
}

/* Where a digit's message lies in an area. */
static pycoll_range message_of(const round_shape *round, size_t digit, size_t area_start) {
    size_t begin = below_digit(round, digit);
    return (pycoll_range){area_start + round->rows * begin,
                          round->rows * (below_digit(round, digit + 1) - begin)};
}

static void copy_runs(const pycoll_plan *plan, const round_shape *round, size_t index, int area,
                      pycoll_step *step) {
    size_t in_row = runs_in_row(round), run_bytes = round->weight * round->block_bytes;
    pycoll_range runs =
        pycoll_piece((pycoll_range){0, round->rows * in_row}, COPIES_AT_ONCE, index);
    for (size_t run = runs.begin; run < runs.begin + runs.count; run++) {
        size_t row = run / in_row, column = run % in_row, digit = column % round->radix;
        if (digit == 0)
            continue;
        size_t row_bytes = round->length * round->block_bytes;
        pycoll_range filed =
            pycoll_piece((pycoll_range){row * row_bytes, row_bytes}, run_bytes, column);
        pycoll_range message = message_of(round, digit, start_of(plan, area));
        size_t packed =
            message.begin + row * (message.count / round->rows) + column / round->radix * run_bytes;
        pycoll_add_copy(step, plan->rank,
                        (pycoll_place){PYCOLL_STAGE, area == LEAVING ? filed.begin : packed},
                        (pycoll_range){area == LEAVING ? packed : filed.begin, filed.count});
    }
}

enum { EVERY_TURN = -1 };

static round_shape round_of(const pycoll_phase *phase, const pycoll_rank_torus *torus) {
    return shape_of(torus, &phase->plan->call, phase->plan->schedule->radix, phase->as.digit.axis,
                    phase->as.digit.weight);
}

static void exchange(const pycoll_phase *phase, int turn, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    const pycoll_embedding *embedding = plan->setup->embedding;
    pycoll_rank_torus torus = pycoll_rank_torus_at(embedding, plan->rank);
    round_shape round = round_of(phase, &torus);
    for (size_t digit = 1; digit < pycoll_min(round.radix, runs_in_row(&round)); digit++) {
        pycoll_shift shift = {{0}};
        shift.by[phase->as.digit.axis] = (int)(digit * round.weight);
        int to = pycoll_shifted(&torus, &shift, 1);
        if (turn == EVERY_TURN || pycoll_has_turn(embedding, to, turn))
            pycoll_add_send(step, to, PYCOLL_STAGE,
                            message_of(&round, digit, start_of(plan, LEAVING)));
        if (pycoll_has_turn(embedding, plan->rank, turn))
            pycoll_add_receive(step, pycoll_shifted(&torus, &shift, -1),
                               message_of(&round, digit, start_of(plan, ARRIVING)));
    }
}

static void summarise_round(const pycoll_phase *phase, pycoll_step *step) {
    exchange(phase, EVERY_TURN, step);
}

/* The steps pack, then await a turn and exchange for each turn, and then unpack. */
static void take_round(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    size_t exchanging = 2 * (size_t)pycoll_turns(plan->setup->embedding);
    size_t packing = (phase->steps - exchanging) / 2;
    if (index < packing || index >= packing + exchanging) {
        pycoll_rank_torus torus = pycoll_rank_torus_at(plan->setup->embedding, plan->rank);
        round_shape round = round_of(phase, &torus);
        copy_runs(plan, &round, index % (packing + exchanging),
                  index < packing ? LEAVING : ARRIVING, step);
    } else if ((index - packing) % 2 == 0) {
        pycoll_await_turn(plan, step);
    } else {
        exchange(phase, (int)(index - packing) / 2, step);
    }
}

static void program(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    const pycoll_place stage = {PYCOLL_STAGE, 0};
    pycoll_rank_torus torus = pycoll_rank_torus_at(plan->setup->embedding, plan->rank);

    if (plan->call.root < 0)
        pycoll_wire(pycoll_build_move(builder, (pycoll_range){0, start_of(plan, LEAVING)}),
                    PYCOLL_CLEAR, stage, stage);
    build_filing(builder, builder->in, stage);
    for (int axis = 0; axis < torus.axes; axis++) {
        for (int weight = 1; weight < torus.length[axis]; weight *= plan->schedule->radix) {
            pycoll_phase *phase = pycoll_add_phase(builder, take_round, builder->range);
            phase->summarise = summarise_round;
            phase->as.digit.axis = axis;
            phase->as.digit.weight = weight;
            round_shape round = round_of(phase, &torus);
            phase->steps = 2 * (pycoll_ceil_div(round.rows * runs_in_row(&round), COPIES_AT_ONCE) +
                                (size_t)pycoll_turns(torus.embedding));
            pycoll_wire(phase, PYCOLL_COPY, stage, stage);
        }
    }
    build_filing(builder, stage, builder->out);
    builder->cursor->stage_units = start_of(plan, AREAS);
}

/* ---- The cost ---- */

/* The mean distance of a round's messages. They go round a ring the shorter way. Along a line,
 * those that pass the end run all the way back. Rings that wind through the job are soon no guide.
 */
static double mean_hops(const pycoll_rank_torus *torus, int axis, const round_shape *round,
                        double messages) {
    double anywhere = fmin(pycoll_mean_hops(torus->embedding), torus->embedding->tree.height);
    double length = (double)round->length, sum = 0;
    if (!torus->grid)
        return anywhere;
    for (int digit = 1; digit <= messages; digit++) {
        double ahead = digit * (double)round->weight, back = length - ahead;
        sum += torus->grid->axis[axis].closed ? fmin(ahead, back) : 2 * ahead * back / length;
    }
    return fmin(sum / messages, anywhere);
}

static void cost_terms(pycoll_costing *costing) {
    pycoll_rank_torus torus = pycoll_rank_torus_at(costing->setup->embedding, 0);
    int radix = costing->schedule->radix;
    for (int axis = 0; axis < torus.axes; axis++) {
        bool within_node = torus.grid && axis == torus.grid->axes;
        for (int weight = 1; weight < torus.length[axis]; weight *= radix) {
            round_shape round = shape_of(&torus, costing->call, radix, axis, weight);
            double sends = (double)pycoll_min(round.radix, runs_in_row(&round)) - 1;
            pycoll_cost_term *term = pycoll_add_term(costing, 0, pycoll_turns(torus.embedding),
                                                     (double)message_of(&round, 1, 0).count);
            term->sends = sends;
            term->adds = 0;
            term->hops = within_node ? 1 : mean_hops(&torus, axis, &round, sends);
            /* Only messages that span the whole ring use both its directions. */
            bool both_ways = torus.grid && !within_node && torus.grid->axis[axis].closed &&
                             !torus.embedding->on_switch && weight * radix >= torus.length[axis];
            term->sharing =
                within_node ? 0 : sends * term->hops / (both_ways ? 2 : 1) / term->steps;
        }
    }
}

/* The vector is filed and unfiled once, and a round packs and unpacks all but the digit 0. */
static double copying_s(const pycoll_setup *setup, const pycoll_call *call, int radix) {
    pycoll_rank_torus torus = pycoll_rank_torus_at(setup->embedding, 0);
    size_t bytes = vector_bytes(setup, call);
    for (int axis = 0; axis < torus.axes; axis++) {
        for (int weight = 1; weight < torus.length[axis]; weight *= radix) {
            round_shape round = shape_of(&torus, call, radix, axis, weight);
            bytes += vector_bytes(setup, call) - message_of(&round, 0, 0).count;
        }
    }
    return 2 * (double)bytes / setup->machine.copy_bytes_per_s;
}

static void cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule) {
    pycoll_cut_numbered_slots(1, schedule);
    pycoll_schedule trial = *schedule;
    int senders = pycoll_senders_for_rank(setup->embedding);
    for (trial.radix = 2; trial.radix <= LARGEST_RADIX && trial.radix - 1 <= senders;
         trial.radix++) {
        trial.seconds = pycoll_cost(setup, call, &trial) + copying_s(setup, call, trial.radix);
        if (trial.radix == 2 || trial.seconds < schedule->seconds)
            *schedule = trial;
    }
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    return pycoll_competes_if(call->collective == PYCOLL_ALLTOALL && setup->embedding->nodes > 1 &&
                              vector_bytes(setup, call) <=
                                  pycoll_scratch_budget_bytes(setup) / AREAS);
}

const pycoll_method_entry pycoll_by_bruck = {
    .name = "bruck",
    .applies = applies,
    .program = program,
    .cut = cut,
    .cost_terms = cost_terms,
};
