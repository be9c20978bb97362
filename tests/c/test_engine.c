/* Every call gives the right values, however the network delays and reorders its messages. */
#include "job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *topology;
    int ranks, aggregators;
    pycoll_algorithm algorithm;
    size_t count;
} job_shape;

enum { ROOT = 1 };

/* One call's buffers, each with room for a part from every rank. */
typedef struct {
    pycoll_call call;
    int32_t *in, *out;
    pycoll_request *request;
} pending_call;

/* Each rank has a bit of its own, so a lost or repeated one changes the sum. */
static int32_t value_of(int rank, size_t index) {
    return (int32_t)(index % 251 + 1) << rank;
}

static int32_t expected(const pycoll_call *call, int rank, int ranks, size_t index) {
    int32_t everyone = (1 << ranks) - 1;
    size_t own = (size_t)rank * call->count;
    int sender = (int)(index / call->count);
    switch (call->collective) {
    case PYCOLL_REDUCE_SCATTER:
        return value_of(0, own + index) * everyone;
    case PYCOLL_ALLGATHER:
    case PYCOLL_GATHER:
        return value_of(sender, index % call->count);
    case PYCOLL_BROADCAST:
        return value_of(ROOT, index);
    case PYCOLL_SCATTER:
        return value_of(ROOT, own + index);
    case PYCOLL_ALLTOALL:
        return value_of(sender, own + index % call->count);
    default:
        return value_of(0, index) * everyone;
    }
}

static size_t results(const pycoll_call *call, int rank, int ranks) {
    pycoll_collective collective = call->collective;
    if ((collective == PYCOLL_REDUCE || collective == PYCOLL_GATHER) && rank != ROOT)
        return 0;
    bool from_all = collective == PYCOLL_ALLGATHER || collective == PYCOLL_GATHER ||
                    collective == PYCOLL_ALLTOALL;
    return call->count * (from_all ? (size_t)ranks : 1);
}

static pending_call start(pycoll_group *group, int ranks, pycoll_collective collective,
                          size_t count) {
    int rank = pycoll_group_rank(group);
    size_t room = (size_t)ranks * count;
    pending_call pending = {
        .call = {.collective = collective, .dtype = PYCOLL_INT32, .count = count},
        .in = malloc(room * sizeof(int32_t)),
        .out = calloc(room, sizeof(int32_t))};
    CHECK(pending.in && pending.out);
    pending.call.root = pycoll_call_has_root(&pending.call) ? ROOT : 0;
    for (size_t index = 0; index < room; index++)
        pending.in[index] = value_of(rank, index);
    bool in_place = collective == PYCOLL_BROADCAST || (collective == PYCOLL_ALLREDUCE && rank % 2);
    if (in_place)
        memcpy(pending.out, pending.in, count * sizeof(int32_t));
    pycoll_arguments arguments = {
        .call = pending.call, .in = in_place ? pending.out : pending.in, .out = pending.out};
    CHECK(pycoll_start(group, &arguments, &pending.request) == PYCOLL_OK);
    return pending;
}

static void finish(const pycoll_group *group, int ranks, pending_call *pending) {
    int rank = pycoll_group_rank(group);
    CHECK(pycoll_wait(pending->request) == PYCOLL_OK);
    for (size_t index = 0; index < results(&pending->call, rank, ranks); index++)
        CHECK(pending->out[index] == expected(&pending->call, rank, ranks, index));
    free(pending->in);
    free(pending->out);
}

/* All start together, and the odd ranks wait for them backwards. */
static void run_collectives(pycoll_group *group, int ranks, size_t count) {
    pending_call pending[PYCOLL_BARRIER];
    for (pycoll_collective collective = 0; collective < PYCOLL_BARRIER; collective++)
        pending[collective] = start(group, ranks, collective, count);
    for (int at = 0; at < PYCOLL_BARRIER; at++)
        finish(group, ranks, &pending[pycoll_group_rank(group) % 2 ? PYCOLL_BARRIER - 1 - at : at]);
}

/* So many kinds of call run side by side that some want the same entry in the cache of plans. */
static void crowd_the_plans(job_rank *self) {
    enum { CALLS = 400 };
    pycoll_blueprint blueprint = {.options = {.topology = self->input, .timeout_s = 200}};
    pycoll_group *group;
    pending_call pending[CALLS];
    CHECK(job_make_group(self, blueprint, self->size, 0, &group) == PYCOLL_OK);
    if (self->rank == 0)
        job_sleep(0.05);
    for (size_t at = 0; at < CALLS; at++)
        pending[at] = start(group, self->size, at % PYCOLL_BARRIER, 1 + at * at % 397);
    for (size_t at = 0; at < CALLS; at++)
        finish(group, self->size, &pending[at]);
    pycoll_group_free(group);
}

/* The second reads what the first writes, so it must be held back. */
static void run_dependent_calls(pycoll_group *group, int ranks, size_t count) {
    int32_t *data = malloc(count * sizeof *data);
    pycoll_request *first, *second;
    CHECK(data != NULL);
    for (size_t index = 0; index < count; index++)
        data[index] = 1 + (int32_t)(index % 1021);
    CHECK(pycoll_iallreduce(group, data, data, count, PYCOLL_INT32, PYCOLL_SUM, &first) ==
          PYCOLL_OK);
    CHECK(pycoll_iallreduce(group, data, data, count, PYCOLL_INT32, PYCOLL_SUM, &second) ==
          PYCOLL_OK);
    CHECK(pycoll_wait(second) == PYCOLL_OK && pycoll_wait(first) == PYCOLL_OK);
    for (size_t index = 0; index < count; index++)
        CHECK(data[index] == (1 + (int32_t)(index % 1021)) * ranks * ranks);
    free(data);
}

/* Messages with one tag keep their order, whether they are long or short. */
static void pass_messages_round(pycoll_group *group, int ranks, size_t count) {
    enum { MESSAGES = 40 };
    int rank = pycoll_group_rank(group), before = (rank + ranks - 1) % ranks, source = -1;
    int32_t *sent = malloc((count + MESSAGES) * sizeof *sent),
            *received = malloc(count * sizeof *received);
    pycoll_request *sends[MESSAGES];
    CHECK(sent && received);
    for (size_t index = 0; index < count + MESSAGES; index++)
        sent[index] = value_of(rank, index);
    pycoll_arguments arguments = {
        .call = {.collective = PYCOLL_SEND, .dtype = PYCOLL_INT32, .root = (rank + 1) % ranks},
        .tag = 7};
    for (size_t at = 0; at < MESSAGES; at++) {
        arguments.call.count = count / (at * at + 1);
        arguments.in = sent + at;
        CHECK(pycoll_start(group, &arguments, &sends[at]) == PYCOLL_OK);
    }
    arguments = (pycoll_arguments){.call = {.collective = PYCOLL_RECV, .dtype = PYCOLL_INT32},
                                   .out = received,
                                   .tag = 7,
                                   .source = &source};
    for (size_t at = 0; at < MESSAGES; at++) {
        arguments.call.count = count / (at * at + 1);
        arguments.call.root = at % 3 ? before : -1;
        CHECK(pycoll_run(group, &arguments) == PYCOLL_OK && source == before);
        for (size_t index = 0; index < arguments.call.count; index++)
            CHECK(received[index] == value_of(before, at + index));
    }
    for (size_t at = 0; at < MESSAGES; at++)
        CHECK(pycoll_wait(sends[at]) == PYCOLL_OK);
    free(sent);
    free(received);
}

static void reduce_shared_array(pycoll_group *group, int ranks, size_t count) {
    pycoll_array *array;
    pycoll_request *request;
    CHECK(pycoll_array_create(group, count, PYCOLL_INT32, NULL, &array) == PYCOLL_OK);
    CHECK(!array == (pycoll_group_setup(group)->embedding->most_local == 1));
    if (!array)
        return;
    int32_t *data = pycoll_array_data(array);
    for (size_t index = 0; index < count; index++)
        data[index] = value_of(pycoll_group_rank(group), index);
    CHECK(pycoll_iallreduce(group, data, data, count, PYCOLL_INT32, PYCOLL_SUM, &request) ==
          PYCOLL_OK);
    CHECK(pycoll_wait(request) == PYCOLL_OK);
    for (size_t index = 0; index < count; index++)
        CHECK(data[index] == value_of(0, index) * ((1 << ranks) - 1));
    pycoll_array_free(array);
}

static void note_warning(void *warned) {
    *(bool *)warned = true;
}

/* A caller is warned of a long call even if it is the last to arrive. */
static void warn_of_long_call(pycoll_group *group, size_t count) {
    bool warned = false;
    pycoll_arguments arguments = {.call = {PYCOLL_BROADCAST, PYCOLL_INT32, .count = count},
                                  .out = calloc(count, sizeof(int32_t)),
                                  .may_block = note_warning,
                                  .context = &warned};
    CHECK(arguments.out && pycoll_run(group, &arguments) == PYCOLL_OK && warned);
    free(arguments.out);
}

static void run_all_calls(job_rank *self) {
    const job_shape *shape = self->input;
    int workers = shape->ranks - shape->aggregators;
    pycoll_setting threads = {"threads", (const char *[]){"4", "2", "1"}[self->rank % 3]};
    pycoll_blueprint blueprint = {
        .options = {.topology = shape->topology, .algorithm = shape->algorithm, .timeout_s = 200},
        .settings = &threads,
        .setting_count = 1,
        .aggregators = shape->aggregators};
    blueprint.options.chunk_bytes = shape->count < 10000 ? 512 : 0;
    pycoll_group *group;
    CHECK(job_make_group(self, blueprint, self->size, 0, &group) == PYCOLL_OK);
    if (self->rank >= workers) {
        CHECK(pycoll_group_serve(group) == PYCOLL_OK);
    } else {
        run_collectives(group, workers, 1);
        run_collectives(group, workers, shape->count);
        run_dependent_calls(group, workers, shape->count);
        pass_messages_round(group, workers, shape->count);
        reduce_shared_array(group, workers, shape->count);
        warn_of_long_call(group, 10007);
    }
    pycoll_group_free(group);
}

/* The plans that uTofu gets, on a wire that signs nothing, as with a peer that is no partner. */
static void run_looking_ahead(job_rank *self) {
    pycoll_setting threads = {"threads", self->rank % 2 ? "1" : "4"};
    pycoll_blueprint blueprint = {.options = {.topology = self->input, .timeout_s = 200},
                                  .settings = &threads,
                                  .setting_count = 1};
    pycoll_group *group;
    CHECK(job_make_group(self, blueprint, self->size, 0, &group) == PYCOLL_OK);
    pycoll_setup *setup = (pycoll_setup *)pycoll_group_setup(group);
    pycoll_machine_fugaku(&setup->machine);
    pycoll_machine_over_utofu(&setup->machine);
    for (size_t count = 20011; count < 1000000; count *= 6) {
        pycoll_call call = {PYCOLL_ALLREDUCE, PYCOLL_INT32, PYCOLL_SUM, .count = count};
        pycoll_schedule schedule;
        CHECK(pycoll_select(setup, &call, &schedule) == PYCOLL_OK && schedule.looks_ahead);
        run_dependent_calls(group, self->size, count);
    }
    pycoll_group_free(group);
}

int main(void) {
    static const job_shape shapes[] = {
        {"1", 2, 0, PYCOLL_AUTO, 200003},     {"1", 3, 0, PYCOLL_AUTO, 50021},
        {"2", 2, 0, PYCOLL_AUTO, 200003},     {"2", 4, 0, PYCOLL_AUTO, 50021},
        {"3x2", 6, 0, PYCOLL_TORUS, 1009},    {"5", 5, 0, PYCOLL_RING, 1009},
        {"4x2", 8, 0, PYCOLL_SWING, 1009},    {"3", 6, 0, PYCOLL_TORUS, 5003},
        {"switch", 5, 2, PYCOLL_AUTO, 50021}, {"2x2", 4, 0, PYCOLL_TORUS, 200003},
    };
    for (size_t at = 0; at < sizeof shapes / sizeof *shapes; at++) {
        for (uint64_t seed = 0; seed < 2; seed++) {
            printf("%d ranks on %s, seed %d\n", shapes[at].ranks, shapes[at].topology, (int)seed);
            (void)fflush(stdout);
            job_run((pycoll_loopback_options){.ranks = shapes[at].ranks,
                                              .seed = seed,
                                              .most_delay_s = seed ? 100e-6 : 0,
                                              .eager_bytes = seed ? 0 : 4096},
                    run_all_calls, &shapes[at]);
        }
    }
    job_run((pycoll_loopback_options){.ranks = 3}, crowd_the_plans, "1");
    job_run((pycoll_loopback_options){.ranks = 4}, crowd_the_plans, "2");
    job_run((pycoll_loopback_options){.ranks = 8, .seed = 1, .most_delay_s = 100e-6},
            run_looking_ahead, "2x2x2");
    return EXIT_SUCCESS;
}
