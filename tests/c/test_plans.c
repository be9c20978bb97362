/* Run the plans of all ranks in one process, on real data and through the real kernels.
 *
 * Every buffer is allocated at exactly the size that the planner asks for, so that a sanitizer sees
 * any step that strays. */
#include "plan/plan.h"

#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 32, MOST_TRANSFERS = 64 };

typedef struct {
    pycoll_plan plan;
    char *buffer[PYCOLL_BUFFERS];
    char *inbox;
    size_t inbox_bytes;
    pycoll_cursor cursor;
    pycoll_step step;
    bool running;
    /* Where each receive of the step lands, and which transfers have yet to meet their match. */
    char *landing[MOST_TRANSFERS];
    bool sending[MOST_TRANSFERS], receiving[MOST_TRANSFERS];
    int unmatched;
} rank_state;

static rank_state ranks[MOST_RANKS];

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes ? bytes : 1);
    assert(memory);
    return memset(memory, 0x55, bytes);
}

static size_t unit_bytes(const rank_state *rank, pycoll_buffer buffer) {
    return pycoll_unit_bytes(&rank->plan.call, buffer);
}

static char *address(const rank_state *rank, pycoll_buffer buffer, size_t offset) {
    return rank->buffer[buffer] + offset * unit_bytes(rank, buffer);
}

static pycoll_form form_of(pycoll_buffer buffer) {
    return buffer == PYCOLL_STAGE ? PYCOLL_PARTIAL : PYCOLL_VALUE;
}

static void start_step(rank_state *rank) {
    const pycoll_step *step = &rank->step;
    size_t inbox_used = 0;
    rank->running = pycoll_cursor_next(&rank->cursor, &rank->step);
    if (!rank->running)
        return;
    rank->unmatched = step->sends;
    for (int at = 0; at < step->sends; at++)
        rank->sending[at] = true;
    for (int at = 0; at < step->receives; at++) {
        const pycoll_transfer *receive = &step->receive[at];
        rank->receiving[at] = receive->peer != rank->plan.rank;
        rank->unmatched += rank->receiving[at];
        if (!rank->receiving[at]) {
            rank->landing[at] = address(rank, receive->buffer, receive->source);
        } else if (step->action == PYCOLL_COMBINE) {
            rank->landing[at] = rank->inbox + inbox_used;
            inbox_used += receive->count * unit_bytes(rank, step->from);
        } else {
            rank->landing[at] = address(rank, step->to, receive->offset);
        }
    }
    assert(inbox_used <= rank->inbox_bytes);
}

/* Hand over each message whose receive is posted, as a rendezvous does. */
static bool deliver(rank_state *rank) {
    bool moved = false;
    for (int at = 0; at < rank->step.sends; at++) {
        const pycoll_transfer *send = &rank->step.send[at];
        rank_state *peer = &ranks[send->peer];
        for (int to = 0; rank->sending[at] && peer->running && to < peer->step.receives; to++) {
            if (!peer->receiving[to] || peer->step.receive[to].peer != rank->plan.rank)
                continue;
            assert(peer->step.receive[to].count == send->count);
            memcpy(peer->landing[to], address(rank, send->buffer, send->offset),
                   send->count * unit_bytes(rank, send->buffer));
            rank->sending[at] = peer->receiving[to] = false;
            rank->unmatched--;
            peer->unmatched--;
            moved = true;
        }
    }
    return moved;
}

static void finish_step(rank_state *rank) {
    const pycoll_step *step = &rank->step;
    const pycoll_call *call = &rank->plan.call;
    pycoll_reduction reduction = {call->dtype, call->op,
                                  .ranks = rank->plan.setup->embedding->ranks};
    if (!pycoll_call_reduces(call)) /* some allgathers fold their bytes with zeros */
        reduction = (pycoll_reduction){PYCOLL_UINT8, PYCOLL_BOR, .ranks = 1};

    for (int at = 0, run = 1; at < step->receives; at += run) {
        const pycoll_transfer *receive = &step->receive[at];
        char *target = address(rank, step->to, receive->offset);
        for (run = 1; at + run < step->receives && receive[run].offset == receive->offset; run++) {
        }
        if (step->action == PYCOLL_COMBINE)
            pycoll_reduce(&reduction, target, form_of(step->to),
                          (const void *const *)&rank->landing[at], (size_t)run, form_of(step->from),
                          receive->count);
        else if (step->action == PYCOLL_CLEAR)
            memset(target, 0, receive->count * unit_bytes(rank, step->to));
        else
            memmove(target, rank->landing[at], receive->count * unit_bytes(rank, step->to));
    }
}

static void run_slot(int count, int slot) {
    for (int at = 0; at < count; at++) {
        pycoll_cursor_start(&ranks[at].cursor, &ranks[at].plan, slot);
        start_step(&ranks[at]);
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (rank_state *rank = ranks; rank < ranks + count; rank++) {
            moved |= rank->running && deliver(rank);
            if (rank->running && rank->unmatched == 0) {
                finish_step(rank);
                start_step(rank);
                moved = true;
            }
        }
    }
    for (int at = 0; at < count; at++)
        assert(!ranks[at].running && "deadlock");
}

/* Small whole numbers: their float32 sums are exact, but their bfloat16 sums are not. */
static float input_of(int rank, size_t index) {
    return (float)((index * 37 + (size_t)rank * 101 + index * (size_t)rank) % 251);
}

static void store(pycoll_dtype dtype, char *array, size_t index, float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    uint16_t rounded = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    size_t bytes = pycoll_dtype_bytes(dtype);
    memcpy(array + index * bytes, dtype == PYCOLL_BFLOAT16 ? (void *)&rounded : &number, bytes);
}

static float output_of(const pycoll_call *call, int workers, int rank, size_t index) {
    if (call->collective == PYCOLL_BROADCAST)
        return input_of(call->root, index);
    if (call->collective == PYCOLL_ALLGATHER)
        return input_of((int)(index / call->count), index % call->count);
    if (call->collective == PYCOLL_REDUCE_SCATTER)
        index += (size_t)rank * call->count;
    float sum = 0;
    for (int other = 0; other < workers; other++)
        sum += input_of(other, index);
    return call->op == PYCOLL_AVG ? sum / (float)workers : sum;
}

static size_t output_count(const pycoll_call *call, int workers, int rank) {
    if (call->collective == PYCOLL_REDUCE && rank != call->root)
        return 0;
    return call->count * (call->collective == PYCOLL_ALLGATHER ? (size_t)workers : 1);
}

static void prepare(rank_state *rank, pycoll_plan plan) {
    const pycoll_call *call = &plan.call;
    int workers = plan.setup->embedding->ranks, capacity = pycoll_step_capacity(plan.setup);
    size_t bytes = pycoll_dtype_bytes(call->dtype);
    size_t given = call->count * (call->collective == PYCOLL_REDUCE_SCATTER ? (size_t)workers : 1);
    pycoll_scratch scratch = pycoll_plan_scratch(&plan);
    assert(capacity <= MOST_TRANSFERS);

    rank->plan = plan;
    rank->step.send = allocate((size_t)capacity * sizeof(pycoll_transfer));
    rank->step.receive = allocate((size_t)capacity * sizeof(pycoll_transfer));
    rank->inbox = allocate(rank->inbox_bytes = scratch.inbox_bytes);
    rank->buffer[PYCOLL_STAGE] = allocate(scratch.stage_bytes);
    rank->buffer[PYCOLL_IN] = allocate(given * bytes);
    rank->buffer[PYCOLL_OUT] = allocate(
        plan.rank < workers ? output_count(call, workers, plan.rank) * bytes : scratch.stage_bytes);
    for (size_t index = 0; index < given; index++)
        store(call->dtype, rank->buffer[PYCOLL_IN], index, input_of(plan.rank, index));
    if (call->collective == PYCOLL_BROADCAST) /* its one buffer is both */
        memcpy(rank->buffer[PYCOLL_OUT], rank->buffer[PYCOLL_IN], given * bytes);
}

static void release(rank_state *rank) {
    free(rank->step.send);
    free(rank->step.receive);
    free(rank->inbox);
    for (int buffer = 0; buffer < PYCOLL_BUFFERS; buffer++)
        free(rank->buffer[buffer]);
}

static bool gives_exact_results(const pycoll_setup *setup, pycoll_call call,
                                const pycoll_schedule *schedule) {
    int workers = setup->embedding->ranks;
    int count = workers + (schedule->method == PYCOLL_BY_AGGREGATORS ? setup->aggregators : 0);
    size_t bytes = pycoll_dtype_bytes(call.dtype);
    bool right = true;
    assert(count <= MOST_RANKS);

    for (int rank = 0; rank < count; rank++)
        prepare(&ranks[rank], (pycoll_plan){setup, schedule, call, rank, NULL, NULL});
    for (int slot = 0; slot < schedule->lanes * schedule->window; slot++)
        run_slot(count, slot);
    for (int rank = 0; rank < workers; rank++) {
        for (size_t index = 0; index < output_count(&call, workers, rank); index++) {
            char expected[sizeof(float)];
            store(call.dtype, expected, 0, output_of(&call, workers, rank, index));
            right &= memcmp(ranks[rank].buffer[PYCOLL_OUT] + index * bytes, expected, bytes) == 0;
        }
    }
    for (int rank = 0; rank < count; rank++)
        release(&ranks[rank]);
    return right;
}

static const struct {
    const char *topology;
    int size;
    uint32_t left_out; /* a bit for each rank of the job that is not in the group */
    int aggregators;
} groups[] = {
    {"1", 1, 0, 0},
    {"1", 3, 0, 0},
    {"2", 2, 0, 0},
    {"2x2", 8, 0, 0},
    {"3", 9, 0x12, 0},
    {"5:mesh", 5, 0, 0},
    {"3x3:mesh", 9, 0x145, 0},
    {"4x3", 12, 0, 0},
    {"8", 8, 0xaa, 0},
    {"tofu:1x1x1x2x3x2", 12, 0, 0},
    {"tofu:2x1x1x2x3x2", 24, 0x20, 0},
    {"switch", 11, 0, 0},
    {"switch", 4, 0, 3},
    {"2", 4, 0, 1},
};

static int check_call(const pycoll_setup *setup, const char *topology, pycoll_call call) {
    pycoll_schedule candidates[PYCOLL_MAX_CANDIDATES];
    int count = pycoll_candidates(setup, &call, candidates), failures = 0;
    assert(count > 0);
    for (int at = 0; at < count; at++) {
        if (gives_exact_results(setup, call, &candidates[at]))
            continue;
        pycoll_text text = {0};
        pycoll_call_describe(&call, &text);
        printf("%s by %s is wrong on %s\n", text.chars, pycoll_method_name(candidates[at].method),
               topology);
        failures++;
    }
    return failures;
}

static int check_group(const pycoll_setup *setup, const char *topology) {
    static const pycoll_call kinds[] = {
        {.dtype = PYCOLL_FLOAT32, .op = PYCOLL_SUM, .algorithm = PYCOLL_AUTO, .count = 1},
        {.dtype = PYCOLL_FLOAT32, .op = PYCOLL_AVG, .algorithm = PYCOLL_RING, .count = 53},
        {.dtype = PYCOLL_BFLOAT16, .op = PYCOLL_SUM, .algorithm = PYCOLL_AUTO, .count = 101},
    };
    int failures = 0;
    for (int collective = PYCOLL_ALLREDUCE; collective <= PYCOLL_REDUCE; collective++) {
        for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++) {
            pycoll_call call = kinds[kind];
            call.collective = (pycoll_collective)collective;
            call.root = pycoll_call_has_root(&call) ? setup->embedding->ranks / 2 : 0;
            failures += check_call(setup, topology, call);
        }
    }
    return failures;
}

int main(void) {
    int failures = 0;
    for (size_t at = 0; at < sizeof groups / sizeof *groups; at++) {
        int members[MOST_RANKS], count = 0;
        for (int rank = 0; rank < groups[at].size; rank++)
            if (!(groups[at].left_out >> rank & 1))
                members[count++] = rank;

        pycoll_topology *whole = NULL, *placed = NULL;
        pycoll_embedding *embedding = NULL;
        if (pycoll_topology_parse(groups[at].topology, &whole) ||
            pycoll_topology_select(whole, groups[at].size, members, count, &placed) ||
            pycoll_embed(placed, &embedding)) {
            puts(pycoll_last_error());
            return 1;
        }
        pycoll_setup setup = {
            .embedding = embedding, .chunk_bytes = 48, .aggregators = groups[at].aggregators};
        pycoll_machine_fugaku(&setup.machine);
        failures += check_group(&setup, groups[at].topology);

        pycoll_embedding_free(embedding);
        pycoll_topology_free(placed);
        pycoll_topology_free(whole);
    }
    return failures != 0;
}
