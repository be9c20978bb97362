/* Whatever one rank or link does wrong, all ranks get an error that names it. */
#include "job.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* More than are all each other's neighbours, so that the news has to be passed on. */
enum { RANKS = 18, CULPRIT = 7, ITS_NEIGHBOUR = 6, COUNT = 2000 };

static atomic_int ranks_told;

static pycoll_group *make_group(job_rank *self, double timeout_s) {
    pycoll_blueprint blueprint = {
        .options = {
            .topology = "3x3x2", .algorithm = PYCOLL_TORUS, .chunk_bytes = 256, .timeout_s = 200}};
    pycoll_group *group;
    CHECK(job_make_group(self, blueprint, RANKS, 0, &group) == PYCOLL_OK);
    pycoll_group_set_timeout(group, timeout_s);
    return group;
}

/* A failed call's buffer must stay, since a message that is under way may still be read from it. */
static pycoll_status allreduce(const job_rank *self, pycoll_group *group, size_t count) {
    static float data[RANKS][COUNT];
    float *own = data[self->rank];
    return pycoll_run(group, &(pycoll_arguments){.call = {.collective = PYCOLL_ALLREDUCE,
                                                          .dtype = PYCOLL_FLOAT32,
                                                          .count = count},
                                                 .in = own,
                                                 .out = own});
}

static bool is_named(int rank) {
    const int *ranks;
    bool found = false;
    for (size_t at = 0, count = pycoll_last_ranks(&ranks); at < count; at++)
        found |= ranks[at] == rank;
    return found;
}

static bool is_blamed(int rank) {
    const int *ranks;
    return is_named(rank) && pycoll_last_ranks(&ranks) <= 2;
}

static void differ(job_rank *self) {
    pycoll_group *group = make_group(self, 200);
    CHECK(allreduce(self, group, COUNT - (self->rank == CULPRIT)) == PYCOLL_ERR_MISMATCH);
    CHECK(is_blamed(CULPRIT) && strstr(pycoll_last_error(), "count=1999"));
    CHECK(allreduce(self, group, COUNT) == PYCOLL_ERR_MISMATCH);
}

static void leave_early(job_rank *self) {
    pycoll_group *group = make_group(self, 200);
    if (self->rank == CULPRIT)
        return;
    CHECK(allreduce(self, group, COUNT) == PYCOLL_ERR_PEER);
    CHECK(is_blamed(CULPRIT) && strstr(pycoll_last_error(), "exited"));
}

static void stall(job_rank *self) {
    pycoll_group *group = make_group(self, 3);
    while (self->rank == CULPRIT && atomic_load(&ranks_told) < RANKS - 1)
        job_sleep(0.01);
    CHECK(allreduce(self, group, COUNT) == PYCOLL_ERR_TIMEOUT && is_blamed(CULPRIT));
    atomic_fetch_add(&ranks_told, 1);
}

static void lose_messages(job_rank *self) {
    pycoll_group *group = make_group(self, 3);
    CHECK(allreduce(self, group, COUNT) == PYCOLL_OK);
    if (self->rank == CULPRIT)
        pycoll_loopback_weaken(self->network, CULPRIT, ITS_NEIGHBOUR, 0.05);
    pycoll_status status = PYCOLL_OK;
    for (int calls = 0; calls < 1000 && status == PYCOLL_OK; calls++)
        status = allreduce(self, group, COUNT);
    CHECK(status == PYCOLL_ERR_TIMEOUT);
    /* If it was among a call's last messages, those in the next call name all that it holds up. */
    if (strstr(pycoll_last_error(), "is waiting in collective"))
        CHECK(is_named(ITS_NEIGHBOUR));
    else
        CHECK(is_blamed(CULPRIT) && is_blamed(ITS_NEIGHBOUR));
}

static void set_differently_and_retry(job_rank *self) {
    pycoll_blueprint blueprint = {.options.chunk_bytes = self->rank == CULPRIT ? 512 : 256};
    pycoll_group *group;
    CHECK(job_make_group(self, blueprint, RANKS, 1, &group) == PYCOLL_ERR_MISMATCH &&
          is_blamed(CULPRIT));
    CHECK(allreduce(self, make_group(self, 200), COUNT) == PYCOLL_OK);
}

int main(void) {
    void (*const bodies[])(job_rank *) = {differ, leave_early, stall, lose_messages,
                                          set_differently_and_retry};
    for (size_t at = 0; at < sizeof bodies / sizeof *bodies; at++)
        job_run((pycoll_loopback_options){.ranks = RANKS, .seed = at, .most_delay_s = 100e-6},
                bodies[at], NULL);
    return EXIT_SUCCESS;
}
