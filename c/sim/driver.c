/* One simulated rank: time float32 collectives, pycoll's or the MPI library's.
 *
 *     driver pycoll|mpi ADD_BYTES_PER_S HOLLOW_BYTES ROUNDS CALLS
 *
 * Line r of calls.txt gives rank r's group (-1 for none), its rank there, the collective and the
 * count of each round. All groups start a round of CALLS calls at the same instant. A rank prints
 * its own time for each round and, unless the buffers are hollow, checks its results. */
#include "pycoll.h"
#include "sim/machine.h"

#include <simgrid/actor.h>
#include <simgrid/engine.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { ALLREDUCE, REDUCE_SCATTER, ALLGATHER, BROADCAST, REDUCE, PINGPONG } collective;

typedef struct {
    MPI_Comm comm;
    pycoll_group *group; /* NULL to time the MPI library */
    int rank, size;
    collective kind;
    size_t count; /* for reduce_scatter and allgather, of one rank's part */
    float *in, *out;
    pycoll_request *request;
} call;

static void require(bool condition, const char *problem) {
    if (!condition) {
        printf("error %s\n", problem);
        (void)fflush(stdout);
        _Exit(1); /* all the ranks are this one process */
    }
}

static void check(pycoll_status status) {
    require(status == PYCOLL_OK, pycoll_last_error());
}

static long read_number(FILE *file) {
    char word[32];
    require(fscanf(file, "%31s", word) == 1, "calls.txt is incomplete");
    return strtol(word, NULL, 10);
}

static size_t in_count(const call *c) {
    return c->kind == REDUCE_SCATTER ? c->count * (size_t)c->size : c->count;
}

static size_t out_count(const call *c) {
    return c->kind == ALLGATHER ? c->count * (size_t)c->size : c->count;
}

/* Small whole numbers, whose sums are exact in any order. */
static float input(int rank, size_t index) {
    return (float)(1 + rank % 61 + (int)(index % 127));
}

static void check_result(const call *c) {
    float sum_at_0 = 0;
    for (int rank = 0; rank < c->size; rank++) {
        sum_at_0 += input(rank, 0);
    }
    size_t first = c->kind == REDUCE_SCATTER ? (size_t)c->rank * c->count : 0;
    for (size_t i = 0; i < out_count(c) && (c->kind != REDUCE || c->rank == 0); i++) {
        float expected = sum_at_0 + (float)c->size * (input(0, first + i) - input(0, 0));
        if (c->kind == ALLGATHER) {
            expected = input((int)(i / c->count), i % c->count);
        } else if (c->kind == BROADCAST || c->kind == PINGPONG) {
            expected = input(0, i);
        }
        require(c->out[i] == expected, "the result is wrong");
    }
}

static void start_pycoll(call *c) {
    pycoll_group *g = c->group;
    const pycoll_dtype type = PYCOLL_FLOAT32;
    switch (c->kind) {
    case ALLREDUCE:
        check(pycoll_iallreduce(g, c->in, c->out, c->count, type, PYCOLL_SUM, &c->request));
        break;
    case REDUCE_SCATTER:
        check(pycoll_ireduce_scatter(g, c->in, c->out, c->count, type, PYCOLL_SUM, &c->request));
        break;
    case ALLGATHER:
        check(pycoll_iallgather(g, c->in, c->out, c->count, type, &c->request));
        break;
    case BROADCAST:
        check(pycoll_ibroadcast(g, c->out, c->count, type, 0, &c->request));
        break;
    default:
        check(pycoll_ireduce(g, c->in, c->out, c->count, type, PYCOLL_SUM, 0, &c->request));
    }
}

static void run_mpi(const call *c) {
    int count = (int)c->count;
    switch (c->kind) {
    case ALLREDUCE:
        MPI_Allreduce(c->in, c->out, count, MPI_FLOAT, pycoll_sim_sum(), c->comm);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(c->in, c->out, count, MPI_FLOAT, pycoll_sim_sum(), c->comm);
        break;
    case ALLGATHER:
        MPI_Allgather(c->in, count, MPI_FLOAT, c->out, count, MPI_FLOAT, c->comm);
        break;
    case BROADCAST:
        MPI_Bcast(c->out, count, MPI_FLOAT, 0, c->comm);
        break;
    case REDUCE:
        MPI_Reduce(c->in, c->out, count, MPI_FLOAT, pycoll_sim_sum(), 0, c->comm);
        break;
    case PINGPONG:
        for (int sender = 0; sender < 2; sender++) {
            MPI_Request request = MPI_REQUEST_NULL;
            if (c->rank == sender) {
                MPI_Isend(c->out, count, MPI_FLOAT, 1 - c->rank, 0, c->comm, &request);
            } else {
                MPI_Irecv(c->out, count, MPI_FLOAT, 1 - c->rank, 0, c->comm, &request);
            }
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
    }
}

/* Ranks leave a barrier at different times, so agree on an instant well after it. */
static double start_together(void) {
    const double margin_s = 1;
    MPI_Barrier(MPI_COMM_WORLD);
    double start_s = simgrid_get_clock() + margin_s;
    MPI_Bcast(&start_s, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    require(simgrid_get_clock() < start_s, "the network is too slow to simulate");
    sg_actor_sleep_for(start_s - simgrid_get_clock());
    return start_s;
}

static void fill(const call *c, bool holds_data) {
    bool sends_out = c->kind == BROADCAST || c->kind == PINGPONG;
    for (size_t i = 0; holds_data && i < out_count(c); i++) {
        c->out[i] = sends_out ? input(c->rank, i) : -1;
    }
    for (size_t i = 0; holds_data && i < in_count(c); i++) {
        c->in[i] = input(c->rank, i);
    }
}

static double time_calls(const call *each, size_t count, bool holds_data) {
    size_t stride = in_count(each) + out_count(each);
    float *buffers = pycoll_sim_alloc(count * stride * sizeof(float));
    call *calls = calloc(count, sizeof *calls);
    require(buffers && calls, "out of memory");
    for (size_t at = 0; at < count; at++) {
        calls[at] = *each;
        calls[at].in = buffers + at * stride;
        calls[at].out = calls[at].in + in_count(each);
        fill(&calls[at], holds_data);
    }

    double start_s = start_together();
    for (size_t at = 0; at < count; at++) {
        if (each->group)
            start_pycoll(&calls[at]);
        else
            run_mpi(&calls[at]);
    }
    for (size_t at = 0; each->group && at < count; at++)
        check(pycoll_wait(calls[at].request));
    double seconds = simgrid_get_clock() - start_s;

    for (size_t at = 0; holds_data && at < count; at++)
        check_result(&calls[at]);
    pycoll_sim_free(buffers);
    free(calls);
    return seconds;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    require(argc == 6, "run this through `pycoll simulate`");
    size_t hollow_bytes = strtoull(argv[3], NULL, 10);
    long rounds = strtol(argv[4], NULL, 10);
    size_t calls = strtoull(argv[5], NULL, 10);
    pycoll_sim_start(strtod(argv[2], NULL), hollow_bytes);

    int world_rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    long *line = calloc((size_t)(3 + rounds), sizeof *line);
    FILE *file = fopen("calls.txt", "r");
    require(line && file, "cannot read calls.txt");
    for (long i = 0; i < (world_rank + 1) * (3 + rounds); i++) {
        line[i % (3 + rounds)] = read_number(file);
    }
    (void)fclose(file);

    call c = {.kind = (collective)line[2]};
    bool idle = line[0] < 0;
    MPI_Comm_split(MPI_COMM_WORLD, idle ? MPI_UNDEFINED : (int)line[0], (int)line[1], &c.comm);
    if (!idle) {
        MPI_Comm_rank(c.comm, &c.rank);
        MPI_Comm_size(c.comm, &c.size);
    }
    bool ours = strcmp(argv[1], "pycoll") == 0;
    if (!idle && ours) {
        check(pycoll_group_create((const void *)&c.comm, NULL, &c.group));
    }
    for (long round = 0; round < rounds; round++) {
        c.count = (size_t)line[3 + round];
        if (idle) {
            start_together();
        } else {
            printf("time %ld %ld %.9e\n", round, line[0], time_calls(&c, calls, hollow_bytes == 0));
        }
    }

    MPI_Barrier(MPI_COMM_WORLD);
    if (c.group) {
        pycoll_group_free(c.group);
        pycoll_finalize();
    }
    free(line);
    MPI_Finalize();
    return 0;
}
