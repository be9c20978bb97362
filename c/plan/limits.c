/* The room that the engine sets aside for any plan of a group. */
#include "plan/phase.h"

enum {
    BUFFER_BYTES_PER_RANK = 64 << 10,
    SMALLEST_BUFFER_BYTES = 256
        << 10, /* every round waits for the slower rank, so few are better */
    LARGEST_BUFFER_BYTES = 512 << 10,
    /* Each round hands work to the worker threads twice, so ranks that leave cores for those gain
     * by long rounds. More ranks than that would only take more of the node's memory. */
    MOST_RANKS_WITH_WORKERS = 12,
    BUFFER_BYTES_WITH_WORKERS = 256 << 10,
    BUFFER_BYTES_WITHOUT = 128 << 10,
    SHARED_SLOTS = 18,   /* three on each of six lanes: one in the node, and two on the network */
    BUFFERS_IN_SLOT = 3, /* two that take turns, and the pair buffers */
    SCRATCH_BYTES = 28 << 20,
    SCRATCH_AND_MAILBOX_BYTES = 31 << 20
};

size_t pycoll_mailbox_buffer_bytes(const pycoll_setup *setup) {
    size_t local = (size_t)setup->embedding->most_local;
    size_t bytes =
        local <= MOST_RANKS_WITH_WORKERS ? BUFFER_BYTES_WITH_WORKERS : BUFFER_BYTES_WITHOUT;
    if (setup->embedding->nodes == 1 && local == 2) /* they need one buffer each, and not three */
        bytes = LARGEST_BUFFER_BYTES;
    else if (setup->embedding->nodes == 1)
        bytes = pycoll_min(pycoll_max(local * BUFFER_BYTES_PER_RANK, SMALLEST_BUFFER_BYTES),
                           LARGEST_BUFFER_BYTES);
    return pycoll_max(bytes, local * PYCOLL_LINE_BYTES);
}

int pycoll_most_slots(const pycoll_setup *setup) {
    if (setup->embedding->nodes == 1 && setup->aggregators == 0)
        return 1;
    return setup->embedding->most_local > 1 ? SHARED_SLOTS : PYCOLL_MAX_SLOTS;
}

size_t pycoll_scratch_budget_bytes(const pycoll_setup *setup) {
    if (setup->embedding->nodes == 1 || setup->embedding->most_local == 1)
        return SCRATCH_BYTES;
    size_t buffer_bytes = pycoll_min(pycoll_mailbox_buffer_bytes(setup), BUFFER_BYTES_WITH_WORKERS);
    return SCRATCH_AND_MAILBOX_BYTES - buffer_bytes * BUFFERS_IN_SLOT * SHARED_SLOTS;
}

int pycoll_step_capacity(const pycoll_setup *setup) {
    int capacity = 16 + setup->embedding->most_local + setup->aggregators;
    return setup->aggregators > 0 ? capacity + setup->embedding->nodes : capacity;
}
