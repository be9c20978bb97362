/* The one cost model.
 *
 * Three things can hold a call up: the busiest link, a rank's cores with their memory (work.h), and
 * the chain of steps in a slot. While all slots are in the same term, each term takes as long as
 * its own worst of the three. Once they are scattered over all terms, the whole call takes as long
 * as its worst. With n fragments on a lane, about one n-th of the work runs in the first way, as
 * the pipeline fills and drains. Work within a node is one more stage of that pipeline. */
#include "plan/cost.h"
#include "plan/cursor.h"
#include "plan/phase.h"
#include "plan/sums.h"
#include "plan/work.h"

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

void pycoll_narrow_first_term(const pycoll_costing *costing, pycoll_cost_term *term, bool is_ring) {
    if (term != costing->terms)
        return;
    bool is_short = is_ring && term->steps < PYCOLL_MOST_SHORT_TERMS;
    double later = is_short ? costing->short_width : 1;
    term->bytes *= (fmin(costing->value_width, later) + (term->steps - 1) * later) / term->steps;
}

void pycoll_cut_term_into_laps(const pycoll_costing *costing, pycoll_cost_term *term) {
    double laps = fmax(1, ceil(term->bytes / costing->segment_bytes - 1e-9));
    term->bytes /= laps;
    term->steps = term->rounds *= laps;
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
    double steps;   /* of one slot, on the lane that has most */
    pycoll_work work;
    double sent_s; /* of all this node's messages, one after another */
    double link_s[PYCOLL_MAX_AXES];
} demand;

enum { COMBINE, DISTRIBUTE, WAYS };

typedef struct {
    const pycoll_setup *setup;
    const pycoll_call *call;
    const pycoll_schedule *schedule;
    pycoll_cores cores;
    double leaders; /* the ranks of a node that share its links */
    bool runs[WAYS];
    double unit_bytes[WAYS], segment_bytes; /* on the network */
    int terms;
    demand term[PYCOLL_MAX_COST_TERMS][WAYS];
    demand whole;
    double elsewhere_s; /* of the links that a rooted call uses away from the root's rows */
    double ends_s;      /* the first and the last messages, while the core has nothing to do */
    double slot_steps;  /* of one slot, on the lane that has most */
    double long_step_s; /* on a link: the longest in any lane's first term */
    double most_later_steps, fewest_later_steps; /* among the lanes */
    double wire_s,
        wire_squared_s2; /* the sum of all steps' times on a link, and of their squares */
} account;

/* What the core that makes MPI's calls spends on sending one message and receiving another. */
static double message_core_s(const pycoll_machine *machine, double bytes) {
    return machine->message_s + (bytes > (double)machine->eager_bytes
                                     ? machine->rendezvous_core_s
                                     : bytes / machine->eager_bytes_per_s);
}

/* The part of a message's latency in which the cores are free. */
static double flight_s(const pycoll_machine *machine, double hops, double bytes) {
    double seconds = machine->latency_s - machine->message_s + (hops - 1) * machine->hop_s;
    if (bytes > (double)machine->eager_bytes)
        seconds += machine->rendezvous_s - machine->rendezvous_core_s;
    return seconds;
}

/* The work of one round. An addition reads two operands and writes one, and the network reads each
 * message from one memory and writes it to another. */
static pycoll_work work_of_round(const account *books, const pycoll_cost_term *term, int way) {
    double bytes = term->bytes, added = way == COMBINE ? term->adds * bytes : 0;
    double paid = term->served > 0 ? term->served : term->sends;
    pycoll_work work = pycoll_task_work(&books->cores, 2 * added, 3 * added);
    work.fixed_s += paid * message_core_s(&books->setup->machine, bytes);
    work.other_bytes += 2 * term->sends * bytes;
    return work;
}

/* Enter a term of `fragments` fragments on a lane and its twin, one way. Returns its time on the
 * busiest link, and adds its time in one slot to `*chain_s`. */
static double enter_term(account *books, const pycoll_cost_term *term, int at, int way,
                         double twins, double fragments, double *chain_s) {
    const pycoll_machine *machine = &books->setup->machine;
    double bytes = term->bytes, message_s = message_core_s(machine, bytes);
    double wire_s = books->leaders * bytes / machine->link_bytes_per_s;
    double transit_s = flight_s(machine, term->hops, bytes) + term->sharing * wire_s;
    /* A step's later sends hide the flight of its first message. */
    double step_s = fmax(term->sends * message_s, (term->sends + 1) / 2 * message_s + transit_s);
    double rounds = fragments * term->rounds, link_s = rounds * term->sharing * wire_s;
    double sent_s = twins * rounds * term->sends * wire_s;
    pycoll_work work = work_of_round(books, term, way);
    demand *sum = &books->term[at][way];

    *chain_s += fragments * term->steps * (step_s + work.threads_s + work.handed_over_s) /
                books->schedule->window;
    pycoll_add_work(&sum->work, work, twins * rounds);
    sum->sent_s += sent_s;
    sum->link_s[term->axis] += link_s;
    if (at == 0) { /* a ring's slots start together, so their first messages share one link */
        double others = books->schedule->entry->changes_links ? 0 : books->schedule->window - 1;
        books->ends_s = fmax(books->ends_s, transit_s + others * term->sharing * wire_s);
        books->long_step_s = fmax(books->long_step_s, term->sharing * wire_s);
    }
    if (term->elsewhere)
        return link_s;
    bool both = books->runs[COMBINE] && books->runs[DISTRIBUTE] && term->distributes;
    pycoll_add_work(&books->whole.work, work, twins * rounds);
    books->whole.sent_s += sent_s * (both ? term->both_ways / 2 : 1);
    books->wire_s += link_s;
    books->wire_squared_s2 += link_s * term->sharing * wire_s;
    return link_s;
}

/* What one slot of a lane goes through. */
typedef struct {
    double term_s[PYCOLL_MAX_COST_TERMS][WAYS];
    double term_steps[PYCOLL_MAX_COST_TERMS];
    double steps;
    double later_steps; /* of one fragment, after its first term and one way */
} chain;

/* The terms of a fragment of `units`, one way. */
static void list_terms(const account *books, int lane, double twins, double units, int way,
                       pycoll_costing *costing) {
    const pycoll_schedule *schedule = books->schedule;
    double unit_bytes = books->unit_bytes[way];
    *costing = (pycoll_costing){.setup = books->setup,
                                .call = books->call,
                                .schedule = schedule,
                                .grid = pycoll_grid_of(books->setup, schedule),
                                .lane = lane,
                                .first_axis = schedule->lane[lane].first_axis,
                                .opposed = twins > 1,
                                .bytes = units * unit_bytes,
                                .chunk_bytes = (double)schedule->chunk * unit_bytes,
                                .segment_bytes = books->segment_bytes,
                                .value_width = 1,
                                .short_width = 1};
    if (way == COMBINE && books->setup->embedding->most_local == 1) {
        size_t short_bytes = pycoll_unit_bytes(books->call, PYCOLL_SHORT_SUMS);
        costing->value_width = books->unit_bytes[DISTRIBUTE] / unit_bytes;
        costing->short_width =
            schedule->short_sums && short_bytes > 0 ? (double)short_bytes / unit_bytes : 1;
    }
    schedule->entry->cost_terms(costing);
}

/* Enter `fragments` fragments of `units` on a lane and its twin. */
static void enter_fragments(account *books, int lane, double twins, double fragments, double units,
                            chain *slot) {
    const pycoll_schedule *schedule = books->schedule;
    bool ways_differ = books->unit_bytes[COMBINE] != books->unit_bytes[DISTRIBUTE];
    pycoll_costing costing[WAYS];
    for (int way = COMBINE; way <= ways_differ; way++)
        list_terms(books, lane, twins, units, way, &costing[way]);
    books->terms = costing->count > books->terms ? costing->count : books->terms;
    slot->later_steps = 0;

    for (int at = 0; at < costing->count; at++) {
        const pycoll_cost_term *term = &costing->terms[at];
        double link_s[WAYS] = {0};
        slot->term_steps[at] += fragments * term->rounds / schedule->window;
        slot->later_steps += at > 0 ? term->rounds : 0;
        for (int way = COMBINE; way < WAYS; way++) {
            if (!books->runs[way] ||
                (way == DISTRIBUTE && books->runs[COMBINE] && !term->distributes))
                continue;
            term = &costing[ways_differ ? way : COMBINE].terms[at];
            link_s[way] =
                enter_term(books, term, at, way, twins, fragments, &slot->term_s[at][way]);
            slot->steps += fragments * term->rounds / schedule->window;
        }
        /* The two ways share a link fully if `both_ways` is 2, and not at all if it is 1. */
        double most_s = fmax(link_s[COMBINE], link_s[DISTRIBUTE]);
        double least_s = fmin(link_s[COMBINE], link_s[DISTRIBUTE]);
        if (!term->elsewhere)
            books->whole.link_s[term->axis] += most_s + (term->both_ways - 1) * least_s;
        else if (term->axis == 0)
            books->elsewhere_s += most_s;
    }
}

/* Enter a lane and its twin. Returns the number of whole fragments that the lane amounts to. */
static double enter_lane(account *books, int lane, double twins) {
    const pycoll_schedule *schedule = books->schedule;
    double window = schedule->window, units = (double)schedule->lane[lane].range.count;
    int twin = lane + schedule->lanes / 2;
    if (twins > 1) /* a short vector may leave one of the two empty */
        units = fmax(units, (double)schedule->lane[twin].range.count);
    double each = schedule->pacing ? (double)pycoll_most_fragments_in_slot(schedule)
                                   : ceil(units / window / (double)schedule->fragment);
    double fragments = window * each;
    if (units == 0)
        return 0;
    double share =
        units / fragments / books->leaders * pycoll_parts_in_unit(books->setup, books->call);
    double split = each > 1 ? window - 1 : 0; /* to start out of step, and end so */
    double chain_s = 0;
    chain slot = {0};

    /* The pieces of the split fragments come in all sizes; three stand for them. */
    int sizes = (int)fmin(split, 3);
    for (int size = 1; size <= sizes; size++)
        enter_fragments(books, lane, twins, 2 * split / sizes, share * size / (sizes + 1), &slot);
    enter_fragments(books, lane, twins, fragments - split, share, &slot);
    for (int at = 0; at < books->terms; at++) {
        for (int way = COMBINE; way < WAYS; way++) {
            books->term[at][way].chain_s = fmax(books->term[at][way].chain_s, slot.term_s[at][way]);
            books->term[at][way].steps = fmax(books->term[at][way].steps, slot.term_steps[at]);
            chain_s += slot.term_s[at][way];
        }
    }
    books->whole.chain_s = fmax(books->whole.chain_s, chain_s);
    books->slot_steps = fmax(books->slot_steps, slot.steps);
    books->most_later_steps = fmax(books->most_later_steps, slot.later_steps);
    books->fewest_later_steps = fmin(books->fewest_later_steps, slot.later_steps);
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
            double work_s = pycoll_work_s(&books->cores, asked->work);
            seconds +=
                fmax(fmax(asked->chain_s, work_s + (first && work_s > 0 ? books->ends_s : 0)),
                     network_s(books->setup, asked));
            first = first && work_s == 0;
        }
    }
    return seconds;
}

/* On unlike axes, lanes do not stay in step. One with few short steps comes early to the long
 * messages that end a call, and each step that another still has to take waits behind those:
 * behind a quarter of the first, by a fit to the simulator, and all of the other slots'. */
static double drift_s(const account *books) {
    const pycoll_schedule *schedule = books->schedule;
    if (schedule->abreast || !books->runs[DISTRIBUTE] ||
        pycoll_wanted_pacing(books->setup, books->call, schedule) != PYCOLL_IN_FILE)
        return 0;
    double late_steps = fmax(0, books->most_later_steps - books->fewest_later_steps);
    return fmin(late_steps * (schedule->window - 0.75) * books->long_step_s,
                network_s(books->setup, &books->term[0][DISTRIBUTE]));
}

/* Slots in file go at the pace of their slowest phase, or of all later terms together on the slots
 * that the first leaves over. Each step of those finds a long message on its link. */
static double slowest_phase_s(const account *books) {
    const pycoll_schedule *schedule = books->schedule;
    double slowest_s = 0, later_s = 0, spare = schedule->window;
    for (int at = 0; schedule->abreast && at < books->terms; at++) {
        for (int way = COMBINE; way < WAYS; way++) {
            const demand *asked = &books->term[at][way];
            if (!books->runs[way])
                continue;
            double seconds = asked->chain_s + (at > 0) * asked->steps * books->long_step_s;
            slowest_s = fmax(slowest_s, seconds / schedule->abreast);
            later_s += at > 0 ? seconds : 0;
            spare -= at > 0 ? 0 : schedule->abreast;
        }
    }
    return schedule->window * fmax(slowest_s, later_s / fmax(spare, 1));
}

/* A slot that is out of step finds other slots' messages on its link, and waits for the rest of
 * one. Long messages are met more often, so that is E[s^2]/2E[s] for times s (Pollaczek and
 * Khinchine). */
static double queueing_s(const account *books) {
    const pycoll_machine *machine = &books->setup->machine;
    bool are_long = books->long_step_s * machine->link_bytes_per_s > (double)machine->eager_bytes;
    double waits = machine->over_utofu && are_long ? 2 : 1; /* there, so does the step's grant */
    if (books->schedule->lanes == 1)                        /* a slot never finds its own */
        waits *= 1 - 1.0 / books->schedule->window;
    if (books->schedule->abreast) /* then one more is usually queued whole */
        waits += 2;
    if (books->wire_s == 0)
        return 0;
    return waits * books->slot_steps * books->wire_squared_s2 / (2 * books->wire_s);
}

/* A few slots cannot keep two resources full at once, so near-ties cost extra: the 6-norm. That,
 * and what a slot and the workers lose by changing links at each step, were fitted to the
 * simulator. */
static double overlapped_s(const account *books, pycoll_work local) {
    const pycoll_schedule *schedule = books->schedule;
    double chain_s = books->whole.chain_s * (schedule->entry->changes_links ? 1.5 : 1) +
                     queueing_s(books) + pycoll_work_s(&books->cores, local) / schedule->window / 2;
    pycoll_add_work(&local, books->whole.work, 1);
    bool comes_in_bursts =
        schedule->entry->changes_links && local.handed_over_s > 0 && books->runs[COMBINE];
    double parts[] = {chain_s, pycoll_work_s(&books->cores, local) * (comes_in_bursts ? 1.3 : 1),
                      network_s(books->setup, &books->whole), books->elsewhere_s};
    double sum = 0;
    for (size_t at = 0; at < sizeof parts / sizeof *parts; at++)
        sum += parts[at] * parts[at] * parts[at] * parts[at] * parts[at] * parts[at];
    return fmax(sqrt(cbrt(sum)), slowest_phase_s(books));
}

static bool has_unequal_shares(const pycoll_schedule *schedule) {
    for (int lane = 1; lane < schedule->lanes; lane++)
        if (fabs((double)schedule->lane[lane].range.count - (double)schedule->lane[0].range.count) >
            1 + (double)schedule->lane[0].range.count / 10)
            return true;
    return false;
}

static double pipeline_s(const pycoll_setup *setup, const pycoll_call *call,
                         const pycoll_schedule *schedule, double segment_bytes, int threads,
                         bool both_ways) {
    bool reduces = both_ways || pycoll_call_reduces(call);
    double wire_bytes = (double)pycoll_wire_unit_bytes(setup, call, schedule);
    /* An allreduce distributes values, unless its partial results are the narrower. */
    double result_bytes = call->collective == PYCOLL_ALLREDUCE
                              ? fmin(wire_bytes, (double)pycoll_unit_bytes(call, PYCOLL_IN))
                              : wire_bytes;
    account books = {.setup = setup,
                     .call = call,
                     .schedule = schedule,
                     .cores = pycoll_cores_of(setup, schedule, threads),
                     .leaders = pycoll_leaders(setup, schedule),
                     .fewest_later_steps = INFINITY,
                     .runs = {reduces, both_ways || !reduces},
                     .unit_bytes = {wire_bytes, result_bytes},
                     .segment_bytes = segment_bytes};
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    int twins = grid && schedule->lanes > grid->axes ? 2 : 1;
    double fragments = 1;
    for (int lane = 0; lane < schedule->lanes / twins; lane++)
        fragments = fmax(fragments, enter_lane(&books, lane, twins));

    pycoll_work local = pycoll_local_work(&books.cores, setup, call, schedule, books.runs[COMBINE],
                                          books.runs[DISTRIBUTE]);
    double slow_s = in_step_s(&books), local_s = pycoll_work_s(&books.cores, local);
    double waking_s = pycoll_waking_s(&books.cores, books.whole.work);
    if (schedule->window == 1)
        return waking_s + slow_s + drift_s(&books) + local_s;
    double fast_s = overlapped_s(&books, (pycoll_work){0});
    /* Unequal shares, and a root's chains, load the links alike only over whole fragments. Unless
     * the slots keep their order, each one's first and last then count as in step. */
    bool is_lumpy = has_unequal_shares(schedule) || pycoll_call_has_root(call);
    double turns = is_lumpy && !schedule->abreast ? fragments / schedule->window : fragments;
    double between_s = fast_s + fmax(0, slow_s - fast_s) / turns + drift_s(&books);
    /* The links wait for the first fragment's work within the node, and are done before the last's.
     */
    return waking_s + fmax(overlapped_s(&books, local), between_s + local_s / fragments);
}

static double segment_bytes(const pycoll_setup *setup, const pycoll_call *call,
                            const pycoll_schedule *schedule) {
    size_t bytes = schedule->segment * pycoll_wire_unit_bytes(setup, call, schedule);
    return bytes > 0 ? (double)bytes : INFINITY;
}

/* Scales are short integers that go both ways along the call's own schedule. */
static double scales_s(const pycoll_setup *setup, const pycoll_call *call,
                       const pycoll_schedule *schedule, int threads) {
    if (!pycoll_needs_scales(setup, call, schedule))
        return 0;
    pycoll_call scales = *call;
    scales.dtype = call->dtype == PYCOLL_FLOAT64 || call->dtype == PYCOLL_COMPLEX64 ? PYCOLL_UINT16
                   : call->dtype == PYCOLL_COMPLEX128                               ? PYCOLL_UINT32
                                                                                    : PYCOLL_UINT8;
    scales.op = PYCOLL_MAX;
    scales.sums = PYCOLL_ACCURATE;
    return pipeline_s(setup, &scales, schedule, segment_bytes(setup, call, schedule), threads,
                      true);
}

/* Over uTofu, each call registers its two buffers on every interface, or copies them if that is
 * cheaper. */
static double registration_s(const pycoll_setup *setup, const pycoll_call *call,
                             const pycoll_schedule *schedule) {
    const pycoll_machine *machine = &setup->machine;
    if (!machine->over_utofu || setup->embedding->nodes == 1)
        return 0;
    double bytes = (double)pycoll_units(call) * pycoll_parts_in_unit(setup, call) *
                   (double)pycoll_wire_unit_bytes(setup, call, schedule);
    double registering_s = setup->embedding->interfaces * machine->register_s;
    double copying_s = bytes / pycoll_leaders(setup, schedule) / machine->copy_bytes_per_s;
    return fmin(registering_s, copying_s / 2) + fmin(registering_s, 2 * copying_s);
}

static double cost(const pycoll_setup *setup, const pycoll_call *call,
                   const pycoll_schedule *schedule, int threads) {
    bool both_ways = call->collective == PYCOLL_ALLREDUCE ||
                     (pycoll_has_parts(call) && pycoll_is_staged(setup, call, schedule) &&
                      !pycoll_ends_at_owners(setup, schedule));
    return pipeline_s(setup, call, schedule, segment_bytes(setup, call, schedule), threads,
                      both_ways) +
           scales_s(setup, call, schedule, threads) + registration_s(setup, call, schedule);
}

double pycoll_cost(const pycoll_setup *setup, const pycoll_call *call,
                   const pycoll_schedule *schedule) {
    return cost(setup, call, schedule, PYCOLL_ASSUMED_THREADS);
}

double pycoll_seconds_with_threads(const pycoll_setup *setup, const pycoll_call *call,
                                   const pycoll_schedule *schedule, int threads) {
    if (!schedule->entry->cost_terms || call->collective > PYCOLL_REDUCE)
        return schedule->seconds;
    return schedule->seconds + cost(setup, call, schedule, threads) -
           pycoll_cost(setup, call, schedule);
}
