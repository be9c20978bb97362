/* What differs between a real machine and the simulator, which supplies its own memory. */
#ifndef PYCOLL_PLATFORM_H
#define PYCOLL_PLATFORM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#ifdef PYCOLL_SIMULATED
static const bool pycoll_simulated = true;

void *pycoll_scratch_alloc(size_t bytes);
void pycoll_scratch_free(void *scratch);
void pycoll_copy(void *to, const void *from, size_t bytes);
#else
static const bool pycoll_simulated = false;

/* `bytes` is a multiple of the alignment. */
static inline void *pycoll_scratch_alloc(size_t bytes) {
    return aligned_alloc(256, bytes);
}

static inline void pycoll_scratch_free(void *scratch) {
    free(scratch);
}

static inline void pycoll_copy(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
}
#endif

/* Copy past the caches, which saves reading the lines that are about to be overwritten. */
static inline void pycoll_stream(char *to, const char *from, size_t bytes) {
#if defined(__x86_64__) && !defined(PYCOLL_SIMULATED)
    enum { LINE = 64, LEAST_BYTES = 4096 };
    if (bytes >= LEAST_BYTES) {
        size_t head = -(uintptr_t)to % LINE, end = bytes - (bytes - head) % LINE;
        memcpy(to, from, head);
        for (size_t at = head; at < end; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
        memcpy(to + end, from + end, bytes - end);
        _mm_sfence();
        return;
    }
#endif
    pycoll_copy(to, from, bytes);
}

static inline void pycoll_pause(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline double pycoll_now(void) {
    struct timespec now = {0, 0};
    if (!pycoll_simulated)
        clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
