/* What differs between a real machine and the simulator, which supplies its own memory. */
#ifndef PYCOLL_PLATFORM_H
#define PYCOLL_PLATFORM_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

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
