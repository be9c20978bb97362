/* How a vector is cut into lanes, slots and fragments. */
#include "plan/cost.h"
#include "plan/phase.h"

#include <math.h>

enum {
    WIDEST_WINDOW = 4,
    WIDEST_CHUNKED_WINDOW = 16,
    LANE_BYTES_IN_FLIGHT = 1 << 20,
    EAGER_BACKLOG = 8, /* in messages of the largest eager size */
    BUFFER_BYTES_PER_RANK = 64 << 10,
    LARGEST_BUFFER_BYTES = 512 << 10,
    BUFFER_BYTES_ACROSS_NODES = 128 << 10,
    SHARED_SLOTS = 12, /* each takes two mailbox buffers per rank of shared memory */
    AGGREGATED_BYTES_IN_FLIGHT = 256 << 10,
    LEAST_AGGREGATED_BYTES = 4 << 10,
    MOST_AGGREGATED_BYTES = 512 << 10
};

size_t pycoll_mailbox_buffer_bytes(const pycoll_setup *setup) {
    size_t local = (size_t)setup->embedding->most_local;
    size_t bytes = setup->embedding->nodes > 1
                       ? BUFFER_BYTES_ACROSS_NODES
                       : pycoll_min(local * BUFFER_BYTES_PER_RANK, LARGEST_BUFFER_BYTES);
    return pycoll_max(bytes, local * 256);
}

int pycoll_most_slots(const pycoll_setup *setup) {
    if (setup->embedding->nodes == 1 && setup->aggregators == 0)
        return 1;
    return setup->embedding->most_local > 1 ? SHARED_SLOTS : PYCOLL_MAX_SLOTS;
}

static bool has_cycle(const pycoll_grid *grid) {
    for (int axis = 0; axis < grid->axes; axis++)
        if (grid->axis[axis].closed)
            return true;
    return false;
}

int pycoll_most_lanes(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    return grid ? grid->axes * (has_cycle(grid) ? 2 : 1) : 1;
}

/* The bytes that must reach an axis to put one byte on each of its links. */
static double capacity(pycoll_axis axis) {
    return axis.closed ? axis.length / (axis.length - 1.0) : 1.0;
}

/* Lanes take the axes in cyclic order, so what reaches an axis is its own lanes' share plus 1/d of
 * what reached the axis before. Equal loads on all links then fix the shares. */
static double weight(const pycoll_grid *grid, int axis) {
    pycoll_axis before = grid->axis[(axis + grid->axes - 1) % grid->axes];
    return capacity(grid->axis[axis]) - capacity(before) / before.length;
}

static void share_lanes(const pycoll_grid *grid, size_t units, bool weighted,
                        pycoll_schedule *schedule) {
    int axes = grid ? grid->axes : 1;
    double before[PYCOLL_MAX_LANES + 1] = {0};
    for (int lane = 0; lane < schedule->lanes; lane++)
        before[lane + 1] = before[lane] + (grid && weighted ? weight(grid, lane % axes) : 1);

    size_t begin = 0;
    for (int lane = 0; lane < schedule->lanes; lane++) {
        size_t end = lane + 1 == schedule->lanes
                         ? units
                         : (size_t)((double)units * before[lane + 1] / before[schedule->lanes]);
        schedule->lane[lane] =
            (pycoll_lane){lane % axes, lane < axes ? 1 : -1, {begin, end - begin}};
        begin = end;
    }
}

/* A fragment, as a multiple of its largest message, and its inbox, as a multiple of that message.
 */
typedef struct {
    size_t messages, operands;
} fragment_shape;

static fragment_shape shape_of(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    const pycoll_embedding *embedding = setup->embedding;
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    size_t leaders = (size_t)embedding->fewest_local, shortest = (size_t)embedding->nodes;
    size_t sides = 1;
    for (int axis = 0; grid && axis < grid->axes; axis++) {
        shortest = pycoll_min(shortest, (size_t)grid->axis[axis].length);
        sides = grid->axis[axis].closed ? sides : 2;
    }

    switch (schedule->method) {
    case PYCOLL_BY_RING:
    case PYCOLL_BY_TORUS:
        return (fragment_shape){leaders * shortest, sides};
    case PYCOLL_BY_TREE:
        return (fragment_shape){leaders * 4 * (size_t)embedding->tree.height,
                                (size_t)embedding->tree.max_children + 1};
    case PYCOLL_BY_SWING_BANDWIDTH:
        return (fragment_shape){leaders * 2, 2};
    case PYCOLL_BY_AGGREGATORS:
        return (fragment_shape){(size_t)setup->aggregators, (size_t)embedding->nodes};
    default:
        return (fragment_shape){leaders, PYCOLL_MAX_DIRECT};
    }
}

static void cut_within_node(const pycoll_setup *setup, const pycoll_call *call,
                            pycoll_schedule *schedule) {
    size_t units = schedule->lane[0].range.count;
    schedule->window = 1;
    schedule->fragment = schedule->chunk = units;
    /* An allreduce reduces and distributes one mailbox buffer at a time, while it is still in the
     * cache. */
    if (call->collective == PYCOLL_ALLREDUCE && setup->embedding->ranks > 1) {
        size_t bytes = pycoll_mailbox_buffer_bytes(setup);
        if (setup->chunk_bytes > 0)
            bytes = pycoll_min(bytes, setup->chunk_bytes);
        schedule->fragment =
            pycoll_min(units, pycoll_ceil_div(bytes, pycoll_dtype_bytes(call->dtype)));
    }
}

/* A pipeline of n bytes in chunks of c takes (n/c + depth - 1)(overhead + c/rate), which is least
 * at c = sqrt(n x overhead x rate / (depth - 1)). */
static double best_chunk_bytes(const pycoll_setup *setup, const pycoll_schedule *schedule,
                               double bytes, size_t call_bytes) {
    const pycoll_machine *machine = &setup->machine;
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    int depth = grid ? 1 : setup->embedding->tree.height;
    for (int axis = 0; grid && axis < grid->axes; axis++)
        depth = (int)fmax(depth, grid->axis[axis].length - 1);
    if (depth <= 1)
        return bytes;
    double scale = bytes * machine->link_bytes_per_s / (depth - 1);
    if (call_bytes <= EAGER_BACKLOG * machine->eager_bytes)
        return sqrt(scale * machine->latency_s);
    /* Nothing holds back the source of eager messages, and it would flood the next node. */
    return fmax(sqrt(scale * (machine->latency_s + machine->rendezvous_s)),
                (double)machine->eager_bytes + 256);
}

/* Give each lane `window` slots of at least `fragments` fragments, and price the result. */
static void cut(const pycoll_setup *setup, const pycoll_call *call, size_t window, size_t fragments,
                size_t chunk_bytes, pycoll_schedule *schedule) {
    /* Slots in step all wait for the largest share, so unequal shares need slots out of it. */
    bool weighted =
        fragments > 1 && schedule->method == PYCOLL_BY_TORUS && !pycoll_call_has_root(call);
    share_lanes(pycoll_grid_of(setup, schedule), pycoll_units(call), weighted, schedule);
    size_t lane_units = 0;
    for (int lane = 0; lane < schedule->lanes; lane++)
        lane_units = pycoll_max(lane_units, schedule->lane[lane].range.count);

    bool staged = pycoll_is_staged(setup, call, schedule);
    bool holds_fragment = staged || schedule->method == PYCOLL_BY_AGGREGATORS;
    fragment_shape shape = shape_of(setup, schedule);
    size_t room = PYCOLL_SCRATCH_BYTES / (window * (size_t)schedule->lanes) /
                  (shape.operands + (holds_fragment ? shape.messages : 0));
    size_t unit_bytes = pycoll_unit_bytes(call, staged ? PYCOLL_STAGE : PYCOLL_IN);
    size_t parts = pycoll_bytes_per_unit(setup, call, schedule) / unit_bytes;
    size_t message = pycoll_max(1, pycoll_min(room, chunk_bytes ? chunk_bytes : room) / unit_bytes);

    schedule->window = (int)window;
    schedule->fragment = pycoll_min(pycoll_max(1, message * shape.messages / parts),
                                    pycoll_ceil_div(lane_units, window * fragments));
    schedule->chunk = message;
    if (chunk_bytes == 0) {
        size_t carried = schedule->fragment * parts / (size_t)setup->embedding->fewest_local;
        double best = best_chunk_bytes(setup, schedule, (double)(carried * unit_bytes),
                                       pycoll_units(call) * parts * unit_bytes);
        schedule->chunk = pycoll_min(message, pycoll_max(1, (size_t)best / unit_bytes));
    }
    schedule->seconds = pycoll_cost(setup, call, schedule);
}

static size_t fragments_in_slot(const pycoll_schedule *schedule) {
    size_t most = 0;
    for (int lane = 0; lane < schedule->lanes; lane++)
        most = pycoll_max(most, schedule->lane[lane].range.count);
    return pycoll_ceil_div(most, schedule->fragment * (size_t)schedule->window);
}

/* Messages of a given size. A link idles whenever all its slots are held up elsewhere, so short
 * messages get many slots. */
static void cut_into_chunks(const pycoll_setup *setup, const pycoll_call *call, size_t widest,
                            size_t chunk_bytes, pycoll_schedule *schedule) {
    size_t window = pycoll_max(WIDEST_WINDOW, LANE_BYTES_IN_FLIGHT / chunk_bytes);
    cut(setup, call, 1, 1, chunk_bytes, schedule);
    size_t fragments = fragments_in_slot(schedule);
    window = pycoll_min(pycoll_min(window, WIDEST_CHUNKED_WINDOW), pycoll_min(widest, fragments));
    if (window > 1)
        cut(setup, call, window, fragments > window ? 2 : 1, chunk_bytes, schedule);
}

/* More fragments overlap more, and cost more messages. Real messages never cost less than the model
 * says, so a finer cut has to be clearly better. */
static void cut_cheapest(const pycoll_setup *setup, const pycoll_call *call, size_t widest,
                         pycoll_schedule *best) {
    const double clearly = 0.98;
    cut(setup, call, 1, 1, 0, best);
    pycoll_schedule trial = *best;
    for (size_t window = 2; window <= widest; window *= 2) {
        double coarser_s = INFINITY;
        for (size_t fragments = 2; fragments * window * (size_t)best->lanes <= pycoll_units(call);
             fragments = 2 * fragments_in_slot(&trial)) {
            cut(setup, call, window, fragments, 0, &trial);
            if (trial.seconds < clearly * best->seconds)
                *best = trial;
            if (trial.seconds >= clearly * coarser_s || trial.seconds > 2 * best->seconds)
                break;
            coarser_s = trial.seconds;
        }
    }
}

/* Short chunks fill and drain the pipeline sooner; long ones spare the aggregators' cores.
 *
 * Over TCP, the results' acknowledgements queue behind the worker's own data, and the results fall
 * behind by all that is in flight. So there, that stays a small share of the vector. */
static void cut_for_aggregators(const pycoll_setup *setup, const pycoll_call *call, size_t widest,
                                pycoll_schedule *best) {
    size_t bytes = MOST_AGGREGATED_BYTES, each_bytes = SIZE_MAX;
    if (setup->machine.chunk_bytes > 0) {
        size_t share = pycoll_units(call) * pycoll_unit_bytes(call, PYCOLL_IN) / 128;
        each_bytes = pycoll_max(share, AGGREGATED_BYTES_IN_FLIGHT) / (size_t)setup->aggregators;
        each_bytes = pycoll_max(each_bytes, (size_t)WIDEST_WINDOW * LEAST_AGGREGATED_BYTES);
        bytes = pycoll_min(setup->machine.chunk_bytes, each_bytes / WIDEST_WINDOW);
    }
    cut_into_chunks(setup, call, pycoll_min(widest, each_bytes / bytes), bytes, best);
    pycoll_schedule trial = *best;
    while ((bytes /= 2) >= LEAST_AGGREGATED_BYTES) {
        cut_into_chunks(setup, call, pycoll_min(widest, each_bytes / bytes), bytes, &trial);
        if (trial.seconds < 0.98 * best->seconds)
            *best = trial;
    }
}

void pycoll_cut(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule) {
    pycoll_method method = schedule->method;
    if (method == PYCOLL_BY_NODE || method == PYCOLL_BY_NODE_AT_ONCE || method == PYCOLL_BY_PAIRS ||
        method == PYCOLL_BY_MPI) {
        /* Uneven parts may be empty here and not elsewhere, so pairs always get one fragment. */
        share_lanes(NULL, method == PYCOLL_BY_PAIRS ? 1 : pycoll_units(call), false, schedule);
        cut_within_node(setup, call, schedule);
        schedule->seconds = pycoll_cost(setup, call, schedule);
        return;
    }

    size_t chunk_bytes = setup->chunk_bytes ? setup->chunk_bytes : setup->machine.chunk_bytes;
    size_t widest = (size_t)(pycoll_most_slots(setup) / schedule->lanes);
    if (method == PYCOLL_BY_AGGREGATORS && setup->chunk_bytes == 0)
        cut_for_aggregators(setup, call, widest, schedule);
    else if (chunk_bytes > 0)
        cut_into_chunks(setup, call, widest, chunk_bytes, schedule);
    else
        cut_cheapest(setup, call, pycoll_min(widest, WIDEST_WINDOW), schedule);
}
