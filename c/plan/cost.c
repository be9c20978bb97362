/* The one cost model. A call is as slow as its busiest link, its core, or the chain of steps in
 * one strand. */
#include "plan/cost.h"
#include "plan/phase.h"

#include <math.h>

/* What folding one byte of a tile asks of a rank. Spreading asks the same, less the additions. */
typedef struct {
    double steps, messages; /* per tile */
    double sent;            /* also the bytes added */
    double link;            /* on the busiest link, if the lanes share them evenly */
} demand;

static demand rings(const pycoll_grid *grid, int lanes) {
    demand total = {0};
    double left = 1;
    bool lines = false;
    for (int axis = 0; axis < grid->axes; axis++) {
        double length = grid->axis[axis].length;
        total.steps += length - 1;
        total.sent += left * (length - 1) / length;
        left /= length;
        lines |= !grid->axis[axis].closed && length > 2;
    }
    total.messages = total.steps;
    total.link = total.sent / lanes * (lines && lanes > grid->axes ? 2 : 1);
    return total;
}

static demand swing(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    bool halves = schedule->method == PYCOLL_BY_SWING_BANDWIDTH;
    double way = halves ? 1 : 0.5; /* the latency form does not spread */
    demand total = {.sent = halves ? 1 - 1.0 / setup->embedding->nodes : 0};

    for (int axis = 0; axis < (grid ? grid->axes : 1); axis++) {
        int length = grid ? grid->axis[axis].length : setup->embedding->nodes;
        bool power_of_two = (length & (length - 1)) == 0;
        bool direct = !power_of_two && length <= PYCOLL_MAX_DIRECT;
        double rounds = direct ? 1 : floor(log2(length)), messages = direct ? length - 1 : rounds;
        double shortening = !power_of_two && !direct;
        total.steps += way * rounds + shortening;
        total.messages += way * messages + shortening;
        total.sent += (halves ? 0 : way * messages) + shortening;
    }
    total.link = total.sent / schedule->lanes * (setup->embedding->on_switch ? 1 : 1.3);
    return total;
}

static demand network(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    const pycoll_tree *tree = &setup->embedding->tree;
    double chunks = ceil((double)schedule->tile / (double)schedule->chunk);
    switch (schedule->method) {
    case PYCOLL_BY_RING:
    case PYCOLL_BY_TORUS:
        return rings(pycoll_grid_of(setup, schedule), schedule->lanes);
    case PYCOLL_BY_TREE:
        return (demand){tree->height + chunks - 1, chunks * tree->max_children, tree->max_children,
                        1};
    case PYCOLL_BY_SWING_BANDWIDTH:
    case PYCOLL_BY_SWING_LATENCY:
        return swing(setup, schedule);
    case PYCOLL_BY_AGGREGATORS:
        return (demand){1, setup->aggregators, 0.5, 0.5};
    case PYCOLL_BY_PAIRS:
        return (demand){1, setup->embedding->ranks, 1, 1};
    default:
        return (demand){0};
    }
}

double pycoll_cost(const pycoll_setup *setup, const pycoll_call *call,
                   const pycoll_schedule *schedule) {
    const pycoll_embedding *embedding = setup->embedding;
    const pycoll_machine *machine = &setup->machine;
    bool staged = pycoll_is_staged(setup, call, schedule);
    bool parts = pycoll_has_parts(call) || schedule->method == PYCOLL_BY_PAIRS;
    double units = (double)pycoll_units(call);
    double bytes = units * (parts ? embedding->ranks : 1) *
                   (double)pycoll_unit_bytes(call, staged ? PYCOLL_STAGE : PYCOLL_IN);
    bool both_ways = call->collective == PYCOLL_ALLREDUCE ||
                     (pycoll_has_parts(call) && staged && !pycoll_ends_at_owners(setup, schedule));
    double ways = both_ways ? 2 : 1, strands = schedule->lanes * schedule->window;
    double tiles = ceil(units / strands / (double)schedule->tile);
    double node_s = 0;

    if (schedule->method == PYCOLL_BY_NODE_AT_ONCE)
        node_s =
            tiles * machine->node_latency_s + bytes * embedding->ranks / machine->node_bytes_per_s;
    else if (embedding->most_local > 1)
        node_s = ways * (tiles * machine->node_latency_s + 1.5 * bytes / machine->node_bytes_per_s);

    demand each = network(setup, schedule);
    double links = fmin(embedding->interfaces, machine->links_at_once);
    double link_s = ways * bytes * fmax(each.link, each.sent / links) / machine->link_bytes_per_s;
    double add_s = pycoll_call_reduces(call)
                       ? bytes * each.sent / embedding->fewest_local / machine->add_bytes_per_s
                       : 0;
    double core_s = add_s + ways * each.messages * tiles * strands * machine->message_s;
    double chain_s = ways * each.steps * tiles * (machine->latency_s - machine->message_s);
    double slowest = fmax(link_s, fmax(core_s, chain_s));
    return node_s + slowest + (link_s + core_s + chain_s - slowest) / schedule->window;
}
