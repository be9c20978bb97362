#include "plan/cut.h"

#include "plan/cost.h"
#include "plan/phase.h"

#include <math.h>

enum {
    WIDEST_CHUNKED_WINDOW = 16,
    LANE_BYTES_IN_FLIGHT = 1 << 20,
    LONGEST_PIECE_BYTES = 4 << 20, /* where no scratch limits it: a step should show progress */
    EAGER_BACKLOG = 8              /* in messages of the largest eager size */
};

static bool has_cycle(const pycoll_grid *grid) {
    for (int axis = 0; axis < grid->axes; axis++)
        if (grid->axis[axis].closed)
            return true;
    return false;
}

int pycoll_most_lanes(const pycoll_setup *setup, const pycoll_call *call,
                      const pycoll_schedule *schedule) {
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    if (grid)
        return grid->axes * (has_cycle(grid) ? 2 : 1);
    return schedule->entry->lanes ? schedule->entry->lanes(setup, call) : 1;
}

static void share_lanes(const pycoll_setup *setup, const pycoll_call *call, bool weighted,
                        pycoll_schedule *schedule) {
    const pycoll_grid *grid = pycoll_grid_of(setup, schedule);
    size_t units = pycoll_units(call);
    int axes = grid ? grid->axes : 1;
    double before[PYCOLL_MAX_LANES + 1] = {0};
    for (int lane = 0; lane < schedule->lanes; lane++)
        before[lane + 1] =
            before[lane] +
            (weighted ? schedule->entry->lane_weight(setup, call, schedule, lane) : 1);

    size_t begin = 0;
    for (int lane = 0; lane < schedule->lanes; lane++) {
        size_t end = lane + 1 == schedule->lanes
                         ? units
                         : (size_t)((double)units * before[lane + 1] / before[schedule->lanes]);
        schedule->lane[lane] =
            (pycoll_lane){lane % axes, lane < axes ? 1 : -1, {begin, end - begin}};
        begin = end;
    }
}

void pycoll_cut_whole(size_t units, pycoll_schedule *schedule) {
    schedule->lane[0] = (pycoll_lane){.direction = 1, .range = {0, units}};
    schedule->window = 1;
    schedule->fragment = schedule->chunk = units;
}

/* A pipeline of n bytes in chunks of c takes (n/c + depth - 1)(overhead + c/rate), which is least
 * at c = sqrt(n x overhead x rate / (depth - 1)). */
static double best_chunk_bytes(const pycoll_setup *setup, int depth, double bytes,
                               size_t call_bytes) {
    const pycoll_machine *machine = &setup->machine;
    if (depth <= 1)
        return bytes;
    double scale = bytes * machine->link_bytes_per_s / (depth - 1);
    if (call_bytes <= EAGER_BACKLOG * machine->eager_bytes)
        return sqrt(scale * machine->latency_s);
    /* Nothing holds back the source of eager messages, and it would flood the next node. */
    return fmax(sqrt(scale * (machine->latency_s + machine->rendezvous_s)),
                (double)machine->eager_bytes + 256);
}

/* The room that the scales of `units` take, in units of the stage. */
static size_t room_for_scales(const pycoll_setup *setup, const pycoll_call *call,
                              const pycoll_schedule *schedule, size_t units) {
    if (!pycoll_needs_scales(setup, call, schedule))
        return 0;
    return pycoll_ceil_div(units * pycoll_unit_bytes(call, PYCOLL_SCALES),
                           pycoll_unit_bytes(call, PYCOLL_STAGE));
}

/* The longest message for which a slot's inbox and stage fit its `room`, in units. */
static size_t longest_message(const pycoll_setup *setup, const pycoll_call *call,
                              const pycoll_schedule *schedule, pycoll_fragment_shape shape,
                              size_t room) {
    size_t staged = shape.messages * (size_t)pycoll_leaders(setup, schedule);
    size_t scales = room_for_scales(setup, call, schedule, staged);
    if (schedule->unstaged)
        return LONGEST_PIECE_BYTES;
    if (!pycoll_is_staged(setup, call, schedule) && !schedule->entry->adds_once)
        staged = 0;
    else if (pycoll_stage_is_compact(setup, call, schedule))
        staged = shape.staged && setup->embedding->most_local == 1 ? shape.staged : shape.messages;
    bool only_copies =
        call->collective == PYCOLL_ALLGATHER && pycoll_ends_at_owners(setup, schedule);
    return pycoll_max(1, room / (staged + scales + (only_copies ? 0 : shape.operands)));
}

static size_t longest_fragment(const pycoll_setup *setup, const pycoll_call *call,
                               const pycoll_schedule *schedule, pycoll_fragment_shape shape,
                               size_t message, size_t room) {
    size_t ranks = (size_t)setup->embedding->ranks;
    size_t whole = message * shape.messages * (size_t)pycoll_leaders(setup, schedule);
    if (schedule->unstaged)
        return message;
    if (!pycoll_has_parts(call))
        return whole;
    /* Very uneven parts allow longer fragments, even if all the pieces were in one message. */
    size_t lopsided =
        pycoll_min(whole, room / (1 + room_for_scales(setup, call, schedule, 1) + shape.operands));
    if (call->total == 0 || lopsided <= ranks)
        return pycoll_max(1, whole / ranks);
    return pycoll_max(whole / ranks, pycoll_max(1, (size_t)((double)(lopsided - ranks) /
                                                            pycoll_parts_in_unit(setup, call))));
}

/* Give each lane `window` slots of at least `fragments` fragments, and price the result. */
static void cut(const pycoll_setup *setup, const pycoll_call *call, size_t window, size_t fragments,
                size_t chunk_bytes, pycoll_schedule *schedule) {
    /* Slots in step all wait for the largest share, so unequal shares need slots out of it. */
    share_lanes(setup, call, fragments > 1 && schedule->entry->lane_weight, schedule);
    size_t lane_units = 0;
    for (int lane = 0; lane < schedule->lanes; lane++)
        lane_units = pycoll_max(lane_units, schedule->lane[lane].range.count);

    size_t unit_bytes = pycoll_wire_unit_bytes(setup, call, schedule);
    double parts = pycoll_parts_in_unit(setup, call);
    size_t leaders = (size_t)pycoll_leaders(setup, schedule);
    size_t room = PYCOLL_SCRATCH_BYTES / (window * (size_t)schedule->lanes) / unit_bytes;
    size_t chunk = chunk_bytes ? pycoll_max(1, chunk_bytes / unit_bytes) : SIZE_MAX;
    pycoll_fragment_shape shape = schedule->entry->shape(setup, schedule);
    size_t message = pycoll_min(chunk, longest_message(setup, call, schedule, shape, room));

    schedule->window = (int)window;
    schedule->fragment = pycoll_min(longest_fragment(setup, call, schedule, shape, message, room),
                                    pycoll_ceil_div(lane_units, window * fragments));
    schedule->chunk = message;
    if (chunk_bytes == 0) {
        double unit = parts * (double)unit_bytes;
        double best = best_chunk_bytes(setup, shape.depth,
                                       (double)schedule->fragment * unit / (double)leaders,
                                       (size_t)((double)pycoll_units(call) * unit));
        schedule->chunk = pycoll_min(message, pycoll_max(1, (size_t)best / unit_bytes));
    }
    schedule->seconds = pycoll_cost(setup, call, schedule);
}

static size_t fragments_in_slot(const pycoll_schedule *schedule) {
    size_t most = 0;
    for (int lane = 0; lane < schedule->lanes; lane++)
        most = pycoll_max(most, schedule->lane[lane].range.count);
    return pycoll_ceil_div(most, schedule->fragment * (size_t)schedule->window);
}

/* Messages of a given size. A link idles whenever all its slots are held up elsewhere, so short
 * messages get many slots. */
void pycoll_cut_into_chunks(const pycoll_setup *setup, const pycoll_call *call, size_t widest,
                            size_t chunk_bytes, pycoll_schedule *schedule) {
    size_t window = pycoll_max(PYCOLL_USUAL_WINDOW, LANE_BYTES_IN_FLIGHT / chunk_bytes);
    cut(setup, call, 1, 1, chunk_bytes, schedule);
    size_t fragments = fragments_in_slot(schedule);
    window = pycoll_min(pycoll_min(window, WIDEST_CHUNKED_WINDOW), pycoll_min(widest, fragments));
    if (window > 1)
        cut(setup, call, window, fragments > window ? 2 : 1, chunk_bytes, schedule);
}

/* More fragments overlap more, and cost more messages. Real messages never cost less than the model
 * says, so a finer cut has to be clearly better. */
static void cut_cheapest(const pycoll_setup *setup, const pycoll_call *call, size_t widest,
                         pycoll_schedule *best) {
    const double clearly = 0.98;
    cut(setup, call, 1, 1, 0, best);
    pycoll_schedule trial = *best;
    for (size_t window = 2; window <= widest; window *= 2) {
        double coarser_s = INFINITY;
        for (size_t fragments = 2; fragments * window * (size_t)best->lanes <= pycoll_units(call);
             fragments = 2 * fragments_in_slot(&trial)) {
            cut(setup, call, window, fragments, 0, &trial);
            if (trial.seconds < clearly * best->seconds)
                *best = trial;
            if (trial.seconds >= clearly * coarser_s || trial.seconds > 2 * best->seconds)
                break;
            coarser_s = trial.seconds;
        }
    }
}

static void cut_pipeline(const pycoll_setup *setup, const pycoll_call *call,
                         pycoll_schedule *schedule) {
    size_t chunk_bytes = setup->chunk_bytes ? setup->chunk_bytes : setup->machine.chunk_bytes;
    size_t widest = (size_t)(pycoll_most_slots(setup) / schedule->lanes);
    if (chunk_bytes > 0)
        pycoll_cut_into_chunks(setup, call, widest, chunk_bytes, schedule);
    else
        cut_cheapest(setup, call, pycoll_min(widest, PYCOLL_USUAL_WINDOW), schedule);
}

/* An allgather can skip the stage if few enough pieces make up a message to be listed in a step.
 * Even ones can be counted out over several passes. */
static bool may_skip_stage(const pycoll_setup *setup, const pycoll_call *call,
                           const pycoll_schedule *schedule) {
    const pycoll_embedding *embedding = setup->embedding;
    if (call->collective != PYCOLL_ALLGATHER || !schedule->entry->sends_whole_pieces ||
        embedding->most_local > 1)
        return false;
    size_t messages = schedule->entry->shape(setup, schedule).messages;
    return call->total == 0 || (size_t)embedding->nodes <= PYCOLL_PIECES_AT_ONCE * messages;
}

void pycoll_cut_pipeline(const pycoll_setup *setup, const pycoll_call *call,
                         pycoll_schedule *schedule) {
    pycoll_schedule unstaged = *schedule;
    cut_pipeline(setup, call, schedule);
    if (!may_skip_stage(setup, call, schedule))
        return;
    unstaged.unstaged = true;
    cut_pipeline(setup, call, &unstaged);
    if (unstaged.seconds <= schedule->seconds)
        *schedule = unstaged;
}
