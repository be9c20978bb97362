/* Copies whose results go past the caches, for outputs that would not stay there. That saves
 * reading the lines that are about to be overwritten. */
#ifndef PYCOLL_STREAM_H
#define PYCOLL_STREAM_H

#include "kernels/kernels.h"
#include "support/platform.h"

/* Do as much of a copy as this CPU can stream, and return its bytes. `to` starts a cache line. If
 * `refill` is not NULL, it replaces what has been read from `from`. */
size_t pycoll_stream_blocks(char *to, char *from, const char *refill, size_t bytes);

static inline size_t pycoll_bytes_before_line(const char *data, size_t bytes) {
    size_t head = -(uintptr_t)data % 64;
    return head < bytes ? head : bytes;
}

static inline void pycoll_stream(char *to, const char *from, size_t bytes) {
    size_t done = 0;
    if (!pycoll_simulated) {
        done = pycoll_bytes_before_line(to, bytes);
        pycoll_copy(to, from, done);
        done += pycoll_stream_blocks(to + done, (char *)from + done, NULL, bytes - done);
    }
    pycoll_copy(to + done, from + done, bytes - done);
}

/* As pycoll_relay(). */
static inline void pycoll_stream_relay(char *to, char *via, const char *from, size_t bytes) {
    size_t done = 0;
    if (!pycoll_simulated) {
        done = pycoll_bytes_before_line(to, bytes);
        pycoll_relay(to, via, from, done);
        done += pycoll_stream_blocks(to + done, via + done, from + done, bytes - done);
    }
    pycoll_relay(to + done, via + done, from + done, bytes - done);
}

#endif
