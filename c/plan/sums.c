/* A reproducible sum takes each fragment through the network twice. The first time, all ranks learn
 * each element's largest exponent, its *scale*. With that, values become doubles that add without
 * error. A narrow sum goes once, in bfloat16. The bytes of a float32 element on each of its hops:
 *
 *                    scales   reducing   distributing
 *     accurate         -         4            4
 *     reproducible   1 + 1     4, then 8      4
 *     narrow           -         2            2
 *
 * Its partial results are short round the first ring, which carries most of them, if that has few
 * nodes. A rank that adds all of an element's terms in one step, as on one node, needs no scales.
 */
#include "plan/sums.h"

#include "plan/phase.h"

#include <string.h>

enum {
    /* A chain of h roundings costs about 0.17% x sqrt(h / 2), so this one 1%. Beyond 256, a term no
     * longer changes a sum of its like at all. */
    LONGEST_NARROW_CHAIN = 64
};

bool pycoll_has_long_chain(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    return schedule->entry->shape &&
           schedule->entry->shape(setup, schedule).depth > LONGEST_NARROW_CHAIN;
}

pycoll_status pycoll_check_sums(const pycoll_setup *setup, const pycoll_call *call) {
    if (setup->sums != PYCOLL_REPRODUCIBLE || !pycoll_call_reduces(call) ||
        pycoll_op_is_associative(call->dtype, call->op))
        return PYCOLL_OK;
    if (call->op != PYCOLL_SUM && call->op != PYCOLL_AVG)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "op %s of %s cannot be made reproducible. Use a group whose sums are "
                           "'accurate' for it.",
                           pycoll_op_name(call->op), pycoll_dtype_name(call->dtype));
    if (setup->embedding->ranks > 1 << PYCOLL_REPRODUCIBLE_RANK_BITS)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "a reproducible sum has room for %d ranks, not %d. Use smaller groups.",
                           1 << PYCOLL_REPRODUCIBLE_RANK_BITS, setup->embedding->ranks);
    return PYCOLL_OK;
}

bool pycoll_needs_scales(const pycoll_setup *setup, const pycoll_call *call,
                         const pycoll_schedule *schedule) {
    return call->sums == PYCOLL_REPRODUCIBLE && pycoll_is_staged(setup, call, schedule);
}

bool pycoll_allows_short_sums(const pycoll_setup *setup, const pycoll_call *call) {
    return call->sums == PYCOLL_REPRODUCIBLE && pycoll_unit_bytes(call, PYCOLL_SHORT_SUMS) > 0 &&
           setup->embedding->most_local == 1 && call->total == 0 && !pycoll_call_has_root(call);
}

/* The phases that bring an element's terms together can as well find the largest of their scales.
 * Run backwards, they tell it to all who gave a term. */
void pycoll_find_scales_instead(pycoll_cursor *cursor) {
    static const pycoll_place scales = {PYCOLL_SCALES, 0};
    const pycoll_plan *plan = cursor->plan;
    pycoll_phase *program = cursor->program;
    pycoll_builder builder = {.cursor = cursor, .plan = plan, .range = {0, cursor->current.count}};
    pycoll_place in = {PYCOLL_IN, cursor->current.begin};
    size_t ranks = (size_t)plan->setup->embedding->ranks;
    int end = 1;

    for (int at = 0; at < cursor->phases; at++)
        if (program[at].action == PYCOLL_COMBINE && !pycoll_is_move(&program[at]))
            program[end++ - 1] = program[at];
    memmove(program + 1, program, (size_t)(end - 1) * sizeof *program);

    if (pycoll_has_parts(&plan->call)) {
        builder.range = pycoll_pieces_at(&cursor->layout, (pycoll_range){0, ranks});
        in.origin = 0;
    }
    if ((size_t)plan->rank >= ranks) /* an aggregator has no terms */
        builder.range.count = 0;
    cursor->phases = 0;
    pycoll_wire(pycoll_build_move(&builder, builder.range), PYCOLL_COMBINE, in, scales);
    if (pycoll_has_parts(&plan->call))
        program->addressing = PYCOLL_GATHERED;

    cursor->phases = end;
    pycoll_wire_reduction(&builder, 1, scales, scales);
    pycoll_distribute_back(&builder, 1, end, scales);
}
