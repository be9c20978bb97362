/* What the engine asks of the operating system, for ranks that are actors. This file stands in for
 * the inline functions of support/platform.h, and for segment.c and remote.c of transport/shm. */
#include "support/platform.h"

#include "sim/cores.h"
#include "sim/job.h"
#include "sim/memory.h"
#include "transport/shm/remote.h"
#include "transport/shm/segment.h"

#include <math.h>

/* ---- support/platform.h ---- */

void *pycoll_scratch_alloc(size_t bytes) {
    return sim_scratch(bytes);
}

void pycoll_scratch_free(void *scratch) {
    sim_free(scratch);
}

void pycoll_copy(void *to, const void *from, size_t bytes) {
    sim_copy(to, from, bytes, sim_copy_bytes_per_s(to, from));
}

void pycoll_clear(void *to, size_t bytes) {
    sim_work((double)bytes, (double)bytes / sim_core_bytes_per_s());
    memset(to, 0, sim_live_bytes(to, bytes));
}

double pycoll_now(void) {
    return sim_now();
}

void pycoll_await_news(void) {
    sim_idle(INFINITY);
}

void pycoll_tell_node(void) {
    const sim_rank *own = sim_own_rank();
    for (const sim_rank *rank = own->node->first_rank; rank; rank = rank->next_on_node)
        if (rank != own && rank->main)
            sim_notify(rank->main, sim_job.costs.node_latency_s);
}

/* ---- transport/shm/segment.h. A segment's token is its address, and it lasts for ever. ---- */

pycoll_segment *pycoll_segment_create(size_t bytes, bool inherited, pycoll_segment_handle *handle) {
    pycoll_segment *segment = sim_new(1, sizeof *segment);
    *segment = (pycoll_segment){.data = sim_shared(bytes),
                                .bytes = bytes,
                                .discarded = sim_new(1, sizeof(atomic_bool)),
                                .inherited = inherited};
    *handle = (pycoll_segment_handle){sim_own_rank()->number, 0, (uintptr_t)segment};
    return segment;
}

pycoll_segment *pycoll_segment_attach(size_t bytes, const pycoll_segment_handle *handle) {
    (void)bytes;
    return (pycoll_segment *)(uintptr_t)handle->token; /* NOLINT(performance-no-int-to-ptr) */
}

void pycoll_segment_close_handle(const pycoll_segment_handle *handle) {
    (void)handle;
}

void pycoll_segment_unmap(pycoll_segment *segment) {
    (void)segment;
}

void pycoll_segment_discard(pycoll_segment *segment) {
    *segment->discarded = true;
}

/* Only a failed call needs this, and that ends the simulation. */
void pycoll_segment_unshare(char *data,
                            size_t bytes) { /* NOLINT(readability-non-const-parameter) */
    (void)data, (void)bytes;
}

/* ---- transport/shm/remote.h ---- */

bool pycoll_remote_is_reachable(int32_t process) {
    (void)process;
    return true;
}

/* Entering the kernel is taken to cost what it does for a long message of MPI's. */
static bool copy_in_kernel(void *to, const void *from, size_t bytes) {
    sim_spend(sim_job.costs.rendezvous_core_s);
    sim_copy(to, from, bytes, sim_job.costs.node_bytes_per_s);
    return true;
}

/* NOLINTBEGIN(performance-no-int-to-ptr) */
bool pycoll_remote_read(int32_t process, void *own, uint64_t theirs, size_t bytes) {
    (void)process;
    return copy_in_kernel(own, (const void *)(uintptr_t)theirs, bytes);
}

bool pycoll_remote_write(int32_t process, pycoll_permit *permit, const void *own, uint64_t theirs,
                         size_t bytes) {
    (void)process, (void)permit;
    return copy_in_kernel((void *)(uintptr_t)theirs, own, bytes);
}
/* NOLINTEND(performance-no-int-to-ptr) */

void pycoll_permit_revoke(pycoll_permit *permit) {
    permit->revoked = true;
}
