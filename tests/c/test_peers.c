/* No rank talks to many others, not even to make a group, to wait for a late rank, or to close.
 *
 *     test_peers [X Y Z MOST_PEERS SECONDS_LATE] */
#include "job.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    char topology[32];
    int planes_size; /* the ranks of the first two planes */
    int *members;
    double late_s;
} job_shape;

static void reduce(pycoll_group *group, int ranks) {
    enum { COUNT = 64 };
    int32_t data[COUNT] = {[COUNT - 1] = 1};
    pycoll_request *request;
    CHECK(pycoll_iallreduce(group, data, data, COUNT, PYCOLL_INT32, PYCOLL_SUM, &request) ==
          PYCOLL_OK);
    CHECK(pycoll_wait(request) == PYCOLL_OK && data[COUNT - 1] == ranks);
}

static void live(job_rank *self) {
    const job_shape *shape = self->input;
    pycoll_group *group, *planes = NULL;
    pycoll_blueprint blueprint = {
        .options = {.topology = shape->topology, .algorithm = PYCOLL_TORUS}};
    CHECK(job_make_group(self, blueprint, self->size, 0, &group) == PYCOLL_OK);
    if (self->rank < shape->planes_size) {
        blueprint = (pycoll_blueprint){.parent = group, .members = shape->members};
        CHECK(job_make_group(self, blueprint, shape->planes_size, 1, &planes) == PYCOLL_OK);
        reduce(planes, shape->planes_size);
    }
    if (self->rank == self->size / 2)
        job_sleep(shape->late_s);
    reduce(group, self->size);
    pycoll_group_free(planes);
    pycoll_group_free(group);
}

int main(int count, char **arguments) {
    long given[] = {6, 4, 4, 24, 2};
    for (int at = 1; at < count && at <= 5; at++)
        given[at - 1] = strtol(arguments[at], NULL, 10);
    job_shape shape = {.planes_size = (int)(2 * given[1] * given[2]), .late_s = (double)given[4]};
    (void)snprintf(shape.topology, sizeof shape.topology, "%ldx%ldx%ld", given[0], given[1],
                   given[2]);
    shape.members = malloc((size_t)shape.planes_size * sizeof(int));
    CHECK(shape.members != NULL);
    for (int rank = 0; rank < shape.planes_size; rank++)
        shape.members[rank] = rank;

    int ranks = (int)(given[0] * given[1] * given[2]);
    int peers =
        job_run((pycoll_loopback_options){.ranks = ranks, .eager_bytes = 4096}, live, &shape);
    printf("%d ranks on %s: the busiest sent to %d peers\n", ranks, shape.topology, peers);
    free(shape.members);
    return peers <= given[3] ? EXIT_SUCCESS : EXIT_FAILURE;
}
