/* Run the plans of all ranks in one process, on real data and through the real slots and kernels.
 *
 * Every buffer is allocated at the size that the planner asks for, so that a sanitizer sees any
 * step that strays. */
#include "exec/slot.h"

#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 32, MOST_TRANSFERS = 64 };

typedef struct {
    pycoll_operation operation;
    pycoll_slot *slot;
    char *scratch;
    bool running;
    bool sending[MOST_TRANSFERS],
        receiving[MOST_TRANSFERS]; /* these have yet to meet their match */
    int unmatched;
} rank_state;

static rank_state ranks[MOST_RANKS];

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes ? bytes : 1);
    assert(memory);
    return memset(memory, 0x55, bytes);
}

static void start_step(rank_state *rank) {
    const pycoll_exchange *exchange = &rank->slot->exchange;
    rank->running = pycoll_cursor_next(&rank->slot->cursor, &rank->slot->step);
    if (!rank->running)
        return;
    pycoll_slot_address(rank->slot);
    rank->unmatched = exchange->sends + exchange->receives;
    for (int at = 0; at < MOST_TRANSFERS; at++)
        rank->sending[at] = rank->receiving[at] = true;
}

/* Hand over each message whose receive is posted, as a rendezvous does. */
static bool deliver(rank_state *rank) {
    bool moved = false;
    for (int at = 0; at < rank->slot->exchange.sends; at++) {
        const pycoll_message *send = &rank->slot->exchange.send[at];
        rank_state *peer = &ranks[send->peer];
        const pycoll_exchange *theirs = &peer->slot->exchange;
        for (int to = 0; rank->sending[at] && peer->running && to < theirs->receives; to++) {
            if (!peer->receiving[to] || theirs->receive[to].peer != rank - ranks)
                continue;
            assert(theirs->receive[to].bytes == send->bytes);
            memcpy(theirs->receive[to].data, send->data, send->bytes);
            rank->sending[at] = peer->receiving[to] = false;
            rank->unmatched--;
            peer->unmatched--;
            moved = true;
        }
    }
    return moved;
}

static void run_slot(int count, int slot) {
    for (rank_state *rank = ranks; rank < ranks + count; rank++) {
        rank->slot->index = slot;
        pycoll_slot_begin(rank->slot, &rank->operation, rank->scratch);
        start_step(rank);
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (rank_state *rank = ranks; rank < ranks + count; rank++) {
            moved |= rank->running && deliver(rank);
            if (rank->running && rank->unmatched == 0) {
                pycoll_slot_apply(rank->slot, 0, 1);
                start_step(rank);
                moved = true;
            }
        }
    }
    for (int at = 0; at < count; at++)
        assert(!ranks[at].running && "deadlock");
}

/* Small whole numbers: their float32 sums are exact, but their bfloat16 sums are not. */
static float input_of(const pycoll_call *call, int rank, size_t index) {
    if (call->sums == PYCOLL_NARROW) /* smaller still, so that those are exact too */
        return (float)((index * 5 + (size_t)rank * 3 + index * (size_t)rank) % 11);
    /* A term would be lost under the scale of another element. */
    float unit = call->sums == PYCOLL_REPRODUCIBLE && index % 7 % 2 ? 0x1p-60F : 1;
    return unit * (float)((index * 37 + (size_t)rank * 101 + index * (size_t)rank) % 251);
}

static void store(pycoll_dtype dtype, char *array, size_t index, float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    uint16_t rounded = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    size_t bytes = pycoll_dtype_bytes(dtype);
    memcpy(array + index * bytes, dtype == PYCOLL_BFLOAT16 ? (void *)&rounded : &number, bytes);
}

/* Where each rank's part starts, in elements and in bytes. */
static size_t starts[MOST_RANKS + 1], offsets[MOST_RANKS + 1];

static void divide(pycoll_call *call, int workers, bool evenly) {
    for (int rank = 0; rank < workers; rank++) {
        starts[rank + 1] = starts[rank] + call->count * (evenly ? 1 : (size_t)(rank * 5 + 2) % 4);
        offsets[rank + 1] = starts[rank + 1] * pycoll_dtype_bytes(call->dtype);
    }
    pycoll_call_measure_parts(call, offsets, workers);
}

static float output_of(const pycoll_call *call, int workers, int rank, size_t index) {
    if (call->collective == PYCOLL_BROADCAST)
        return input_of(call, call->root, index);
    for (int owner = 0; call->collective == PYCOLL_ALLGATHER; owner++)
        if (index < starts[owner + 1])
            return input_of(call, owner, index - starts[owner]);
    if (call->collective == PYCOLL_REDUCE_SCATTER)
        index += starts[rank];
    float sum = 0;
    for (int other = 0; other < workers; other++)
        sum += input_of(call, other, index);
    return call->op == PYCOLL_AVG ? sum / (float)workers : sum;
}

static size_t count_in(pycoll_buffer buffer, const pycoll_call *call, int workers, int rank) {
    if (rank >= workers ||
        (call->collective == PYCOLL_REDUCE && buffer == PYCOLL_OUT && rank != call->root))
        return 0;
    bool has_all =
        call->collective == (buffer == PYCOLL_IN ? PYCOLL_REDUCE_SCATTER : PYCOLL_ALLGATHER);
    return has_all ? starts[workers] : starts[rank + 1] - starts[rank];
}

static void prepare(rank_state *rank, pycoll_plan plan) {
    const pycoll_call *call = &plan.call;
    pycoll_operation *operation = &rank->operation;
    int workers = plan.setup->embedding->ranks, capacity = pycoll_step_capacity(plan.setup);
    size_t bytes = pycoll_dtype_bytes(call->dtype);
    size_t given = count_in(PYCOLL_IN, call, workers, plan.rank);
    char *in = allocate(given * bytes);
    assert(capacity <= MOST_TRANSFERS);

    if (call->total > 0)
        *(pycoll_call_reduces(call) ? &plan.in_offsets : &plan.out_offsets) = offsets;
    *operation =
        (pycoll_operation){.plan = plan,
                           .recipe = pycoll_recipe_of(&plan),
                           .in = in,
                           .out = allocate(count_in(PYCOLL_OUT, call, workers, plan.rank) * bytes)};
    rank->slot = pycoll_slot_create(0, 0, capacity);
    rank->scratch = allocate(pycoll_scratch_bytes(&operation->recipe.scratch));
    for (size_t index = 0; index < given; index++)
        store(call->dtype, in, index, input_of(call, plan.rank, index));
    if (call->collective == PYCOLL_BROADCAST) /* its one buffer is both */
        memcpy(operation->out, in, given * bytes);
}

static void release(rank_state *rank) {
    free(rank->slot);
    free(rank->scratch);
    free((void *)rank->operation.in);
    free(rank->operation.out);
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
        const char *out = ranks[rank].operation.out;
        for (size_t index = 0; index < count_in(PYCOLL_OUT, &call, workers, rank); index++) {
            char expected[sizeof(float)];
            store(call.dtype, expected, 0, output_of(&call, workers, rank, index));
            right &= memcmp(out + index * bytes, expected, bytes) == 0;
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
        {.dtype = PYCOLL_FLOAT32, .op = PYCOLL_AVG, .count = 29, .sums = PYCOLL_REPRODUCIBLE},
        {.dtype = PYCOLL_FLOAT32, .op = PYCOLL_SUM, .count = 43, .sums = PYCOLL_NARROW},
    };
    int failures = 0;
    for (int collective = PYCOLL_ALLREDUCE; collective <= PYCOLL_REDUCE; collective++) {
        for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++) {
            pycoll_call call = kinds[kind];
            call.collective = (pycoll_collective)collective;
            if ((call.sums != PYCOLL_ACCURATE && !pycoll_call_reduces(&call)) ||
                (call.sums == PYCOLL_NARROW && setup->embedding->nodes == 1))
                continue;
            call.root = pycoll_call_has_root(&call) ? setup->embedding->ranks / 2 : 0;
            int forms =
                collective == PYCOLL_REDUCE_SCATTER || collective == PYCOLL_ALLGATHER ? 2 : 1;
            for (int form = 0; form < forms; form++) {
                divide(&call, setup->embedding->ranks, form == 0);
                failures += check_call(setup, topology, call);
            }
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
