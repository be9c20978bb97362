#include "kernels/stream.h"

#ifdef __x86_64__
#include "kernels/claim.h"

#include <immintrin.h>

#define WITH_AVX __attribute__((target("avx")))

/* One core's speed is set by how many lines it has on their way. The CPU prefetches within each
 * page, so a block's pages take turns. */
enum {
    LINE_BYTES = 64,
    PAGE_BYTES = 4096,
    PAGES = 4,
    TURN_BYTES = 2 * LINE_BYTES,
    AHEAD_BYTES = 1024
};

WITH_AVX static inline __m256i load(const char *from) {
    return _mm256_loadu_si256((const __m256i *)from);
}

/* A line's two halves are stored back to back, or they would go to memory one by one. */
WITH_AVX static inline void stream_turn(char *to, char *from, const char *refill, size_t at) {
    enum { VECTORS = TURN_BYTES / sizeof(__m256i) };
    __m256i leaving[VECTORS];
    for (size_t i = 0; i < VECTORS; i++)
        leaving[i] = load(from + at + i * sizeof *leaving);
    for (size_t i = 0; i < VECTORS; i++)
        _mm256_stream_si256((__m256i *)(to + at) + i, leaving[i]);
    for (size_t i = 0; refill && i < VECTORS; i++)
        _mm256_storeu_si256((__m256i *)(from + at) + i, load(refill + at + i * sizeof *leaving));
}

/* What comes from memory is fetched a block ahead. A relay also reads another core's lines and then
 * writes them. Prefetches cannot fault, so they may run past the end. */
static inline void prefetch(const char *from, const char *refill, size_t at, size_t block_bytes) {
    bool leaves_page = at % PAGE_BYTES >= PAGE_BYTES - AHEAD_BYTES;
    size_t soon = AHEAD_BYTES + (leaves_page ? block_bytes - PAGE_BYTES : 0);
    for (size_t end = at + TURN_BYTES; at < end; at += LINE_BYTES) {
        __builtin_prefetch((refill ? refill : from) + at + block_bytes, 0, 2);
        if (refill)
            pycoll_claim(from + at + soon);
    }
}

WITH_AVX static size_t stream_with_avx(char *to, char *from, const char *refill, size_t bytes) {
    size_t done = 0;
    while (bytes - done >= PAGE_BYTES) {
        size_t pages = (bytes - done) / PAGE_BYTES;
        size_t block_bytes = (pages < PAGES ? pages : PAGES) * PAGE_BYTES;
        for (size_t turn = done; turn < done + PAGE_BYTES; turn += TURN_BYTES) {
            for (size_t at = turn; at < done + block_bytes; at += PAGE_BYTES) {
                prefetch(from, refill, at, block_bytes);
                stream_turn(to, from, refill, at);
            }
        }
        done += block_bytes;
    }
    for (; bytes - done >= TURN_BYTES; done += TURN_BYTES)
        stream_turn(to, from, refill, done);
    _mm_sfence();
    return done;
}

size_t pycoll_stream_blocks(char *to, char *from, const char *refill, size_t bytes) {
    bool pays = bytes >= PAGE_BYTES && __builtin_cpu_supports("avx");
    return pays ? stream_with_avx(to, from, refill, bytes) : 0;
}
#else
size_t pycoll_stream_blocks(char *to, char *from, const char *refill, size_t bytes) {
    (void)to, (void)from, (void)refill, (void)bytes;
    return 0;
}
#endif
