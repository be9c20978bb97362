/* What differs between a real machine and the simulator, which supplies its own memory and
 * clock, and charges for every copy. */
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
void pycoll_clear(void *to, size_t bytes);
double pycoll_now(void);
void pycoll_tell_node(void);
void pycoll_await_news(void);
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

static inline void pycoll_clear(void *to, size_t bytes) {
    memset(to, 0, bytes);
}

static inline double pycoll_now(void) {
    struct timespec now = {0, 0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Simulated time would stand still while a rank polls. So there a waiter stops until there is news:
 * from its wire, or from a rank that has told the node of a change in their shared memory. */
static inline void pycoll_tell_node(void) {}
static inline void pycoll_await_news(void) {}
#endif

static inline void pycoll_pause(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* A thread's rounding mode, and whether it traps or flushes subnormals. The default is 0. */
static inline uint64_t pycoll_float_mode(void) {
#ifdef __x86_64__
    return (_mm_getcsr() ^ _MM_MASK_MASK) & ~(unsigned)_MM_EXCEPT_MASK;
#elif defined(__aarch64__)
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
#else
    return 0;
#endif
}

static inline void pycoll_set_float_mode(uint64_t mode) {
#ifdef __x86_64__
    _mm_setcsr(((unsigned)mode ^ _MM_MASK_MASK) | (_mm_getcsr() & _MM_EXCEPT_MASK));
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}

#endif
