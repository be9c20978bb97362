/* Fetching cache lines that are about to be read and then written.
 *
 * The CPU's own prefetcher fetches a line from another core as shared, so the write has to ask that
 * core again, and writes wait for one line at a time. Asking for ownership at once halves the time.
 */
#ifndef PYCOLL_CLAIM_H
#define PYCOLL_CLAIM_H

#include <stddef.h>

/* A loop works on this much between claims. More would fill the queue of cache misses. */
enum { PYCOLL_CLAIMED_BYTES = 256 };

static inline void pycoll_claim(const char *line) {
#ifdef __x86_64__
    /* NOLINTNEXTLINE(portability-no-assembler): the builtin needs a flag for this one. */
    __asm__("prefetchw %0" : : "m"(*line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* Claim what a loop that is now at `shared`, with `left` bytes to go, will come to shortly. Fetch
 * its `own` data too, since the CPU's prefetcher stops at the end of each page. */
static inline void pycoll_claim_ahead(const char *shared, const char *own, size_t left) {
    enum { AHEAD_BYTES = 1536, LINE_BYTES = 64 };
    if (left < AHEAD_BYTES + PYCOLL_CLAIMED_BYTES)
        return;
    for (size_t at = AHEAD_BYTES; at < AHEAD_BYTES + PYCOLL_CLAIMED_BYTES; at += LINE_BYTES) {
        pycoll_claim(shared + at);
        __builtin_prefetch(own + at);
    }
}

#endif
