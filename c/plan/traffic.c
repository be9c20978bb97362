#include "plan/traffic.h"

#include "plan/cursor.h"
#include "plan/sums.h"
#include "plan/verbs.h"

#include <stdlib.h>

typedef struct {
    const pycoll_plan *plan;
    pycoll_step step;
    pycoll_flow *flows;
    int count, room;
    bool within_node, overflowed;
} tally;

/* `weight` is for each unit, and may have wrapped round: it is only ever added. */
static void count_sends(tally *total, size_t weight) {
    const pycoll_step *step = &total->step;
    for (const pycoll_transfer *send = step->send; send < step->send + step->sends; send++) {
        int at = 0;
        while (at < total->count && total->flows[at].destination != send->peer)
            at++;
        if (at == total->room) {
            total->overflowed = true;
            return;
        }
        if (at == total->count)
            total->flows[total->count++] = (pycoll_flow){total->plan->rank, send->peer, 0};
        total->flows[at].bytes += weight * send->count;
    }
}

static void count_steps(tally *total, const pycoll_phase *phase, size_t stride, size_t weight) {
    for (size_t index = stride - 1; index < pycoll_steps_of(phase); index += stride) {
        total->step.sends = total->step.receives = 0;
        phase->distribute(phase, index, &total->step);
        count_sends(total, weight);
    }
}

static void count_program(tally *total, pycoll_cursor *cursor, size_t repeats) {
    for (int at = 0; at < cursor->phases; at++) {
        pycoll_phase *phase = &cursor->program[at];
        if (phase->row.within_node && !total->within_node)
            continue;
        size_t unit_bytes = pycoll_unit_bytes(&total->plan->call, phase->from);
        size_t value_bytes = pycoll_unit_bytes(&total->plan->call, PYCOLL_IN);
        bool starts_with_values = pycoll_starts_with_values(phase);
        phase->access = PYCOLL_AS_WIRED; /* the same units go to the same peers */
        if (phase->summarise) {
            total->step.sends = total->step.receives = 0;
            phase->summarise(phase, &total->step);
            count_sends(total, repeats * unit_bytes);
        } else {
            count_steps(total, phase, 1, repeats * unit_bytes);
        }
        if (starts_with_values)
            count_steps(total, phase, phase->lap_steps, repeats * (value_bytes - unit_bytes));
    }
}

static void count_fragments(tally *total, pycoll_cursor *cursor, pycoll_range fragment,
                            size_t repeats) {
    const pycoll_plan *plan = total->plan;
    pycoll_build_fragment(cursor, fragment);
    count_program(total, cursor, repeats);
    if (pycoll_needs_scales(plan->setup, &plan->call, plan->schedule)) {
        pycoll_find_scales_instead(cursor);
        count_program(total, cursor, repeats);
    }
}

int pycoll_plan_traffic(const pycoll_plan *plan, bool within_node, pycoll_flow *flows, int room) {
    size_t capacity = (size_t)pycoll_step_capacity(plan->setup);
    pycoll_transfer *transfers = malloc(2 * capacity * sizeof *transfers);
    if (!transfers)
        return -2;
    tally total = {
        plan, {.send = transfers, .receive = transfers + capacity}, flows, 0, room, within_node,
        false};
    pycoll_cursor cursor;

    for (int slot = 0; slot < plan->schedule->lanes * plan->schedule->window; slot++) {
        pycoll_cursor_start(&cursor, plan, slot);
        pycoll_range fragment = pycoll_cursor_take_fragment(&cursor);
        while (fragment.count > 0) {
            /* Fragments of one size send the same. */
            size_t repeats = 1;
            pycoll_range next = pycoll_cursor_take_fragment(&cursor);
            for (; next.count == fragment.count; next = pycoll_cursor_take_fragment(&cursor))
                repeats++;
            count_fragments(&total, &cursor, fragment, repeats);
            fragment = next;
        }
    }
    free(transfers);
    return total.overflowed ? -1 : total.count;
}
