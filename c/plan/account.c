#include "plan/account.h"

#include "plan/cursor.h"
#include "plan/phase.h"

#include <math.h>

/* What the core that makes MPI's calls spends on sending one message and receiving another. */
static double message_core_s(const pycoll_account *books, double bytes) {
    const pycoll_machine *machine = &books->setup->machine;
    if (books->schedule->looks_ahead)
        return machine->message_s;
    return machine->message_s + (bytes > (double)machine->eager_bytes
                                     ? machine->rendezvous_core_s
                                     : bytes / machine->eager_bytes_per_s);
}

/* The part of a message's latency in which the cores are free. */
static double flight_s(const pycoll_account *books, double hops, double bytes) {
    const pycoll_machine *machine = &books->setup->machine;
    double seconds = machine->latency_s - machine->message_s + (hops - 1) * machine->hop_s;
    if (bytes > (double)machine->eager_bytes && !books->schedule->looks_ahead)
        seconds += machine->rendezvous_s - machine->rendezvous_core_s;
    return seconds;
}

/* The work of one round. An addition reads two operands and writes one, and the network reads each
 * message from one memory and writes it to another. */
static pycoll_work work_of_round(const pycoll_account *books, const pycoll_cost_term *term,
                                 int way) {
    double bytes = term->bytes, added = way == PYCOLL_REDUCING ? term->adds * bytes : 0;
    double paid = term->served > 0 ? term->served : term->sends;
    pycoll_work work = pycoll_task_work(&books->cores, 2 * added, 3 * added);
    work.fixed_s += paid * message_core_s(books, bytes);
    /* A slot grants its part of the output by itself, so those grants share no Put. */
    if (books->schedule->looks_ahead && !books->schedule->results_in_scratch &&
        way == PYCOLL_DISTRIBUTING)
        work.fixed_s += paid * books->setup->machine.rendezvous_core_s;
    work.other_bytes += 2 * term->sends * bytes;
    return work;
}

/* Enter a term of `fragments` fragments on a lane and its twin, one way. Returns its time on the
 * busiest link, and adds its time in one slot to `*chain_s`. */
static double enter_term(pycoll_account *books, const pycoll_cost_term *term, int at, int way,
                         double twins, double fragments, double *chain_s) {
    const pycoll_machine *machine = &books->setup->machine;
    double bytes = term->bytes, message_s = message_core_s(books, bytes);
    double wire_s = books->leaders * bytes / machine->link_bytes_per_s;
    double on_link_s = term->sharing * wire_s / term->links;
    double transit_s = flight_s(books, term->hops, bytes) + on_link_s;
    /* A step's later sends hide the flight of its first message. */
    double step_s = fmax(term->sends * message_s, (term->sends + 1) / 2 * message_s + transit_s);
    double rounds = fragments * term->rounds, link_s = rounds * term->sharing * wire_s;
    double sent_s = twins * rounds * term->sends * wire_s;
    pycoll_work work = work_of_round(books, term, way);
    pycoll_demand *sum = &books->term[at][way];

    *chain_s += fragments * term->steps * (step_s + work.threads_s + work.handed_over_s) /
                books->schedule->window;
    pycoll_add_work(&sum->work, work, twins * rounds);
    sum->sent_s += sent_s;
    sum->link_s[term->axis] += link_s;
    if (at == 0) { /* a ring's slots start together, so their first messages share one link */
        double others = books->schedule->entry->changes_links ? 0 : books->schedule->window - 1;
        books->ends_s = fmax(books->ends_s, transit_s + others * on_link_s);
        books->long_step_s = fmax(books->long_step_s, on_link_s);
    }
    if (term->elsewhere)
        return link_s;
    bool both =
        books->runs[PYCOLL_REDUCING] && books->runs[PYCOLL_DISTRIBUTING] && term->distributes;
    pycoll_add_work(&books->whole.work, work, twins * rounds);
    books->whole.sent_s += sent_s * (both ? term->both_ways / 2 : 1);
    books->wire_s += link_s;
    books->wire_squared_s2 += link_s * on_link_s;
    return link_s;
}

/* What one slot of a lane goes through. */
typedef struct {
    double term_s[PYCOLL_MAX_COST_TERMS][PYCOLL_WAYS];
    double term_steps[PYCOLL_MAX_COST_TERMS];
    double steps;
    double later_steps; /* of one fragment, after its first term and one way */
} chain;

/* The terms of a fragment of `units`, one way. */
static void list_terms(const pycoll_account *books, int lane, double twins, double units, int way,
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
    if (way == PYCOLL_REDUCING && books->setup->embedding->most_local == 1) {
        size_t short_bytes = pycoll_unit_bytes(books->call, PYCOLL_SHORT_SUMS);
        costing->value_width = books->unit_bytes[PYCOLL_DISTRIBUTING] / unit_bytes;
        costing->short_width =
            schedule->short_sums && short_bytes > 0 ? (double)short_bytes / unit_bytes : 1;
    }
    schedule->entry->cost_terms(costing);
}

/* Enter `fragments` fragments of `units` on a lane and its twin. */
static void enter_fragments(pycoll_account *books, int lane, double twins, double fragments,
                            double units, chain *slot) {
    const pycoll_schedule *schedule = books->schedule;
    bool ways_differ = books->unit_bytes[PYCOLL_REDUCING] != books->unit_bytes[PYCOLL_DISTRIBUTING];
    pycoll_costing costing[PYCOLL_WAYS];
    for (int way = PYCOLL_REDUCING; way <= ways_differ; way++)
        list_terms(books, lane, twins, units, way, &costing[way]);
    books->terms = costing->count > books->terms ? costing->count : books->terms;
    slot->later_steps = 0;

    for (int at = 0; at < costing->count; at++) {
        const pycoll_cost_term *term = &costing->terms[at];
        double link_s[PYCOLL_WAYS] = {0};
        slot->term_steps[at] += fragments * term->rounds / schedule->window;
        slot->later_steps += at > 0 ? term->rounds : 0;
        for (int way = PYCOLL_REDUCING; way < PYCOLL_WAYS; way++) {
            if (!books->runs[way] ||
                (way == PYCOLL_DISTRIBUTING && books->runs[PYCOLL_REDUCING] && !term->distributes))
                continue;
            term = &costing[ways_differ ? way : PYCOLL_REDUCING].terms[at];
            link_s[way] =
                enter_term(books, term, at, way, twins, fragments, &slot->term_s[at][way]);
            slot->steps += fragments * term->rounds / schedule->window;
        }
        /* The two ways share a link fully if `both_ways` is 2, and not at all if it is 1. */
        double most_s = fmax(link_s[PYCOLL_REDUCING], link_s[PYCOLL_DISTRIBUTING]);
        double least_s = fmin(link_s[PYCOLL_REDUCING], link_s[PYCOLL_DISTRIBUTING]);
        if (!term->elsewhere)
            books->whole.link_s[term->axis] += most_s + (term->both_ways - 1) * least_s;
        else if (term->axis == 0)
            books->elsewhere_s += most_s;
    }
}

/* Enter a lane and its twin. Returns the number of whole fragments that the lane amounts to. */
static double enter_lane(pycoll_account *books, int lane, double twins) {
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
        for (int way = PYCOLL_REDUCING; way < PYCOLL_WAYS; way++) {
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

void pycoll_make_account(const pycoll_setup *setup, const pycoll_call *call,
                         const pycoll_schedule *schedule, pycoll_trip trip, pycoll_account *books) {
    bool reduces = trip.both_ways || pycoll_call_reduces(call);
    double wire_bytes = (double)pycoll_wire_unit_bytes(setup, call, schedule);
    /* An allreduce distributes values, unless its partial results are the narrower. */
    double result_bytes = call->collective == PYCOLL_ALLREDUCE
                              ? fmin(wire_bytes, (double)pycoll_unit_bytes(call, PYCOLL_IN))
                              : wire_bytes;
    size_t segment_bytes =
        schedule->segment * pycoll_wire_unit_bytes(setup, trip.cut_for, schedule);
    *books = (pycoll_account){.setup = setup,
                              .call = call,
                              .schedule = schedule,
                              .cores = pycoll_cores_of(setup, schedule, trip.threads),
                              .leaders = pycoll_leaders(setup, schedule),
                              .runs = {reduces, trip.both_ways || !reduces},
                              .unit_bytes = {wire_bytes, result_bytes},
                              .segment_bytes = segment_bytes > 0 ? (double)segment_bytes : INFINITY,
                              .fragments = 1,
                              .fewest_later_steps = INFINITY};
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    int twins = grid && schedule->lanes > grid->axes ? 2 : 1;
    for (int lane = 0; lane < schedule->lanes / twins; lane++)
        books->fragments = fmax(books->fragments, enter_lane(books, lane, twins));
}
