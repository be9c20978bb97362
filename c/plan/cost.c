/* The one cost model.
 *
 * Three things can hold a call up: the busiest link, the core, and the chain of steps in a slot.
 * While all slots are in the same term, each term takes as long as its own worst of the three. Once
 * they are scattered over all terms, the whole call takes as long as its worst. With n fragments on
 * a lane, about one n-th of the work runs in the first way, as the pipeline fills and drains. */
#include "plan/cost.h"
#include "plan/phase.h"

#include <math.h>

pycoll_cost_term *pycoll_add_term(pycoll_costing *costing, int axis, double steps, double bytes) {
    pycoll_cost_term *term = &costing->terms[costing->count++];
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

pycoll_cost_term *pycoll_add_pipeline_term(pycoll_costing *costing, int axis, double bytes,
                                           int depth) {
    double chunks = ceil(bytes / costing->chunk_bytes);
    pycoll_cost_term *term = pycoll_add_term(costing, axis, chunks + depth - 1, bytes / chunks);
    term->rounds = chunks;
    term->both_ways = 1; /* up and down use opposite links */
    return term;
}

double pycoll_mean_hops(const pycoll_embedding *embedding) {
    double hops = embedding->torus.axes > 0 ? 0 : embedding->tree.height;
    for (int axis = 0; axis < embedding->torus.axes; axis++) {
        pycoll_axis row = embedding->torus.axis[axis];
        hops += row.length / (row.closed ? 4.0 : 3.0);
    }
    return embedding->on_switch ? 1 : fmax(1, hops);
}

/* The seconds that all fragments of all lanes ask for in one term, or in the whole call. */
typedef struct {
    double chain_s; /* of the slowest lane's slots */
    double core_s;
    double sent_s; /* of all this node's messages, one after another */
    double link_s[PYCOLL_MAX_AXES];
} demand;

enum { COMBINE, DISTRIBUTE, WAYS };

typedef struct {
    const pycoll_setup *setup;
    const pycoll_call *call;
    const pycoll_schedule *schedule;
    double leaders; /* the ranks of a node that share its links */
    bool runs[WAYS];
    int terms;
    demand term[PYCOLL_MAX_COST_TERMS][WAYS];
    demand whole;
    double elsewhere_s; /* of the links that a rooted call uses away from the root's rows */
    double ends_s;      /* the first and the last message, while the core has nothing to do */
} account;

static double core_s(const pycoll_machine *machine, double bytes) {
    return machine->message_s + (bytes > (double)machine->eager_bytes
                                     ? machine->rendezvous_core_s
                                     : bytes / machine->eager_bytes_per_s);
}

static double flight_s(const pycoll_machine *machine, const pycoll_cost_term *term) {
    double seconds = machine->latency_s - machine->message_s + (term->hops - 1) * machine->hop_s;
    if (term->bytes > (double)machine->eager_bytes)
        seconds += machine->rendezvous_s - machine->rendezvous_core_s;
    return seconds;
}

/* Enter `fragments` fragments of `bytes` on a lane and its twin, and add to that lane's `chains_s`.
 */
static void enter_fragments(account *books, int lane, double twins, double fragments, double bytes,
                            double chains_s[][WAYS]) {
    const pycoll_machine *machine = &books->setup->machine;
    const pycoll_schedule *schedule = books->schedule;
    const pycoll_grid *grid = pycoll_grid_of(books->setup, schedule);
    bool staged = pycoll_is_staged(books->setup, books->call, schedule);
    size_t unit_bytes = pycoll_unit_bytes(books->call, staged ? PYCOLL_STAGE : PYCOLL_IN);
    pycoll_costing costing = {.setup = books->setup,
                              .call = books->call,
                              .schedule = schedule,
                              .grid = grid,
                              .lane = lane,
                              .first_axis = schedule->lane[lane].first_axis,
                              .opposed = twins > 1,
                              .bytes = bytes,
                              .chunk_bytes = (double)(schedule->chunk * unit_bytes)};
    schedule->entry->cost_terms(&costing);
    books->terms = costing.count;

    for (int at = 0; at < books->terms; at++) {
        const pycoll_cost_term *term = &costing.terms[at];
        double message_s = core_s(machine, term->bytes);
        double wire_s = books->leaders * term->bytes / machine->link_bytes_per_s;
        double transit_s = flight_s(machine, term) + term->sharing * wire_s;
        /* A step's later sends hide the flight of its first message. */
        double step_s =
            fmax(term->sends * message_s, (term->sends + 1) / 2 * message_s + transit_s);
        double rounds = fragments * term->rounds, link_s = rounds * term->sharing * wire_s;
        bool both = books->runs[COMBINE] && books->runs[DISTRIBUTE] && term->distributes;

        if (!term->elsewhere)
            books->whole.link_s[term->axis] += link_s * (both ? term->both_ways : 1);
        else if (term->axis == 0)
            books->elsewhere_s += link_s;
        if (at == 0)
            books->ends_s = fmax(books->ends_s, transit_s);
        for (int way = COMBINE; way < WAYS; way++) {
            if (!books->runs[way] || (way == DISTRIBUTE && books->runs[COMBINE] && !both))
                continue;
            double add_s = way == COMBINE ? term->adds * term->bytes / machine->add_bytes_per_s : 0;
            double paid = term->served > 0 ? term->served : term->sends;
            double work_s = twins * rounds * (paid * message_s + add_s);
            double sent_s = twins * rounds * term->sends * wire_s;
            demand *sum = &books->term[at][way];
            chains_s[at][way] +=
                fragments * term->steps * (step_s + add_s) / books->schedule->window;
            sum->core_s += work_s;
            sum->sent_s += sent_s;
            sum->link_s[term->axis] += link_s;
            books->whole.core_s += term->elsewhere ? 0 : work_s;
            books->whole.sent_s += term->elsewhere ? 0 : sent_s * (both ? term->both_ways / 2 : 1);
        }
    }
}

/* Enter a lane and its twin. Returns the number of whole fragments that the lane amounts to. */
static double enter_lane(account *books, int lane, double twins) {
    const pycoll_schedule *schedule = books->schedule;
    double window = schedule->window, units = (double)schedule->lane[lane].range.count;
    if (twins > 1) /* a short vector may leave one of the two empty */
        units = fmax(units, (double)schedule->lane[lane + schedule->lanes / 2].range.count);
    double each = ceil(units / window / (double)schedule->fragment), fragments = window * each;
    if (units == 0)
        return 0;
    double bytes = units / fragments / books->leaders *
                   pycoll_parts_in_unit(books->setup, books->call) *
                   (double)pycoll_wire_unit_bytes(books->setup, books->call, schedule);
    double split = each > 1 ? window - 1 : 0; /* to start out of step, and end so */
    double chains_s[PYCOLL_MAX_COST_TERMS][WAYS] = {{0}}, chain_s = 0;

    /* The pieces of the split fragments come in all sizes; three stand for them. */
    int sizes = (int)fmin(split, 3);
    for (int size = 1; size <= sizes; size++)
        enter_fragments(books, lane, twins, 2 * split / sizes, bytes * size / (sizes + 1),
                        chains_s);
    enter_fragments(books, lane, twins, fragments - split, bytes, chains_s);
    for (int at = 0; at < books->terms; at++) {
        for (int way = COMBINE; way < WAYS; way++) {
            books->term[at][way].chain_s = fmax(books->term[at][way].chain_s, chains_s[at][way]);
            chain_s += chains_s[at][way];
        }
    }
    books->whole.chain_s = fmax(books->whole.chain_s, chain_s);
    return fragments;
}

static double network_s(const pycoll_setup *setup, const demand *asked) {
    double seconds =
        asked->sent_s / fmin(setup->embedding->interfaces, setup->machine.links_at_once);
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        seconds = fmax(seconds, asked->link_s[axis]);
    return seconds;
}

static double in_step_s(const account *books) {
    double seconds = 0;
    bool first = true;
    for (int at = 0; at < books->terms; at++) {
        for (int way = COMBINE; way < WAYS; way++) {
            const demand *asked = &books->term[at][way];
            double work_s = asked->core_s + (first && asked->core_s > 0 ? books->ends_s : 0);
            seconds += fmax(fmax(asked->chain_s, work_s), network_s(books->setup, asked));
            first = first && asked->core_s == 0;
        }
    }
    return seconds;
}

/* A few slots cannot keep two resources full at once, so near-ties cost extra: the 4-norm. That,
 * and the time that a slot loses queueing behind others, were fitted to the simulator. */
static double overlapped_s(const account *books) {

    double queueing = books->schedule->entry->changes_links ? 1.5 : 1.25;
    if (books->setup->machine.over_utofu) /* a grant queues behind data too */
        queueing *= 2;
    double parts[] = {queueing * books->whole.chain_s, books->whole.core_s,
                      network_s(books->setup, &books->whole), books->elsewhere_s};
    double sum = 0;
    for (size_t at = 0; at < sizeof parts / sizeof *parts; at++)
        sum += parts[at] * parts[at] * parts[at] * parts[at];
    return sqrt(sqrt(sum));
}

static double across_nodes_s(const pycoll_setup *setup, const pycoll_call *call,
                             const pycoll_schedule *schedule, bool both_ways) {
    bool reduces = both_ways || pycoll_call_reduces(call);
    account books = {.setup = setup,
                     .call = call,
                     .schedule = schedule,
                     .leaders = pycoll_leaders(setup, schedule),
                     .runs = {reduces, both_ways || !reduces}};
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    int twins = grid && schedule->lanes > grid->axes ? 2 : 1;
    double fragments = 1;
    for (int lane = 0; lane < schedule->lanes / twins; lane++)
        fragments = fmax(fragments, enter_lane(&books, lane, twins));

    double slow_s = in_step_s(&books), fast_s = overlapped_s(&books);
    return schedule->window == 1 ? slow_s : fast_s + fmax(0, slow_s - fast_s) / fragments;
}

size_t pycoll_wire_unit_bytes(const pycoll_setup *setup, const pycoll_call *call,
                              const pycoll_schedule *schedule) {
    return pycoll_unit_bytes(call,
                             pycoll_is_staged(setup, call, schedule) ? PYCOLL_STAGE : PYCOLL_IN);
}

double pycoll_parts_in_unit(const pycoll_setup *setup, const pycoll_call *call) {
    if (call->total > 0)
        return (double)call->total / (double)call->count;
    return pycoll_has_parts(call) || call->collective > PYCOLL_REDUCE ? setup->embedding->ranks : 1;
}

/* Scales are short integers that go both ways along the call's own schedule. */
static double scales_s(const pycoll_setup *setup, const pycoll_call *call,
                       const pycoll_schedule *schedule) {
    if (!pycoll_needs_scales(setup, call, schedule))
        return 0;
    pycoll_call scales = *call;
    scales.dtype = call->dtype == PYCOLL_FLOAT64 || call->dtype == PYCOLL_COMPLEX64 ? PYCOLL_UINT16
                   : call->dtype == PYCOLL_COMPLEX128                               ? PYCOLL_UINT32
                                                                                    : PYCOLL_UINT8;
    scales.op = PYCOLL_MAX;
    scales.sums = PYCOLL_ACCURATE;
    return across_nodes_s(setup, &scales, schedule, true);
}

/* Each call registers its two buffers on every interface, or copies them if that is cheaper. */
static double registration_s(const pycoll_setup *setup, const pycoll_schedule *schedule,
                             double bytes) {
    const pycoll_machine *machine = &setup->machine;
    double registering_s = setup->embedding->interfaces * machine->register_s;
    double copying_s = bytes / pycoll_leaders(setup, schedule) / machine->copy_bytes_per_s;
    if (!machine->over_utofu || setup->embedding->nodes == 1)
        return 0;
    return fmin(registering_s, copying_s / 2) + fmin(registering_s, 2 * copying_s);
}

double pycoll_cost(const pycoll_setup *setup, const pycoll_call *call,
                   const pycoll_schedule *schedule) {
    const pycoll_embedding *embedding = setup->embedding;
    const pycoll_machine *machine = &setup->machine;
    bool staged = pycoll_is_staged(setup, call, schedule);
    double units = (double)pycoll_units(call);
    double bytes = units * pycoll_parts_in_unit(setup, call) *
                   (double)pycoll_wire_unit_bytes(setup, call, schedule);
    bool both_ways = call->collective == PYCOLL_ALLREDUCE ||
                     (pycoll_has_parts(call) && staged && !pycoll_ends_at_owners(setup, schedule));
    double ways = both_ways ? 2 : 1, slots = schedule->lanes * schedule->window;
    double fragments = ceil(units / slots / (double)schedule->fragment);
    double node_s = 0;

    if (embedding->most_local > 1)
        node_s =
            ways * (fragments * machine->node_latency_s + 1.5 * bytes / machine->node_bytes_per_s);
    return node_s + across_nodes_s(setup, call, schedule, both_ways) +
           scales_s(setup, call, schedule) + registration_s(setup, schedule, bytes);
}
