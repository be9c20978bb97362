/* Walking a slot's fragments, phases and steps, and the room that those need. */
#include "plan/cursor.h"

#include "plan/phase.h"
#include "plan/program.h"
#include "plan/sums.h"

/* An order holds a fragment's number within its lane, and below that the steps taken in the
 * fragment. */
enum { STEP_BITS = 24 };

size_t pycoll_most_fragments_in_slot(const pycoll_schedule *schedule) {
    size_t most = 0;
    for (int lane = 0; lane < schedule->lanes; lane++)
        most = pycoll_max(most, schedule->lane[lane].range.count);
    return pycoll_ceil_div(most, schedule->fragment * (size_t)schedule->window);
}

void pycoll_cursor_start(pycoll_cursor *cursor, const pycoll_plan *plan, int slot) {
    const pycoll_schedule *schedule = plan->schedule;
    int turn = slot / schedule->lanes;
    cursor->plan = plan;
    cursor->lane = &schedule->lane[slot % schedule->lanes];
    cursor->rest = pycoll_part(cursor->lane->range, schedule->window, turn);
    /* Lanes with unequal shares only keep pace if they have as many fragments. */
    size_t fragments = schedule->pacing ? pycoll_most_fragments_in_slot(schedule)
                                        : pycoll_ceil_div(cursor->rest.count, schedule->fragment);
    /* Even fragments leave no scrap at the end. On one node they stay aligned instead. */
    bool evens = fragments > 1 && plan->setup->embedding->nodes > 1;
    cursor->fragment = evens ? pycoll_ceil_div(cursor->rest.count, fragments) : schedule->fragment;
    cursor->next_fragment = cursor->fragment;
    /* First fragments of different sizes put a lane's slots out of step, so that some distribute
     * while others reduce. */
    if (schedule->window > 1 && fragments > 1)
        cursor->next_fragment =
            pycoll_ceil_div(cursor->fragment * (size_t)(turn + 1), (size_t)schedule->window);
    cursor->phases = cursor->next.phase = 0;
    cursor->finds_scales = false;
    cursor->number = (size_t)turn;
    cursor->next.steps = 0;
}

uint64_t pycoll_cursor_order(const pycoll_cursor *cursor) {
    bool within_node =
        cursor->next.phase < cursor->phases && cursor->program[cursor->next.phase].row.within_node;
    uint64_t order = ((uint64_t)cursor->number << STEP_BITS) + cursor->next.steps;
    return order | (uint64_t)within_node << 63;
}

/* Each fragment has room for two programs, of which the first finds its scales. */
enum { FRAGMENT_POSITIONS = 2 * PYCOLL_MAX_PHASES };

uint64_t pycoll_cursor_position(const pycoll_cursor *cursor) {
    int skipped = cursor->phases > 0 && !cursor->finds_scales ? PYCOLL_MAX_PHASES : 0;
    /* A rank whose range runs out has fewer phases in the middle, so these count from the end. */
    if (cursor->plan->schedule->pacing == PYCOLL_END_TOGETHER && cursor->phases > 0)
        skipped += PYCOLL_MAX_PHASES - 1 - cursor->phases;
    return cursor->number * FRAGMENT_POSITIONS + (uint64_t)(skipped + cursor->next.phase);
}

/* Shorter messages wait for the core rather than for each other. Expected ones take half as much of
 * it. */
static bool distributes_long_messages(const pycoll_cursor *cursor) {
    const pycoll_plan *plan = cursor->plan;
    size_t eager_messages = plan->schedule->looks_ahead ? 2 : 4;
    const pycoll_phase *phase = &cursor->program[cursor->next.phase];
    return phase->action == PYCOLL_COPY &&
           phase->kept.count * pycoll_unit_bytes(&plan->call, phase->from) >=
               eager_messages * plan->setup->machine.eager_bytes;
}

pycoll_hold pycoll_cursor_hold(const pycoll_cursor *cursor) {
    const pycoll_schedule *schedule = cursor->plan->schedule;
    size_t abreast = (size_t)schedule->abreast;
    uint64_t here = pycoll_cursor_position(cursor);
    int lane = (int)(cursor->lane - schedule->lane);
    int first = (int)((cursor->number - abreast) % (size_t)schedule->window) * schedule->lanes;

    if (schedule->pacing == PYCOLL_START_TOGETHER && cursor->next.steps == 1)
        return (pycoll_hold){first, schedule->lanes, cursor->number * FRAGMENT_POSITIONS};
    if (schedule->pacing == PYCOLL_IN_STEP ||
        (schedule->pacing == PYCOLL_END_TOGETHER && distributes_long_messages(cursor)))
        return (pycoll_hold){first, schedule->lanes, here};
    if (schedule->pacing == PYCOLL_IN_FILE && cursor->number >= abreast)
        return (pycoll_hold){first + lane, 1, here - abreast * FRAGMENT_POSITIONS + 1};
    return (pycoll_hold){0};
}

void pycoll_cursor_stop(pycoll_cursor *cursor) {
    cursor->next.phase = cursor->phases;
    cursor->rest.count = 0;
    cursor->finds_scales = false;
}

pycoll_range pycoll_cursor_take_fragment(pycoll_cursor *cursor) {
    pycoll_range fragment = pycoll_piece(cursor->rest, cursor->next_fragment, 0);
    cursor->rest =
        (pycoll_range){fragment.begin + fragment.count, cursor->rest.count - fragment.count};
    cursor->next_fragment = cursor->fragment;
    return fragment;
}

void pycoll_build_fragment(pycoll_cursor *cursor, pycoll_range fragment) {
    const pycoll_method_entry *entry = cursor->plan->schedule->entry;
    pycoll_builder builder = {.cursor = cursor,
                              .plan = cursor->plan,
                              .range = {0, fragment.count},
                              .in = {PYCOLL_IN, fragment.begin},
                              .out = {PYCOLL_OUT, fragment.begin}};
    cursor->phases = 0;
    cursor->current = fragment;
    cursor->stage_units = cursor->short_units = 0;
    (entry->program ? entry->program : pycoll_build_routed)(&builder);
}

static bool next_fragment(pycoll_cursor *cursor) {
    pycoll_range fragment = pycoll_cursor_take_fragment(cursor);
    if (fragment.count == 0)
        return false;
    if (cursor->phases > 0)
        cursor->number += (size_t)cursor->plan->schedule->window;
    cursor->next.steps = 0;
    pycoll_build_fragment(cursor, fragment);
    return true;
}

static bool next_program(pycoll_cursor *cursor) {
    const pycoll_plan *plan = cursor->plan;
    if (cursor->finds_scales)
        pycoll_build_fragment(cursor, cursor->current);
    else if (!next_fragment(cursor))
        return false;
    cursor->finds_scales =
        !cursor->finds_scales && pycoll_needs_scales(plan->setup, &plan->call, plan->schedule);
    if (cursor->finds_scales)
        pycoll_find_scales_instead(cursor);
    cursor->next.phase = 0;
    cursor->next.index = 0;
    return true;
}

static bool read_program(pycoll_cursor *cursor, pycoll_bookmark *at, pycoll_step *step) {
    while (at->phase < cursor->phases) {
        pycoll_phase *phase = &cursor->program[at->phase];
        if (at->index >= pycoll_steps_of(phase) * phase->passes) {
            at->phase++;
            at->index = 0;
            continue;
        }
        size_t index = at->index++;
        at->steps++;
        phase->pass = index % phase->passes;
        pycoll_take_step(phase, index / phase->passes, step);
        if (step->sends > 0 || step->receives > 0 || step->within_node)
            return true;
    }
    return false;
}

bool pycoll_cursor_next(pycoll_cursor *cursor, pycoll_step *step) {
    while (!read_program(cursor, &cursor->next, step))
        if (!next_program(cursor))
            return false;
    return true;
}

bool pycoll_cursor_look_ahead(pycoll_cursor *cursor, pycoll_bookmark *ahead, pycoll_step *step) {
    return (cursor->phases > 0 || next_program(cursor)) && read_program(cursor, ahead, step);
}

static size_t inbox_bytes_of(const pycoll_phase *phase, size_t most_between_nodes) {
    if (phase->action != PYCOLL_COMBINE &&
        (phase->access != PYCOLL_AS_WIRED || phase->addressing != PYCOLL_SCATTERED))
        return 0;
    size_t units =
        phase->row.within_node ? phase->inbox : pycoll_min(phase->inbox, most_between_nodes);
    /* A form that is narrower than the network's may come in fewer and longer messages. */
    const pycoll_plan *plan = phase->plan;
    return units * pycoll_max(pycoll_unit_bytes(&plan->call, phase->from),
                              pycoll_wire_unit_bytes(plan->setup, &plan->call, plan->schedule));
}

static size_t inbox_bytes(const pycoll_cursor *cursor, size_t most_between_nodes) {
    size_t most_bytes = 0, all_bytes = 0;
    for (const pycoll_phase *phase = cursor->program; phase < cursor->program + cursor->phases;
         phase++) {
        size_t bytes = inbox_bytes_of(phase, most_between_nodes);
        most_bytes = pycoll_max(most_bytes, bytes);
        all_bytes += phase->steps * pycoll_in_lines(bytes);
    }
    return cursor->plan->schedule->looks_ahead ? all_bytes : most_bytes;
}

size_t pycoll_scratch_bytes(const pycoll_scratch *scratch) {
    return pycoll_in_lines(scratch->stage_bytes) + pycoll_in_lines(scratch->inbox_bytes) +
           pycoll_in_lines(scratch->scales_bytes) + pycoll_in_lines(scratch->short_sums_bytes) +
           pycoll_in_lines(scratch->results_bytes);
}

/* No part of a smaller fragment is larger than the same part of the largest. Uneven parts need no
 * more than even ones of the largest size would, nor more than if one block had them all. */
pycoll_scratch pycoll_plan_scratch(const pycoll_plan *plan) {
    const pycoll_schedule *schedule = plan->schedule;
    size_t most_staged = SIZE_MAX, most_received = SIZE_MAX;
    pycoll_scratch scratch = {0};
    pycoll_cursor cursor;
    pycoll_plan even = *plan;

    even.call.total = 0;
    if (plan->call.total > 0 && schedule->entry->shape) {
        most_staged =
            pycoll_most_in_pieces(&plan->call, plan->setup->embedding->ranks, schedule->fragment);
        most_received = most_staged * schedule->entry->shape(plan->setup, schedule).operands;
    }
    for (int lane = 0; lane < schedule->lanes; lane++) {
        pycoll_cursor_start(&cursor, &even, lane);
        pycoll_build_fragment(&cursor, (pycoll_range){0, schedule->fragment});
        scratch.stage_bytes =
            pycoll_max(scratch.stage_bytes, pycoll_min(cursor.stage_units, most_staged) *
                                                pycoll_unit_bytes(&plan->call, PYCOLL_STAGE));
        scratch.short_sums_bytes =
            pycoll_max(scratch.short_sums_bytes,
                       cursor.short_units * pycoll_unit_bytes(&plan->call, PYCOLL_SHORT_SUMS));
        scratch.inbox_bytes = pycoll_max(scratch.inbox_bytes, inbox_bytes(&cursor, most_received));
    }
    if (schedule->results_in_scratch)
        scratch.results_bytes = schedule->fragment * pycoll_unit_bytes(&plan->call, PYCOLL_RESULTS);
    if (pycoll_needs_scales(plan->setup, &plan->call, schedule)) {
        size_t parts = pycoll_has_parts(&plan->call) ? (size_t)plan->setup->embedding->ranks : 1;
        scratch.scales_bytes = pycoll_min(parts * schedule->fragment, most_staged) *
                               pycoll_unit_bytes(&plan->call, PYCOLL_SCALES);
    }
    return scratch;
}
