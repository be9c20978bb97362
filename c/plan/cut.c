#include "plan/cut.h"

#include "plan/ahead.h"
#include "plan/cost.h"
#include "plan/cursor.h"
#include "plan/phase.h"
#include "plan/sums.h"

#include <math.h>

enum {
    WIDEST_WINDOW = 6,
    WIDEST_CHUNKED_WINDOW = 16,
    LANE_BYTES_IN_FLIGHT = 1 << 20,
    LONGEST_PIECE_BYTES = 4 << 20, /* where no scratch limits it: a step should show progress */
    SEGMENT_MESSAGE_COSTS = 54,
    LEAST_SEGMENT_BYTES = 64 << 10,
    EAGER_BACKLOG = 8 /* in messages of the largest eager size */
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

/* A slot's share of the scratch space, in units, without what a phase within a node takes: an
 * inbox, and for pieces of parts a place to gather them. */
static size_t room_in_slot(const pycoll_setup *setup, const pycoll_call *call,
                           const pycoll_schedule *schedule, int banks) {
    size_t bytes =
        pycoll_scratch_budget_bytes(setup) / (size_t)(banks * schedule->window * schedule->lanes);
    if (setup->embedding->most_local > 1) {
        size_t buffers = call->collective == PYCOLL_REDUCE_SCATTER ? 2 : 1;
        bytes -= pycoll_min(buffers * pycoll_mailbox_buffer_bytes(setup), 3 * bytes / 4);
    }
    return bytes / pycoll_wire_unit_bytes(setup, call, schedule);
}

/* In messages. The whole share stands in if that is smaller, unless short sums are passed on. */
static size_t compact_stage(const pycoll_setup *setup, const pycoll_call *call,
                            const pycoll_schedule *schedule, pycoll_fragment_shape shape,
                            size_t laps) {
    size_t share = laps * shape.messages, compact = shape.staged + (laps > 1 ? laps : 0);
    if (shape.staged == 0 || setup->embedding->most_local > 1)
        return share * (size_t)pycoll_planned_domains(setup, call, schedule);
    return schedule->short_sums ? compact : pycoll_min(compact, share);
}

/* The longest message for which a slot's inbox and stage fit its `room`, in units, if the first
 * phase's blocks are `laps` messages long. */
static size_t longest_message(const pycoll_setup *setup, const pycoll_call *call,
                              const pycoll_schedule *schedule, pycoll_fragment_shape shape,
                              size_t laps, size_t room) {
    size_t staged = laps * shape.messages * (size_t)pycoll_leaders(setup, schedule);
    size_t scales = room_for_scales(setup, call, schedule, staged);
    if (schedule->unstaged)
        return LONGEST_PIECE_BYTES;
    if (!pycoll_is_staged(setup, call, schedule) && !schedule->entry->adds_once)
        staged = 0;
    else if (pycoll_stage_is_compact(setup, call, schedule))
        staged = compact_stage(setup, call, schedule, shape, laps);
    bool only_copies =
        call->collective == PYCOLL_ALLGATHER && pycoll_ends_at_owners(setup, schedule);
    return pycoll_max(1, room / (staged + scales + (only_copies ? 0 : shape.operands)));
}

static size_t longest_fragment(const pycoll_setup *setup, const pycoll_call *call,
                               const pycoll_schedule *schedule, pycoll_fragment_shape shape,
                               size_t block, size_t room) {
    size_t ranks = (size_t)setup->embedding->ranks;
    size_t whole = block * shape.messages * (size_t)pycoll_leaders(setup, schedule);
    if (schedule->unstaged)
        return block;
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

/* The short messages of a later axis queue behind the long ones of other lanes, so those should be
 * no longer than it takes to hide their own cost. If each takes a link 54 times as long as it takes
 * a core, the messages of six links take a ninth of that core. On Fugaku that is 500 KiB. */
static size_t longest_segment_bytes(const pycoll_machine *machine) {
    double core_s = machine->message_s + machine->rendezvous_core_s;
    double bytes = SEGMENT_MESSAGE_COSTS * core_s * machine->link_bytes_per_s;
    return (size_t)fmin(fmax(bytes, LEAST_SEGMENT_BYTES), PYCOLL_MAX_MESSAGE_BYTES);
}

static bool goes_in_laps(const pycoll_setup *setup, const pycoll_call *call,
                         const pycoll_schedule *schedule) {
    return schedule->entry->has_segments && !schedule->unstaged &&
           pycoll_stage_is_compact(setup, call, schedule);
}

/* A narrow window suits a lone call, but leaves links idle that later calls could fill. Those get
 * slots of their own, as far as the scratch space holds them with the same cut. One lane is left
 * out: it is chosen for short calls, which are quickest on the one slot that stays in the cache. */
static int count_banks(const pycoll_setup *setup, const pycoll_call *call,
                       const pycoll_schedule *schedule, pycoll_fragment_shape shape, size_t laps) {
    int widest =
        (int)pycoll_min(PYCOLL_USUAL_WINDOW, (size_t)(pycoll_most_slots(setup) / schedule->lanes));
    for (int banks = schedule->lanes > 1 ? widest / schedule->window : 1; banks > 1; banks--) {
        size_t room = room_in_slot(setup, call, schedule, banks);
        size_t message = longest_message(setup, call, schedule, shape, laps, room);
        if (message >=
                pycoll_max(schedule->segment, pycoll_min(schedule->chunk, schedule->fragment)) &&
            longest_fragment(setup, call, schedule, shape, laps * message, room) >=
                schedule->fragment)
            return banks;
    }
    return 1;
}

/* One way to cut the lanes. */
typedef struct {
    size_t window;
    size_t fragments;   /* in a slot, unless the scratch space makes them more */
    size_t laps;        /* the most messages that a block takes */
    size_t chunk_bytes; /* 0 if the size of a message is free */
} pattern;

/* A lane's slots are shared among its long phases, of which an allreduce has two, and all its
 * short ones. Two fragments make no pipeline, and are better left side by side. */
static int most_abreast(const pycoll_call *call, pattern wanted) {
    size_t roles = call->collective == PYCOLL_ALLREDUCE ? 3 : 2;
    if (wanted.window == 1 || wanted.window * wanted.fragments <= 2 || wanted.chunk_bytes > 0)
        return 0;
    return wanted.window < 2 * roles ? 1 : 2;
}

static void pace(const pycoll_setup *setup, const pycoll_call *call, pattern wanted,
                 pycoll_schedule *schedule) {
    pycoll_pacing pacing = pycoll_wanted_pacing(setup, call, schedule);
    schedule->abreast = pacing == PYCOLL_IN_FILE ? most_abreast(call, wanted) : 0;
    /* A slot that is held costs nothing only if another of its lane keeps the link busy. Without
     * one, lanes on unlike axes still wait before their last, long messages, as those would hold up
     * another's many short ones. */
    bool owns_node = setup->embedding->most_local == 1, has_spare = wanted.window > 1 && owns_node;
    if (pacing == PYCOLL_IN_FILE && owns_node && !has_spare && call->collective == PYCOLL_ALLREDUCE)
        pacing = PYCOLL_END_TOGETHER;
    if ((pacing == PYCOLL_IN_FILE && schedule->abreast == 0) ||
        (pacing == PYCOLL_IN_STEP && !has_spare))
        pacing = PYCOLL_START_TOGETHER;
    schedule->pacing = pacing;
}

/* Cut a schedule and price it. Returns whether the scratch space has made its fragments more. */
static bool cut(const pycoll_setup *setup, const pycoll_call *call, pattern wanted,
                pycoll_schedule *schedule) {
    schedule->looks_ahead = schedule->results_in_scratch = false;
    pace(setup, call, wanted, schedule);
    /* Slots that are all in one phase wait for the lane with the largest share. So shares are only
     * unequal where the slots are spread over the phases. */
    share_lanes(setup, call,
                (wanted.fragments > 1 || schedule->abreast) && schedule->entry->lane_weight,
                schedule);
    size_t lane_units = 0;
    for (int lane = 0; lane < schedule->lanes; lane++)
        lane_units = pycoll_max(lane_units, schedule->lane[lane].range.count);

    schedule->window = (int)wanted.window;
    size_t unit_bytes = pycoll_wire_unit_bytes(setup, call, schedule);
    double parts = pycoll_parts_in_unit(setup, call);
    size_t leaders = (size_t)pycoll_leaders(setup, schedule);
    size_t room = room_in_slot(setup, call, schedule, 1), chunk_bytes = wanted.chunk_bytes;
    size_t chunk = chunk_bytes ? pycoll_max(1, chunk_bytes / unit_bytes) : SIZE_MAX;
    if (chunk_bytes == 0 && goes_in_laps(setup, call, schedule))
        chunk = longest_segment_bytes(&setup->machine) / unit_bytes;
    pycoll_fragment_shape shape = schedule->entry->shape(setup, schedule);
    size_t message =
        pycoll_min(chunk, longest_message(setup, call, schedule, shape, wanted.laps, room));
    size_t longest = longest_fragment(setup, call, schedule, shape, wanted.laps * message, room);
    size_t asked = pycoll_ceil_div(lane_units, wanted.window * wanted.fragments);

    schedule->fragment = pycoll_min(longest, asked);
    schedule->segment = wanted.laps > 1 ? message : 0;
    schedule->chunk = message;
    if (chunk_bytes == 0) {
        double unit = parts * (double)unit_bytes;
        double best = best_chunk_bytes(setup, shape.depth,
                                       (double)schedule->fragment * unit / (double)leaders,
                                       (size_t)((double)pycoll_units(call) * unit));
        schedule->chunk = pycoll_min(message, pycoll_max(1, (size_t)best / unit_bytes));
    }
    schedule->banks = count_banks(setup, call, schedule, shape, wanted.laps);
    schedule->seconds = pycoll_cost(setup, call, schedule);
    if (schedule->abreast > 1) { /* one abreast leaves more slots to the short phases */
        pycoll_schedule single = *schedule;
        single.abreast = 1;
        single.seconds = pycoll_cost(setup, call, &single);
        if (single.seconds < schedule->seconds)
            *schedule = single;
    }
    pycoll_consider_looking_ahead(setup, call, schedule);
    return longest < asked;
}

/* More laps let a fragment grow, until it is as long as wanted or the stage fills the room. */
static void cut_in_best_laps(const pycoll_setup *setup, const pycoll_call *call, size_t window,
                             size_t fragments, pycoll_schedule *best) {
    bool is_cramped = cut(setup, call, (pattern){window, fragments, 1, 0}, best);
    if (!goes_in_laps(setup, call, best))
        return;
    pycoll_schedule trial = *best;
    for (size_t laps = 2, shorter = 0; is_cramped && trial.fragment > shorter;
         laps += (laps + 1) / 2) {
        shorter = trial.fragment;
        is_cramped = cut(setup, call, (pattern){window, fragments, laps, 0}, &trial);
        if (trial.seconds < best->seconds)
            *best = trial;
        if (laps == 2) /* the stage has just had to make room for a whole block */
            shorter = 0;
    }
}

/* Messages of a given size. A link idles whenever all its slots are held up elsewhere, so short
 * messages get many slots. */
void pycoll_cut_into_chunks(const pycoll_setup *setup, const pycoll_call *call, size_t widest,
                            size_t chunk_bytes, pycoll_schedule *schedule) {
    size_t window = pycoll_max(PYCOLL_USUAL_WINDOW, LANE_BYTES_IN_FLIGHT / chunk_bytes);
    cut(setup, call, (pattern){1, 1, 1, chunk_bytes}, schedule);
    size_t fragments = pycoll_most_fragments_in_slot(schedule);
    window = pycoll_min(pycoll_min(window, WIDEST_CHUNKED_WINDOW), pycoll_min(widest, fragments));
    if (window > 1)
        cut(setup, call, (pattern){window, fragments > window ? 2 : 1, 1, chunk_bytes}, schedule);
}

/* More fragments overlap more, and cost more messages. Real messages never cost less than the model
 * says, so a finer cut has to be clearly better. */
static void cut_cheapest(const pycoll_setup *setup, const pycoll_call *call, size_t widest,
                         pycoll_schedule *best) {
    const double clearly = 0.98, hopelessly = 1.5;
    double rival_s = best->rival_s;
    cut_in_best_laps(setup, call, 1, 1, best);
    pycoll_schedule trial = *best;
    if (best->seconds > hopelessly * rival_s) { /* a usual window has most of a pipeline's gain */
        cut_in_best_laps(setup, call, pycoll_min(widest, PYCOLL_USUAL_WINDOW), 1, &trial);
        if (trial.seconds > hopelessly * rival_s) {
            *best = trial.seconds < best->seconds ? trial : *best;
            return;
        }
    }
    for (size_t window = 2; window <= widest; window += window < PYCOLL_USUAL_WINDOW ? 1 : 2) {
        /* A second slot abreast is all that a wider window than usual can gain. */
        bool goes_in_file = pycoll_wanted_pacing(setup, call, best) == PYCOLL_IN_FILE;
        bool may_gain = best->window > 1 && goes_in_file;
        if (window * (size_t)best->lanes > pycoll_units(call) ||
            (window > PYCOLL_USUAL_WINDOW && !may_gain))
            break;
        cut_in_best_laps(setup, call, window, 1, &trial);
        /* While blocks go in segments, a wider window hardly adds messages. */
        if (trial.seconds < (trial.segment > 0 ? 1 : clearly) * best->seconds)
            *best = trial;
        /* More messages will be no better, unless they let the slots go in file. */
        if (trial.seconds > hopelessly * best->seconds && !goes_in_file)
            break;
        double coarser_s = INFINITY;
        for (size_t fragments = 2; fragments * window * (size_t)best->lanes <= pycoll_units(call);
             fragments = pycoll_max(fragments, pycoll_most_fragments_in_slot(&trial)) * 3 / 2) {
            cut_in_best_laps(setup, call, window, fragments, &trial);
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
    if (setup->machine.cores_copy && setup->chunk_bytes == 0)
        widest = 1; /* further slots would only crowd the cache */
    if (chunk_bytes > 0)
        pycoll_cut_into_chunks(setup, call, widest, chunk_bytes, schedule);
    else
        cut_cheapest(setup, call, pycoll_min(widest, WIDEST_WINDOW), schedule);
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
    unstaged.rival_s = fmin(unstaged.rival_s, schedule->seconds);
    cut_pipeline(setup, call, &unstaged);
    if (unstaged.seconds <= schedule->seconds)
        *schedule = unstaged;
}
