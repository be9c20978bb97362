#include "api/engine.h"
#include "transport/loopback/loopback.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "driver.h"

typedef struct {
    const world_plan *world;
    const rank_script *script;
    pycoll_loopback *network;
    pycoll_engine *engine;
    pthread_t thread;
} rank_state;

static void insist(bool condition, const world_plan *world, const char *what) {
    if (!condition) {
        (void)fprintf(stderr, "seed %llu: could not %s: %s\n", (unsigned long long)world->seed,
                      what, pycoll_last_error());
        abort();
    }
}

static void make(const rank_state *self, group_plan *plan) {
    pycoll_blueprint blueprint = *(const pycoll_blueprint *)plan->blueprint;
    blueprint.parent = plan->parent ? plan->parent->group : NULL;
    pycoll_wire *wire = pycoll_loopback_wire(self->network, plan->world_ranks, plan->size,
                                             plan->rank, plan->context);
    pycoll_group *group = NULL;
    insist(wire && pycoll_group_build_on(self->engine, wire, &blueprint, &group) == PYCOLL_OK,
           self->world, "make a group");
    plan->group = group;
}

/* Through the function of pycoll.h, if the call has one. */
static pycoll_status start_call(pycoll_group *group, const pycoll_arguments *arguments,
                                pycoll_request **request) {
    pycoll_call call = arguments->call;
    const void *in = arguments->in;
    void *out = arguments->out;
    if (call.algorithm != PYCOLL_AUTO || arguments->type_name || arguments->in_offsets ||
        arguments->out_offsets)
        return pycoll_start(group, arguments, request);
    switch (call.collective) {
    case PYCOLL_ALLREDUCE:
        return pycoll_iallreduce(group, in, out, call.count, call.dtype, call.op, request);
    case PYCOLL_REDUCE_SCATTER:
        return pycoll_ireduce_scatter(group, in, out, call.count, call.dtype, call.op, request);
    case PYCOLL_ALLGATHER:
        return pycoll_iallgather(group, in, out, call.count, call.dtype, request);
    case PYCOLL_BROADCAST:
        return pycoll_ibroadcast(group, out, call.count, call.dtype, call.root, request);
    case PYCOLL_REDUCE:
        return pycoll_ireduce(group, in, out, call.count, call.dtype, call.op, call.root, request);
    case PYCOLL_BARRIER:
        return pycoll_ibarrier(group, request);
    default:
        return pycoll_start(group, arguments, request);
    }
}

static void note_end(const rank_state *self, call_part *part, pycoll_status status) {
    part->status = (int)status;
    if (status == PYCOLL_OK) {
        memcpy(part->seen, part->block, part->block_bytes);
        memset(part->block, self->world->poison, part->block_bytes);
        return;
    }
    const int *ranks = NULL;
    part->culprit_count = (int)pycoll_last_ranks(&ranks);
    for (int index = 0; index < part->culprit_count; index++)
        part->culprits[index] = ranks[index];
    (void)snprintf(part->error, sizeof part->error, "%s", pycoll_last_error());
}

static void *wait_beside(void *request) {
    pycoll_await(request, true);
    return NULL;
}

static void start(const rank_state *self, call_part *part) {
    pycoll_group *group = part->plan->group;
    pycoll_request *request = NULL;
    pycoll_arguments earlier = *(const pycoll_arguments *)part->arguments;
    earlier.call.algorithm = earlier.call.algorithm == PYCOLL_RING ? PYCOLL_SWING : PYCOLL_RING;
    if (part->twice && start_call(group, &earlier, &request) == PYCOLL_OK)
        pycoll_request_free(request);
    if (part->manner == BLOCK) {
        note_end(self, part, pycoll_run(group, part->arguments));
        return;
    }
    pycoll_status status = start_call(group, part->arguments, &request);
    if (status != PYCOLL_OK)
        note_end(self, part, status);
    else if (part->manner == DROP)
        pycoll_request_free(request);
    else
        part->request = request;
    if (part->request && part->manner == THREAD) {
        part->waiter = malloc(sizeof(pthread_t));
        insist(part->waiter && pthread_create(part->waiter, NULL, wait_beside, request) == 0,
               self->world, "start a thread");
    }
}

static void finish(const rank_state *self, call_part *part) {
    pycoll_status status = PYCOLL_OK;
    if (part->status != PYCOLL_OK || part->manner == BLOCK)
        return;
    if (part->manner == THREAD) {
        pycoll_await(part->request, true);
        pthread_join(*(pthread_t *)part->waiter, NULL);
        free(part->waiter);
    }
    if (part->manner == POLL)
        while ((status = pycoll_test(part->request)) == PYCOLL_PENDING)
            sched_yield();
    else if (part->manner != DROP)
        status = pycoll_wait(part->request);
    note_end(self, part, status);
}

static void *run_rank(void *state) {
    const rank_state *self = state;
    const rank_script *script = self->script;
    fesetenv(script->mode);
    for (const action *next = script->actions; next < script->actions + script->count; next++) {
        if (next->verb == MAKE)
            make(self, next->plan);
        else if (next->verb == CLOSE)
            pycoll_group_free(next->plan->group);
        else if (next->verb == START)
            start(self, next->part);
        else if (next->verb == FINISH)
            finish(self, next->part);
        else
            nanosleep(&(struct timespec){0, (long)(1e9 * next->seconds)}, NULL);
    }
    fegetenv(script->mode);
    pycoll_engine_leave(self->engine, "exited");
    return NULL;
}

void run_program(const world_plan *world, const rank_script *scripts) {
    pycoll_loopback *network =
        pycoll_loopback_create(&(pycoll_loopback_options){.ranks = world->ranks,
                                                          .ranks_per_host = world->ranks_per_host,
                                                          .seed = world->seed,
                                                          .most_delay_s = world->most_delay_s,
                                                          .eager_bytes = world->eager_bytes});
    rank_state *ranks = calloc((size_t)world->ranks, sizeof *ranks);
    insist(network && ranks, world, "make a network");
    for (int rank = 0; rank < world->ranks; rank++) {
        pycoll_host host = {.world_rank = rank,
                            .world_size = world->ranks,
                            .thread_safe = world->thread_safe,
                            .doze = pycoll_loopback_doze,
                            .context = pycoll_loopback_endpoint(network, rank)};
        rank_state *self = &ranks[rank];
        *self = (rank_state){world, &scripts[rank], network, .engine = pycoll_engine_create(&host)};
        insist(self->engine && pthread_create(&self->thread, NULL, run_rank, self) == 0, world,
               "start a rank");
    }
    for (int rank = 0; rank < world->ranks; rank++)
        pthread_join(ranks[rank].thread, NULL);
    for (int rank = 0; rank < world->ranks; rank++)
        pycoll_engine_free(ranks[rank].engine);
    pycoll_loopback_free(network);
    free(ranks);
}
