/* The one cost model.
 *
 * Three things can hold a call up: the busiest link, a rank's cores with their memory (work.h), and
 * the chain of steps in a slot. While all slots are in the same term, each term takes as long as
 * its own worst of the three. Once they are scattered over all terms, the whole call takes as long
 * as its worst. With n fragments on a lane, about one n-th of the work runs in the first way, as
 * the pipeline fills and drains. Work within a node is one more stage of that pipeline. */
#include "plan/cost.h"

#include "plan/account.h"
#include "plan/phase.h"
#include "plan/sums.h"

#include <math.h>

static double network_s(const pycoll_setup *setup, const pycoll_demand *asked) {
    double seconds =
        asked->sent_s / fmin(setup->embedding->interfaces, setup->machine.links_at_once);
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        seconds = fmax(seconds, asked->link_s[axis]);
    return seconds;
}

/* The cores have nothing to do during a call's first and last messages. And as all slots get their
 * first ones together, the last slot then waits for a step's work of all the others. */
static double term_s(const pycoll_account *books, const pycoll_demand *asked, bool is_first) {
    double chain_s = asked->chain_s, work_s = pycoll_work_s(&books->cores, asked->work);
    if (is_first && work_s > 0) {
        chain_s += asked->steps > 1 ? work_s / asked->steps : 0;
        work_s += books->ends_s;
    }
    return fmax(fmax(chain_s, work_s), network_s(books->setup, asked));
}

static double in_step_s(const pycoll_account *books) {
    double seconds = 0;
    for (int at = 0; at < books->terms; at++)
        for (int way = PYCOLL_REDUCING; way < PYCOLL_WAYS; way++)
            seconds += term_s(books, &books->term[at][way], seconds == 0);
    return seconds;
}

/* On unlike axes, lanes do not stay in step. One with few short steps comes early to the long
 * messages that end a call, and each step that another still has to take waits behind those:
 * behind a quarter of the first, by a fit to the simulator, and all of the other slots'. */
static double drift_s(const pycoll_account *books) {
    const pycoll_schedule *schedule = books->schedule;
    if (schedule->abreast || schedule->pacing == PYCOLL_END_TOGETHER ||
        !books->runs[PYCOLL_DISTRIBUTING] ||
        pycoll_wanted_pacing(books->setup, books->call, schedule) != PYCOLL_IN_FILE)
        return 0;
    double late_steps = fmax(0, books->most_later_steps - books->fewest_later_steps);
    return fmin(late_steps * (schedule->window - 0.75) * books->long_step_s,
                network_s(books->setup, &books->term[0][PYCOLL_DISTRIBUTING]));
}

/* Slots in file go at the pace of their slowest phase, or of all later terms together on the slots
 * that the first leaves over. Each step of those finds a long message on its link. */
static double slowest_phase_s(const pycoll_account *books) {
    const pycoll_schedule *schedule = books->schedule;
    double slowest_s = 0, later_s = 0, spare = schedule->window;
    for (int at = 0; schedule->abreast && at < books->terms; at++) {
        for (int way = PYCOLL_REDUCING; way < PYCOLL_WAYS; way++) {
            const pycoll_demand *asked = &books->term[at][way];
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
static double queueing_s(const pycoll_account *books) {
    const pycoll_machine *machine = &books->setup->machine;
    bool are_long = books->long_step_s * machine->link_bytes_per_s > (double)machine->eager_bytes;
    bool needs_grants = machine->over_utofu && are_long && !books->schedule->looks_ahead;
    double waits = needs_grants ? 2 : 1; /* a grant waits too */
    if (books->schedule->lanes == 1)     /* a slot never finds its own */
        waits *= 1 - 1.0 / books->schedule->window;
    if (books->schedule->abreast) /* then one more is usually queued whole */
        waits += 2;
    if (books->wire_s == 0)
        return 0;
    return waits * books->slot_steps * books->wire_squared_s2 / (2 * books->wire_s);
}

/* A few slots cannot keep two resources full at once, so near-ties cost extra. The powers of this
 * norm, and what is lost by changing links at each step, were fitted to the simulator. */
static double nearly_worst_s(const double *parts, size_t count, int power) {
    double sum = 0;
    for (size_t at = 0; at < count; at++)
        sum += __builtin_powi(parts[at], power);
    return pow(sum, 1.0 / power);
}

static double overlapped_s(const pycoll_account *books, pycoll_work work) {
    const pycoll_schedule *schedule = books->schedule;
    /* Slots that take one step each way in each term have no time to get in each other's way. */
    bool changes_links = schedule->entry->changes_links && books->slot_steps > 2 * books->terms;
    double chain_s = books->whole.chain_s * (changes_links ? 1.5 : 1) + queueing_s(books) +
                     pycoll_work_s(&books->cores, work) / schedule->window / 2;
    pycoll_add_work(&work, books->whole.work, 1);
    double cores_s = pycoll_work_s(&books->cores, work);
    int power = 6;
    double flow_s = network_s(books->setup, &books->whole);
    if (work.handed_over_s > 0 && changes_links) { /* the workers' tasks come in bursts */
        cores_s *= books->runs[PYCOLL_REDUCING] ? 1.3 : 1;
    } else if (work.handed_over_s > 0) {
        /* The workers and the network draw on the memory together, so it never idles while the
         * links are full, nor they while it is. */
        cores_s = pycoll_busy_s(work);
        flow_s = fmax(flow_s, pycoll_memory_s(&books->cores, work));
        power = 4 * cores_s > flow_s ? 4 : power;
    }
    double parts[] = {chain_s, cores_s, flow_s, books->elsewhere_s};
    return fmax(nearly_worst_s(parts, sizeof parts / sizeof *parts, power), slowest_phase_s(books));
}

static bool has_unequal_shares(const pycoll_schedule *schedule) {
    for (int lane = 1; lane < schedule->lanes; lane++)
        if (fabs((double)schedule->lane[lane].range.count - (double)schedule->lane[0].range.count) >
            1 + (double)schedule->lane[0].range.count / 10)
            return true;
    return false;
}

static double pipeline_s(const pycoll_account *books) {
    const pycoll_schedule *schedule = books->schedule;
    pycoll_work local =
        pycoll_local_work(&books->cores, books->setup, books->call, schedule,
                          books->runs[PYCOLL_REDUCING], books->runs[PYCOLL_DISTRIBUTING]);
    double slow_s = in_step_s(books), local_s = pycoll_work_s(&books->cores, local);
    double waking_s = pycoll_waking_s(&books->cores, books->whole.work);
    if (schedule->window == 1)
        return waking_s + slow_s + drift_s(books) + local_s;
    double fast_s = overlapped_s(books, (pycoll_work){0});
    /* Unequal shares, and a root's chains, load the links alike only over whole fragments. Unless
     * the slots keep their order, each one's first and last then count as in step. */
    bool is_lumpy = has_unequal_shares(schedule) || pycoll_call_has_root(books->call);
    double turns =
        is_lumpy && !schedule->abreast ? books->fragments / schedule->window : books->fragments;
    /* Slots that start side by side draw apart while they wait for links, but not while one core
     * serves them in turn. */
    if (!schedule->abreast && books->call->collective != PYCOLL_ALLTOALL)
        turns = 1 + (turns - 1) * fmax(0, 1 - books->whole.work.fixed_s / fast_s);
    double between_s = fast_s + fmax(0, slow_s - fast_s) / turns + drift_s(books);
    /* The links wait for the first fragment's work within the node, and are done before the last's.
     */
    return waking_s + fmax(overlapped_s(books, local), between_s + local_s / books->fragments);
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
    pycoll_account books;
    pycoll_make_account(setup, &scales, schedule, (pycoll_trip){call, threads, true}, &books);
    return pipeline_s(&books);
}

/* Over uTofu, each call registers its two buffers on every interface, or copies them if that is
 * cheaper. Half of the registering can be done while the first messages are on their way. */
static double registration_s(const pycoll_account *books) {
    const pycoll_setup *setup = books->setup;
    const pycoll_machine *machine = &setup->machine;
    if (!machine->over_utofu || setup->embedding->nodes == 1)
        return 0;
    double bytes = (double)pycoll_units(books->call) * pycoll_parts_in_unit(setup, books->call) *
                   books->unit_bytes[PYCOLL_REDUCING];
    double registering_s = setup->embedding->interfaces * machine->register_s;
    double copying_s = bytes / books->leaders / machine->copy_bytes_per_s;
    if (books->schedule->results_in_scratch)
        return fmin(registering_s, copying_s / 2);
    double hidden_s = 2 * copying_s > registering_s ? fmin(registering_s, books->long_step_s) : 0;
    return fmin(registering_s, copying_s / 2) + fmin(registering_s, 2 * copying_s) - hidden_s;
}

/* All peers get their grants before any data. Lanes share most of them. */
static double granting_s(const pycoll_account *books) {
    const pycoll_machine *machine = &books->setup->machine;
    if (!books->schedule->looks_ahead)
        return 0;
    return machine->latency_s + fmax(books->terms, 2 * books->schedule->lanes) * machine->message_s;
}

static double cost(const pycoll_setup *setup, const pycoll_call *call,
                   const pycoll_schedule *schedule, int threads) {
    bool both_ways = call->collective == PYCOLL_ALLREDUCE ||
                     (pycoll_has_parts(call) && pycoll_is_staged(setup, call, schedule) &&
                      !pycoll_ends_at_owners(setup, schedule));
    pycoll_account books;
    pycoll_make_account(setup, call, schedule, (pycoll_trip){call, threads, both_ways}, &books);
    return pipeline_s(&books) + registration_s(&books) + granting_s(&books) +
           scales_s(setup, call, schedule, threads);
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
