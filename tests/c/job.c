#include "job.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

enum { STACK_BYTES = 1 << 20 };

typedef struct {
    job_rank self;
    void (*body)(job_rank *self);
    pthread_t thread;
} runner;

void job_check(bool holds, const char *text, const char *file, int line) {
    if (!holds) {
        (void)fprintf(stderr, "%s:%d: %s is false. Last error: %s\n", file, line, text,
                      pycoll_last_error());
        abort();
    }
}

/* The linker's --wrap sends the engine here, so that a rank gets all the threads that a test asks
 * for, on however few cores. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __wrap_pycoll_allowed_cores(void) {
    return 64;
}

void job_sleep(double seconds) {
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)(1e9 * (seconds - (double)whole))}, NULL);
}

/* Since Linux 6.17, a process's table of sleeping threads has a few slots for each core, and with
 * thousands of ranks every wake-up walks a long list. Older kernels refuse this, and need none. */
static void make_room_for_sleepers(void) {
    enum { FUTEX_HASH = 78, SET_SLOTS = 1 };
    (void)prctl(FUTEX_HASH, SET_SLOTS, 8192UL, 0UL, 0UL);
}

static void *run_rank(void *argument) {
    runner *own = argument;
    own->body(&own->self);
    pycoll_engine_leave(own->self.engine, "exited");
    return NULL;
}

int job_run(pycoll_loopback_options options, void (*body)(job_rank *self), const void *input) {
    int size = options.ranks, most_peers = 0;
    pycoll_loopback *network = pycoll_loopback_create(&options);
    runner *runners = calloc((size_t)size, sizeof *runners);
    CHECK(network && runners);
    make_room_for_sleepers();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (int rank = 0; rank < size; rank++) {
        pycoll_host host = {rank, size, true, pycoll_loopback_doze,
                            pycoll_loopback_endpoint(network, rank)};
        runners[rank] = (runner){.self = {rank, size, pycoll_engine_create(&host), network, input},
                                 .body = body};
        CHECK(pthread_create(&runners[rank].thread, &attributes, run_rank, &runners[rank]) == 0);
    }
    for (int rank = 0; rank < size; rank++)
        pthread_join(runners[rank].thread, NULL);
    for (int rank = 0; rank < size; rank++) {
        int peers = pycoll_loopback_peers(network, rank);
        most_peers = peers > most_peers ? peers : most_peers;
        pycoll_engine_free(runners[rank].self.engine);
    }
    pycoll_loopback_free(network);
    free(runners);
    return most_peers;
}

pycoll_status job_make_group(job_rank *self, pycoll_blueprint blueprint, int size, int context,
                             pycoll_group **group) {
    int rank = blueprint.members ? 0 : self->rank;
    while (blueprint.members && blueprint.members[rank] != self->rank)
        rank++;
    pycoll_wire *wire = pycoll_loopback_wire(self->network, blueprint.members, size, rank, context);
    CHECK(wire != NULL);
    return pycoll_group_build_on(self->engine, wire, &blueprint, group);
}
