#include "sim/memory.h"

#include "sim/job.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 4096, HEADER_BYTES = 256 };
static const size_t HOLLOW_SCRATCH_BYTES = 1 << 30;
static const size_t SHARED_BYTES_PER_RANK = 64 << 20;

typedef struct {
    char *start;
    size_t bytes;
} region;

static region hollow; /* scratch, and then the buffer */
static region shared;
static size_t shared_used;
static bool is_timing;

/* Addresses alone: a page takes memory only once it is touched. */
static region reserve(size_t bytes) {
    int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED)
        sim_fail("cannot reserve %zu bytes of addresses. Simulate fewer ranks or bytes, or raise "
                 "`ulimit -v`.",
                 bytes);
    return (region){start, bytes};
}

static bool holds(region where, const void *address) {
    return (uintptr_t)address - (uintptr_t)where.start < where.bytes;
}

static size_t aligned(size_t bytes) {
    return (bytes / ALIGNMENT + 1) * ALIGNMENT;
}

void sim_make_hollow(size_t bytes) {
    hollow = reserve(HOLLOW_SCRATCH_BYTES + aligned(bytes));
}

bool sim_holds_data(void) {
    return !hollow.start;
}

void sim_set_timing(bool timing) {
    is_timing = timing;
}

char *sim_buffer(size_t bytes) {
    return hollow.start ? hollow.start + HOLLOW_SCRATCH_BYTES : sim_new(bytes, 1);
}

void *sim_scratch(size_t bytes) {
    size_t *used = &sim_own_rank()->hollow_bytes, start = *used;
    if (!hollow.start || aligned(bytes) > HOLLOW_SCRATCH_BYTES - start)
        return aligned_alloc(ALIGNMENT, aligned(bytes));
    *used += aligned(bytes);
    return hollow.start + start;
}

void sim_free(void *block) {
    if (!holds(hollow, block))
        free(block);
}

void *sim_shared(size_t bytes) {
    if (!shared.start)
        shared = reserve((size_t)sim_job.rank_count * SHARED_BYTES_PER_RANK);
    if (aligned(bytes) > shared.bytes - shared_used)
        sim_fail("the ranks ask for more than %zu bytes of shared memory.", shared.bytes);
    shared_used += aligned(bytes);
    return shared.start + shared_used - aligned(bytes);
}

bool sim_is_shared(const void *address) {
    return holds(shared, address);
}

size_t sim_live_bytes(const void *data, size_t bytes) {
    if (holds(hollow, data))
        return 0;
    return hollow.start && is_timing && bytes > HEADER_BYTES ? HEADER_BYTES : bytes;
}

void sim_move(void *to, const void *from, size_t bytes) {
    size_t live = sim_live_bytes(to, sim_live_bytes(from, bytes));
    if (live > 0)
        memmove(to, from, live);
}
