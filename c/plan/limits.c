/* The room that the engine sets aside for any plan of a group. */
#include "plan/phase.h"

enum {
    BUFFER_BYTES_PER_RANK = 64 << 10,
    LARGEST_BUFFER_BYTES = 512 << 10,
    BUFFER_BYTES_ACROSS_NODES = 128 << 10,
    SHARED_SLOTS = 12 /* each takes two mailbox buffers per rank of shared memory */
};

size_t pycoll_mailbox_buffer_bytes(const pycoll_setup *setup) {
    size_t local = (size_t)setup->embedding->most_local;
    size_t bytes = setup->embedding->nodes > 1
                       ? BUFFER_BYTES_ACROSS_NODES
                       : pycoll_min(local * BUFFER_BYTES_PER_RANK, LARGEST_BUFFER_BYTES);
    return pycoll_max(bytes, local * PYCOLL_LINE_BYTES);
}

int pycoll_most_slots(const pycoll_setup *setup) {
    if (setup->embedding->nodes == 1 && setup->aggregators == 0)
        return 1;
    return setup->embedding->most_local > 1 ? SHARED_SLOTS : PYCOLL_MAX_SLOTS;
}

int pycoll_step_capacity(const pycoll_setup *setup) {
    int capacity = 16 + setup->embedding->most_local + setup->aggregators;
    return setup->aggregators > 0 ? capacity + setup->embedding->nodes : capacity;
}
