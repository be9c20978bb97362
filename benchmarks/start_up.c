/* Measure one rank's share of making a group on all of Fugaku with 4 ranks a node, and of starting
 * its first long allreduce. The engine is the real one. Its wire plays all the other ranks, at
 * once. */
#include "api/engine.h"
#include "transport/wire.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LOCAL = 4, RANKS = 24 * 23 * 24 * 12 * LOCAL, MOST_KIB = 64 << 10 };
enum { RANK = RANKS / 2 + 1 }; /* odd, so a leaf of the tree that it talks along */
static const double MOST_SECONDS = 1;

static char last_sent[PYCOLL_ENVELOPE_BYTES];
static size_t last_bytes;

static pycoll_location location_of(int rank) {
    static const int lengths[] = {24, 23, 24, 2, 3, 2};
    pycoll_location location = {.known = true};
    for (int axis = 0, rest = rank / LOCAL; axis < 6; rest /= lengths[axis++])
        location.tofu[axis] = (uint8_t)(rest % lengths[axis]);
    return location;
}

static pycoll_status send(pycoll_wire *wire, pycoll_address to, const void *data, size_t bytes,
                          pycoll_ticket *ticket) {
    (void)wire, (void)ticket;
    if (to.channel == PYCOLL_BOOTSTRAP_CHANNEL)
        memcpy(last_sent, data, last_bytes = bytes);
    return PYCOLL_OK;
}

/* The others say what this rank has said, but for where they are. They never join the allreduce. */
static pycoll_status receive(pycoll_wire *wire, pycoll_address from, void *data, size_t bytes,
                             pycoll_ticket *ticket) {
    (void)wire;
    if (from.channel != PYCOLL_BOOTSTRAP_CHANNEL)
        ticket->pending++;
    else if (bytes == RANKS * sizeof(pycoll_location))
        for (int rank = 0; rank < RANKS; rank++)
            ((pycoll_location *)data)[rank] = location_of(rank);
    else
        for (size_t at = 0; at < bytes; at += last_bytes)
            memcpy((char *)data + at, last_sent, last_bytes);
    return PYCOLL_OK;
}

static bool probe(pycoll_wire *wire) {
    (void)wire;
    return false;
}

static pycoll_status progress(pycoll_wire *wire, bool *moved) {
    (void)wire, (void)moved;
    return PYCOLL_OK;
}

static void let_go(pycoll_wire *wire) {
    (void)wire;
}

static void locate(pycoll_wire *wire, pycoll_location *location, uint64_t *host) {
    *location = location_of(wire->rank);
    *host = (uint64_t)wire->rank / LOCAL;
}

/* Not getrusage(), whose peak starts at that of the parent process. */
static long peak_kib(void) {
    char line[256] = "";
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && strncmp(line, "VmHWM:", 6) != 0)
        ;
    (void)fclose(status);
    return strtol(line + 6, NULL, 10);
}

int main(void) {
    static const pycoll_wire_ops ops = {send,   receive, probe,           progress,
                                        let_go, let_go,  .locate = locate};
    static float data[128 << 20];
    /* The vector is the program's memory, so it is in place before the measuring starts. */
    memset(data, 1, sizeof data);
    clock_t started = clock();
    pycoll_wire wire = {.ops = &ops, .rank = RANK, .size = RANKS};
    pycoll_engine *engine =
        pycoll_engine_create(&(pycoll_host){.world_rank = RANK, .world_size = RANKS});
    pycoll_group *group;
    pycoll_request *request;
    if (pycoll_group_build_on(engine, &wire, &(pycoll_blueprint){0}, &group) != PYCOLL_OK ||
        pycoll_iallreduce(group, data, data, sizeof data / sizeof *data, PYCOLL_FLOAT32, PYCOLL_SUM,
                          &request) != PYCOLL_OK) {
        (void)fprintf(stderr, "%s\n", pycoll_last_error());
        return EXIT_FAILURE;
    }

    double seconds = (double)(clock() - started) / CLOCKS_PER_SEC;
    long kib = peak_kib() - (long)(sizeof data >> 10);
    printf("%d ranks on %d nodes, measured: %.2f s of CPU (target %g), %.1f MiB at the peak "
           "(target %d)\n",
           RANKS, pycoll_group_setup(group)->embedding->nodes, seconds, MOST_SECONDS,
           (double)kib / 1024, MOST_KIB >> 10);
    return seconds <= MOST_SECONDS && kib <= MOST_KIB ? EXIT_SUCCESS : EXIT_FAILURE;
}
