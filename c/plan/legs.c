/* What each method asks of the links and the core, counted without building any step. */
#include "plan/cost.h"
#include "plan/phase.h"

#include <math.h>

typedef struct {
    const pycoll_setup *setup;
    const pycoll_call *call;
    const pycoll_schedule *schedule;
    const pycoll_grid *grid;
    int first_axis;
    bool opposed; /* every lane has a twin in the other direction */
    double bytes; /* what is left of the fragment */
    double chunk_bytes;
    pycoll_cost_term *terms;
    int count;
} journey;

/* Append `steps` steps of one message each, to a neighbour. */
static pycoll_cost_term *add_term(journey *way, int axis, double steps, double bytes) {
    pycoll_cost_term *term = &way->terms[way->count++];
    *term = (pycoll_cost_term){.axis = axis,
                               .distributes = true,
                               .bytes = bytes,
                               .hops = 1,
                               .steps = steps,
                               .rounds = steps,
                               .sends = 1,
                               .adds = 1,
                               .sharing = 1,
                               .both_ways = 2};
    return term;
}

static int axis_in_turn(const journey *way, int turn) {
    return (way->first_axis + turn) % way->grid->axes;
}

static pycoll_cost_term *add_ring(journey *way, int axis, double bytes) {
    double length = way->grid->axis[axis].length;
    pycoll_cost_term *term = add_term(way, axis, length - 1, bytes / length);
    if (!way->grid->axis[axis].closed) {
        /* A link that is the busiest in the reduce is the idlest in the distribution. */
        term->both_ways = length / (length - 1);
        term->sharing = way->opposed ? 2 : 1;
        term->sends = length > 2 ? length / (length - 1) : 1;
        term->adds = length > 2 ? (length + 1) / (length - 1) : 1;
    }
    return term;
}

static void rings(journey *way) {
    for (int turn = 0; turn < way->grid->axes; turn++)
        way->bytes = add_ring(way, axis_in_turn(way, turn), way->bytes)->bytes;
}

static pycoll_cost_term *add_pipeline(journey *way, int axis, double bytes, int depth) {
    double chunks = ceil(bytes / way->chunk_bytes);
    pycoll_cost_term *term = add_term(way, axis, chunks + depth - 1, bytes / chunks);
    term->rounds = chunks;
    term->both_ways = 1; /* up and down use opposite links */
    return term;
}

/* The rings run on the rows that no chain serves: they take time, but not the root's. */
static void rooted_rings(journey *way) {
    double bytes = way->bytes;
    for (int turn = 0; turn < way->grid->axes; turn++) {
        int axis = axis_in_turn(way, turn);
        pycoll_axis row = way->grid->axis[axis];
        add_pipeline(way, axis, bytes, row.length - 1)->sharing =
            way->opposed && !row.closed ? 2 : 1;
        if (turn + 1 < way->grid->axes)
            add_ring(way, axis, bytes)->elsewhere = true;
        bytes /= row.length;
    }
}

static void tree(journey *way) {
    const pycoll_embedding *embedding = way->setup->embedding;
    /* Hung from another root, the tree is up to twice as high. */
    int height = embedding->tree.height * (pycoll_call_has_root(way->call) ? 2 : 1);
    pycoll_cost_term *term =
        add_pipeline(way, 0, way->bytes, (int)fmin(height, embedding->nodes - 1));
    term->adds = embedding->tree.max_children;
    term->sends = (term->adds + 1) / 2;
    term->sharing = embedding->on_switch ? term->adds : 1;
    term->both_ways = embedding->on_switch ? (term->adds + 1) / term->adds : 1;
}

/* The mean distance between two nodes of the job. */
static double mean_hops(const pycoll_embedding *embedding) {
    double hops = embedding->torus.axes > 0 ? 0 : embedding->tree.height;
    for (int axis = 0; axis < embedding->torus.axes; axis++) {
        pycoll_axis row = embedding->torus.axis[axis];
        hops += row.length / (row.closed ? 4.0 : 3.0);
    }
    return embedding->on_switch ? 1 : fmax(1, hops);
}

/* A term whose messages go `hops` along its axis and put `sharing` on a link; or, in rank order,
 * wherever the ranks happen to be. */
static void reach(const journey *way, pycoll_cost_term *term, double hops, double sharing) {
    const pycoll_embedding *embedding = way->setup->embedding;
    if (way->grid) {
        term->hops = hops;
        term->sharing = sharing;
    } else {
        term->hops = mean_hops(embedding);
        term->sharing = embedding->on_switch ? term->sends : fmax(1, term->sends * term->hops / 2);
    }
}

static void swing_round(journey *way, int axis, pycoll_axis row, int round) {
    bool halves = way->schedule->method != PYCOLL_BY_SWING_LATENCY;
    double length = row.length, twins = way->opposed ? 2 : 1;
    pycoll_cost_term *term = add_term(way, axis, 1, way->bytes);
    term->distributes = halves;

    if (pycoll_swing_is_direct(row.length)) {
        term->bytes /= halves ? length : 1;
        term->sends = term->adds = length - 1;
        double crossing = floor(length * length / 4) / (row.closed ? 2 : 1);
        reach(way, term, row.closed ? floor(length / 2) : length - 1, twins * crossing);
    } else {
        term->bytes /= halves ? 2 : 1;
        bool swings = halves || pycoll_swing_brackets_alike(way->call, row.length);
        double apart = swings ? fabs(1 - pow(-2, round + 1)) / 3 : ldexp(1, round);
        apart *= length / ldexp(1, ilogb(length)); /* a shortened axis has gaps */
        if (row.closed)
            reach(way, term, apart, way->opposed ? apart : swings ? ceil(apart / 2) : apart);
        else
            reach(way, term, swings ? length - 1 : apart, twins * fmin(length / 2, 2 * apart));
    }
    way->bytes = term->bytes;
}

static void swing(journey *way) {
    int axes = way->grid ? way->grid->axes : 1, most_rounds = 0;
    int axis[PYCOLL_MAX_AXES], rounds[PYCOLL_MAX_AXES];
    pycoll_axis row[PYCOLL_MAX_AXES];

    for (int turn = 0; turn < axes; turn++) {
        axis[turn] = way->grid ? axis_in_turn(way, turn) : 0;
        row[turn] = way->grid ? way->grid->axis[axis[turn]]
                              : (pycoll_axis){way->setup->embedding->nodes, true};
        int length = row[turn].length;
        rounds[turn] = pycoll_swing_is_direct(length) ? 1 : ilogb(length);
        most_rounds = rounds[turn] > most_rounds ? rounds[turn] : most_rounds;
        if (!pycoll_swing_is_direct(length) && length > 1 << rounds[turn])
            add_term(way, axis[turn], 1, way->bytes)->sharing = way->opposed ? 2 : 1;
    }
    for (int round = 0; round < most_rounds; round++)
        for (int turn = 0; turn < axes; turn++)
            if (round < rounds[turn])
                swing_round(way, axis[turn], row[turn], round);
}

/* A worker's link and an aggregator's core. Aggregators are taken to have links enough. */
static void aggregators(journey *way) {
    pycoll_cost_term *term = add_term(way, 0, 1, way->bytes / way->setup->aggregators);
    term->sends = term->sharing = way->setup->aggregators;
    term->adds = way->setup->embedding->nodes - 1;
    /* In each direction a core only sends or only receives, which is half of a message's cost. */
    term->served = fmax(way->setup->embedding->nodes, way->setup->aggregators) / 2;
    term->both_ways = 1;
}

static void pairs(journey *way) {
    const pycoll_embedding *embedding = way->setup->embedding;
    double others = embedding->ranks - 1, steps = ceil(others / PYCOLL_PARTNERS_AT_ONCE);
    if (embedding->nodes == 1)
        return;
    pycoll_cost_term *term = add_term(way, 0, steps, way->bytes / embedding->ranks);
    term->sends = others / steps;
    term->hops = mean_hops(embedding);
    term->sharing = term->sends / embedding->interfaces *
                    (way->call->collective == PYCOLL_ALLTOALL ? term->hops : 1);
}

int pycoll_cost_terms(const pycoll_setup *setup, const pycoll_call *call,
                      const pycoll_schedule *schedule, int lane, double bytes,
                      pycoll_cost_term terms[PYCOLL_MAX_COST_TERMS]) {
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    pycoll_buffer sent = pycoll_is_staged(setup, call, schedule) ? PYCOLL_STAGE : PYCOLL_IN;
    journey way = {.setup = setup,
                   .call = call,
                   .schedule = schedule,
                   .grid = grid,
                   .first_axis = schedule->lane[lane].first_axis,
                   .opposed = grid && schedule->lanes > grid->axes,
                   .bytes = bytes,
                   .chunk_bytes = (double)(schedule->chunk * pycoll_unit_bytes(call, sent)),
                   .terms = terms};

    switch (schedule->method) {
    case PYCOLL_BY_RING:
    case PYCOLL_BY_TORUS:
        if (grid)
            (pycoll_call_has_root(call) ? rooted_rings : rings)(&way);
        break;
    case PYCOLL_BY_TREE:
        tree(&way);
        break;
    case PYCOLL_BY_SWING_BANDWIDTH:
    case PYCOLL_BY_SWING_LATENCY:
    case PYCOLL_BY_MPI: /* taken to halve and double in rank order, as most libraries do */
        swing(&way);
        break;
    case PYCOLL_BY_AGGREGATORS:
        aggregators(&way);
        break;
    case PYCOLL_BY_PAIRS:
        pairs(&way);
        break;
    default:
        break;
    }
    return way.count;
}
