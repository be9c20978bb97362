/* How a vector is cut into lanes, strands and tiles. */
#include "plan/cost.h"
#include "plan/phase.h"

enum {
    WINDOW = 4,
    CHUNK_BYTES = 512 << 10,
    PIPELINED_MESSAGE_BYTES = 16 << 10, /* below this, more strands only add messages */
    TREE_CHUNK_BYTES = 32 << 10,
    SLOT_BYTES_PER_RANK = 32 << 10,
    LARGEST_SLOT_BYTES = 512 << 10,
    SLOT_BYTES_ACROSS_NODES = 128 << 10,
    SHARED_STRANDS = 12, /* each takes two slots per rank of shared memory */
    AGGREGATOR_WINDOW = 16,
    AGGREGATOR_CHUNK_BYTES = 32 << 10
};

size_t pycoll_slot_bytes(const pycoll_setup *setup) {
    size_t local = (size_t)setup->embedding->most_local;
    size_t bytes = setup->embedding->nodes > 1 || setup->aggregators > 0
                       ? SLOT_BYTES_ACROSS_NODES
                       : pycoll_min(local * SLOT_BYTES_PER_RANK, LARGEST_SLOT_BYTES);
    return pycoll_max(bytes, local * 256);
}

int pycoll_most_strands(const pycoll_setup *setup) {
    if (setup->embedding->nodes == 1 && setup->aggregators == 0)
        return 1;
    return setup->embedding->most_local > 1 ? SHARED_STRANDS : PYCOLL_MAX_STRANDS;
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

/* A tile, as a multiple of its largest message, and its inbox, as a multiple of that message. */
typedef struct {
    size_t messages, operands;
} tile_shape;

static tile_shape shape_of(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    const pycoll_embedding *embedding = setup->embedding;
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    size_t carriers = (size_t)embedding->fewest_local, shortest = (size_t)embedding->nodes;
    for (int axis = 0; grid && axis < grid->axes; axis++)
        shortest = pycoll_min(shortest, (size_t)grid->axis[axis].length);

    switch (schedule->method) {
    case PYCOLL_BY_RING:
    case PYCOLL_BY_TORUS:
        return (tile_shape){carriers * shortest, 2};
    case PYCOLL_BY_TREE:
        return (tile_shape){carriers * 4 * (size_t)embedding->tree.height,
                            (size_t)embedding->tree.max_children + 1};
    case PYCOLL_BY_SWING_BANDWIDTH:
        return (tile_shape){carriers * 2, 2};
    case PYCOLL_BY_AGGREGATORS:
        return (tile_shape){(size_t)setup->aggregators, (size_t)embedding->nodes};
    default:
        return (tile_shape){carriers, PYCOLL_MAX_DIRECT};
    }
}

static void tile_within_node(const pycoll_setup *setup, const pycoll_call *call,
                             pycoll_schedule *schedule) {
    size_t units = schedule->lane[0].range.count;
    schedule->window = 1;
    schedule->tile = schedule->chunk = units;
    /* An allreduce folds and spreads one slot at a time, while it is still in the cache. */
    if (call->collective == PYCOLL_ALLREDUCE && setup->embedding->ranks > 1) {
        size_t bytes = pycoll_slot_bytes(setup);
        if (setup->chunk_bytes > 0)
            bytes = pycoll_min(bytes, setup->chunk_bytes);
        schedule->tile = pycoll_min(units, pycoll_ceil_div(bytes, pycoll_dtype_bytes(call->dtype)));
    }
}

static size_t default_chunk_bytes(const pycoll_setup *setup, pycoll_method method) {
    if (method == PYCOLL_BY_AGGREGATORS)
        return AGGREGATOR_CHUNK_BYTES;
    if (setup->machine.chunk_bytes > 0)
        return setup->machine.chunk_bytes;
    return method == PYCOLL_BY_TREE ? TREE_CHUNK_BYTES : CHUNK_BYTES;
}

void pycoll_tile(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule) {
    pycoll_method method = schedule->method;
    /* Uneven parts may be empty here and not elsewhere, so pairs get one tile whatever the size. */
    size_t units = method == PYCOLL_BY_PAIRS ? 1 : pycoll_units(call);
    share_lanes(pycoll_grid_of(setup, schedule), units,
                method == PYCOLL_BY_TORUS && !pycoll_call_has_root(call), schedule);
    if (method == PYCOLL_BY_NODE || method == PYCOLL_BY_NODE_AT_ONCE || method == PYCOLL_BY_PAIRS ||
        method == PYCOLL_BY_MPI) {
        tile_within_node(setup, call, schedule);
        return;
    }

    bool staged = pycoll_is_staged(setup, call, schedule);
    size_t unit_bytes = pycoll_unit_bytes(call, staged ? PYCOLL_STAGE : PYCOLL_IN);
    size_t parts = pycoll_has_parts(call) ? (size_t)setup->embedding->ranks : 1;
    size_t chunk_bytes =
        setup->chunk_bytes ? setup->chunk_bytes : default_chunk_bytes(setup, method);
    size_t lane_units = 0;
    for (int lane = 0; lane < schedule->lanes; lane++)
        lane_units = pycoll_max(lane_units, schedule->lane[lane].range.count);

    tile_shape shape = shape_of(setup, schedule);
    size_t messages = lane_units * parts * unit_bytes /
                      (shape.messages * pycoll_min(chunk_bytes, PIPELINED_MESSAGE_BYTES));
    size_t window = pycoll_min(method == PYCOLL_BY_AGGREGATORS ? AGGREGATOR_WINDOW : WINDOW,
                               (size_t)(pycoll_most_strands(setup) / schedule->lanes));
    window = pycoll_max(1, pycoll_min(window, messages));

    size_t room = PYCOLL_SCRATCH_BYTES / (window * (size_t)schedule->lanes);
    bool holds_tile = staged || method == PYCOLL_BY_AGGREGATORS;
    size_t message_bytes =
        pycoll_min(chunk_bytes, room / (shape.operands + (holds_tile ? shape.messages : 0)));
    size_t message = pycoll_max(1, message_bytes / unit_bytes);
    size_t strand_units = pycoll_ceil_div(lane_units, window);
    size_t tiles = messages >= 2 * window && window > 1 ? 2 : 1;

    schedule->window = (int)window;
    schedule->tile = pycoll_min(pycoll_ceil_div(message * shape.messages, parts),
                                pycoll_ceil_div(strand_units, tiles));
    schedule->chunk = pycoll_min(message, pycoll_max(PIPELINED_MESSAGE_BYTES / unit_bytes,
                                                     schedule->tile * parts / shape.messages));
}
