/* Over uTofu, a message is either copied at both ends or waits for a grant, and either takes the
 * one core that posts as long again as the Put. An allreduce of one fragment a slot avoids both, if
 * each of its messages has a place of its own:
 *
 *     input --> stage, inbox --> results --> output      All are granted when the call starts, in
 *               (reducing)       (distributing)          one Put to each peer.
 *
 * That takes scratch space for two or three times the vector. The results are the output itself if
 * registering that is cheaper than one more copy. */
#include "plan/ahead.h"

#include "plan/cost.h"
#include "plan/cursor.h"
#include "plan/phase.h"
#include "plan/sums.h"

enum { MOST_STEPS = 128 }; /* of a lane, as the transport searches its grants one by one */

/* Partial sums go in the stage, which a plan that adds all terms at once must not start to use. */
static bool has_plain_sums(const pycoll_setup *setup, const pycoll_call *call,
                           const pycoll_schedule *schedule) {
    return pycoll_is_staged(setup, call, schedule) == pycoll_call_has_partial_form(call) &&
           !pycoll_needs_scales(setup, call, schedule) && !pycoll_distributes_partials(call);
}

static bool can_look_ahead(const pycoll_setup *setup, const pycoll_call *call,
                           const pycoll_schedule *schedule) {
    return setup->machine.over_utofu && setup->embedding->most_local == 1 &&
           setup->aggregators == 0 && call->collective == PYCOLL_ALLREDUCE &&
           pycoll_grid_of(setup, schedule) && schedule->lanes * schedule->window > 1 &&
           pycoll_most_fragments_in_slot(schedule) == 1 && has_plain_sums(setup, call, schedule);
}

static size_t count_steps(const pycoll_plan *plan) {
    pycoll_cursor cursor;
    size_t steps = 0;
    pycoll_cursor_start(&cursor, plan, 0);
    pycoll_build_fragment(&cursor, (pycoll_range){0, plan->schedule->fragment});
    for (int at = 0; at < cursor.phases; at++)
        steps += cursor.program[at].steps;
    return steps * (size_t)plan->schedule->window;
}

/* The sets of slots that there is room for. No rank needs more than the first. */
static int count_banks(const pycoll_setup *setup, const pycoll_call *call,
                       const pycoll_schedule *schedule) {
    pycoll_plan first = {.setup = setup, .schedule = schedule, .call = *call};
    pycoll_scratch scratch = pycoll_plan_scratch(&first);
    size_t bank_bytes =
        (size_t)(schedule->lanes * schedule->window) * pycoll_scratch_bytes(&scratch);
    size_t banks = pycoll_min(pycoll_scratch_budget_bytes(setup) / bank_bytes,
                              MOST_STEPS / count_steps(&first));
    return (int)pycoll_min((size_t)schedule->banks, banks);
}

void pycoll_consider_looking_ahead(const pycoll_setup *setup, const pycoll_call *call,
                                   pycoll_schedule *schedule) {
    if (!can_look_ahead(setup, call, schedule))
        return;
    pycoll_schedule trial = *schedule;
    trial.looks_ahead = true;
    for (int in_scratch = 0; in_scratch <= 1; in_scratch++) {
        trial.results_in_scratch = in_scratch;
        trial.seconds = pycoll_cost(setup, call, &trial);
        if (trial.seconds >= schedule->seconds)
            continue;
        trial.banks = count_banks(setup, call, &trial);
        if (trial.banks > 0)
            *schedule = trial;
    }
}
