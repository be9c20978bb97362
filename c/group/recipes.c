#include "group/recipes.h"

#include "support/hash.h"
#include "transport/shm/rounds.h"

#include <limits.h>
#include <stdlib.h>

enum { REACHES = PYCOLL_SHARED_ARRAYS + 1, MOST_SCRIPTED_STEPS = 32 };

struct pycoll_cached_recipe {
    const pycoll_setup *setup; /* NULL while the entry is not valid */
    pycoll_call call;
    pycoll_sums sums;
    pycoll_recipe recipe;
    pycoll_script *script;
    bool gains_by_zero_copy[REACHES];
    pycoll_schedule zero_copy[REACHES];
};

static const pycoll_call agreement = {PYCOLL_ALLREDUCE, PYCOLL_UINT8, PYCOLL_MAX, .count = 1};

static pycoll_plan plan_for(const pycoll_group *group, const pycoll_setup *setup,
                            const pycoll_call *call, const pycoll_schedule *schedule) {
    return (pycoll_plan){
        .setup = setup, .schedule = schedule, .call = *call, .rank = group->roster.rank};
}

/* A round through the mailboxes hears from every rank of the node, even if it moves nothing. */
static void empty_rounds(pycoll_script *script) {
    for (pycoll_step *step = script->step; step < script->step + script->steps; step++)
        if (step->within_node)
            step->sends = step->receives = 0;
}

pycoll_status pycoll_plan_agreement(pycoll_group *group) {
    pycoll_schedule candidates[PYCOLL_MAX_CANDIDATES], *best = NULL;
    int count = pycoll_candidates(&group->one_hop, &agreement, candidates);
    for (pycoll_schedule *each = candidates; each < candidates + count; each++)
        if (each->lanes * each->window == 1 && (!best || each->seconds < best->seconds))
            best = each;
    /* There is one, since a tree or a node has one lane. */
    pycoll_plan plan = plan_for(group, &group->one_hop, &agreement, best);
    group->agreement_recipe = pycoll_recipe_of(&plan);
    group->agreement_script = pycoll_script_of(&plan, INT_MAX);
    if (!group->agreement_script)
        return pycoll_out_of_memory("a plan");
    if (group->node)
        empty_rounds(group->agreement_script);
    return PYCOLL_OK;
}

void pycoll_prepare_agreement(const pycoll_group *group, pycoll_operation *operation) {
    if (operation->plan.setup) /* it was an agreement before, and all are alike */
        return;
    operation->plan = plan_for(group, &group->one_hop, &agreement, NULL);
    operation->recipe = group->agreement_recipe;
    operation->script = group->agreement_script;
}

static bool is_being_read(const pycoll_group *group, const pycoll_script *script) {
    for (int at = 0; script && at < PYCOLL_MOST_RUNNING; at++) {
        const pycoll_operation *operation = &group->queue.running[at].data;
        if (operation->unfinished > 0 && operation->script == script)
            return true;
    }
    return false;
}

static pycoll_status fill(const pycoll_group *group, const pycoll_setup *setup,
                          const pycoll_call *asked, struct pycoll_cached_recipe *cached) {
    if (is_being_read(group, cached->script))
        return PYCOLL_PENDING;
    pycoll_call planned = *asked, *call = &planned;
    planned.sums = cached->sums = pycoll_sums_for(setup, asked);
    pycoll_schedule *schedule = &cached->recipe.schedule;
    cached->setup = NULL;
    pycoll_status status = pycoll_select(setup, call, schedule);
    if (status != PYCOLL_OK)
        return status;
    pycoll_plan plan = plan_for(group, setup, call, schedule);
    cached->recipe = pycoll_recipe_of(&plan);
    free(cached->script);
    cached->script =
        schedule->method == PYCOLL_BY_MPI ? NULL : pycoll_script_of(&plan, MOST_SCRIPTED_STEPS);
    bool on_one_node = group->node && group->embedding->nodes == 1 &&
                       schedule->method != PYCOLL_BY_MPI &&
                       schedule->method != PYCOLL_BY_AGGREGATORS;
    for (pycoll_reach reach = 0; reach <= PYCOLL_SHARED_ARRAYS; reach++)
        cached->gains_by_zero_copy[reach] =
            on_one_node && pycoll_select_zero_copy(setup, call, reach, &cached->zero_copy[reach]);
    cached->gains_by_zero_copy[PYCOLL_KERNEL_COPY] &=
        on_one_node && pycoll_rounds_reach_node(group->node);
    cached->setup = setup;
    cached->call = *asked;
    return PYCOLL_OK;
}

/* Each rank goes by its own buffers. The first round shows whether all have chosen alike. */
static void consider_zero_copy(const pycoll_group *group, const struct pycoll_cached_recipe *cached,
                               pycoll_operation *operation) {
    operation->tries_zero_copy = false;
    if (!cached->gains_by_zero_copy[PYCOLL_KERNEL_COPY] &&
        !cached->gains_by_zero_copy[PYCOLL_SHARED_ARRAYS])
        return;
    bool is_shared = pycoll_array_holding(&group->arrays, operation->in) ||
                     pycoll_array_holding(&group->arrays, operation->out);
    pycoll_reach reach = is_shared ? PYCOLL_SHARED_ARRAYS : PYCOLL_KERNEL_COPY;
    if (cached->gains_by_zero_copy[reach] && (!is_shared || operation->in == operation->out)) {
        operation->tries_zero_copy = true;
        operation->zero_copy = cached->zero_copy[reach];
    }
}

pycoll_status pycoll_prepare_operation(pycoll_group *group, const pycoll_setup *setup,
                                       const pycoll_call *call, pycoll_operation *operation) {
    uint64_t kind =
        (uint64_t)call->root << 16 | call->collective << 8 | call->dtype << 4 | call->op;
    uint64_t hash = pycoll_mix(pycoll_mix(0, kind), call->count);
    struct pycoll_cached_recipe **cached = &group->recipes[hash % PYCOLL_CACHED_RECIPES];
    if (!*cached)
        *cached = calloc(1, sizeof **cached);
    if (!*cached)
        return pycoll_out_of_memory("a plan");
    if ((*cached)->setup != setup || !pycoll_calls_equal(&(*cached)->call, call)) {
        pycoll_status status = fill(group, setup, call, *cached);
        if (status != PYCOLL_OK)
            return status;
    }
    operation->plan = plan_for(group, setup, call, NULL);
    operation->plan.call.sums = (*cached)->sums;
    operation->recipe = (*cached)->recipe;
    consider_zero_copy(group, *cached, operation);
    operation->script = operation->tries_zero_copy ? NULL : (*cached)->script;
    return PYCOLL_OK;
}

void pycoll_free_recipes(pycoll_group *group) {
    free(group->agreement_script);
    for (int at = 0; at < PYCOLL_CACHED_RECIPES; at++) {
        if (group->recipes[at])
            free(group->recipes[at]->script);
        free(group->recipes[at]);
    }
}
