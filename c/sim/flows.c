/* A job's flows hang together through the nodes' memories, so solving for all rates at every event
 * would take time in the square of the nodes. Instead each full resource keeps a level, and a flow
 * runs at the lowest level on its path (Charny, Clark and Jain, 1995). When a flow starts, ends or
 * changes its rate, the full resources on its path find their levels again, and that spreads only
 * as far as rates change. */
#include "sim/flows.h"

/* A level rises only by more than this, which ends the spreading early. It always falls, so no
 * resource ever carries more than it can. */
static const double LEAST_RISE = 1.002;
static const double ROUNDING = 1 + 1e-9;

static void settle(void *context);

static sim_event settling = {.fire = settle};
static sim_resource *first_stale, *last_stale;

static void review(sim_resource *resource) {
    if (resource->stale ||
        (resource->level == 0 && resource->load <= resource->bytes_per_s * ROUNDING))
        return;
    resource->stale = true;
    resource->next_stale = NULL;
    if (first_stale) {
        last_stale->next_stale = resource;
    } else {
        first_stale = resource;
        sim_soon(&settling);
    }
    last_stale = resource;
}

/* The rate that the flow could have if it were not for `ignored`. */
static double limit(const sim_flow *flow, const sim_resource *ignored) {
    double rate = flow->most_per_s;
    for (int at = 0; at < flow->length; at++) {
        const sim_resource *resource = flow->path[at];
        if (resource != ignored && resource->level > 0 && resource->level < rate)
            rate = resource->level;
    }
    return rate;
}

static void set_rate(sim_flow *flow, double rate) {
    double bytes = flow->bytes - flow->rate * (sim_now() - flow->since_s);
    for (int at = 0; at < flow->length; at++) {
        flow->path[at]->load += (rate - flow->rate) * (1 + flow->twins);
        review(flow->path[at]);
    }
    flow->bytes = bytes > 0 ? bytes : 0;
    flow->since_s = sim_now();
    flow->rate = rate;
    if (rate > 0)
        sim_after(&flow->end, flow->bytes / rate);
}

/* Flows whose limits are below an equal share take those, and the others share what is left. */
static double fair_level(const sim_resource *resource, const double *limits) {
    double level = 0;
    for (int held = resource->streams + 1;;) {
        double left = resource->bytes_per_s;
        int still_held = 0;
        for (int at = 0; at < resource->count; at++) {
            int streams = 1 + resource->flows[at]->twins;
            if (limits[at] <= level * ROUNDING)
                left -= limits[at] * streams;
            else
                still_held += streams;
        }
        if (still_held == 0)
            return 0;
        if (still_held >= held)
            return level;
        held = still_held;
        level = left / held;
    }
}

static void share(sim_resource *resource) {
    static double *limits;
    static int room;
    if (room < resource->count) {
        room = resource->room;
        limits = sim_resize(limits, (size_t)room, sizeof *limits);
    }
    for (int at = 0; at < resource->count; at++)
        limits[at] = limit(resource->flows[at], resource);

    double level = fair_level(resource, limits);
    if (level >= resource->level && level < resource->level * LEAST_RISE)
        return;
    resource->level = level;
    for (int at = 0; at < resource->count; at++) {
        double rate = level > 0 && level < limits[at] ? level : limits[at];
        if (rate != resource->flows[at]->rate)
            set_rate(resource->flows[at], rate);
    }
}

static void settle(void *context) {
    (void)context;
    for (; first_stale; first_stale = first_stale->next_stale) {
        share(first_stale);
        first_stale->stale = false;
    }
}

static void end(void *context) {
    sim_flow *flow = context;
    set_rate(flow, 0);
    for (int at = 0; at < flow->length; at++) {
        sim_resource *resource = flow->path[at];
        int place = 0;
        while (resource->flows[place] != flow)
            place++;
        resource->flows[place] = resource->flows[--resource->count];
        resource->streams -= 1 + flow->twins;
        if (resource->count == 0)
            resource->load = 0; /* forget the rounding errors */
    }
    flow->done(flow->context);
}

void sim_flow_start(sim_flow *flow, double bytes) {
    for (int at = 0; at < flow->length; at++) {
        sim_resource *resource = flow->path[at];
        if (resource->count == resource->room) {
            resource->room = 2 * resource->room + 4;
            resource->flows =
                sim_resize(resource->flows, (size_t)resource->room, sizeof(sim_flow *));
        }
        resource->flows[resource->count++] = flow;
        resource->streams += 1 + flow->twins;
    }
    flow->end = (sim_event){.fire = end, .context = flow};
    flow->rate = 0;
    flow->bytes = bytes;
    set_rate(flow, limit(flow, NULL));
}
