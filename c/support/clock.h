/* A clock for the two readings that every call takes.
 *
 * The system's clock waits for all earlier instructions, and two readings of it take a tenth of a
 * short call. This one carries its last reading forward by the CPU's cycle counter, but only for a
 * moment. So a counter that jumps, stalls or differs between cores does no lasting harm. */
#ifndef PYCOLL_CLOCK_H
#define PYCOLL_CLOCK_H

#include "support/platform.h"

typedef struct {
    uint64_t cycles;
    double now_s;
} pycoll_clock_reading;

/* All zero at first. It serves one thread at a time. */
typedef struct {
    pycoll_clock_reading last;
    pycoll_clock_reading base; /* from which the length of a cycle is being measured */
    double cycle_s;
    uint64_t trusted_cycles; /* after `last`; 0 until a cycle has been measured */
} pycoll_clock;

/* Where this stands still, the clock always asks the system. */
static inline uint64_t pycoll_cycles(void) {
#if defined(__x86_64__) && !defined(PYCOLL_SIMULATED)
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

void pycoll_clock_set(pycoll_clock *clock, pycoll_clock_reading reading);

/* As pycoll_now(), but it may step back a little. */
static inline double pycoll_clock_now(pycoll_clock *clock) {
    uint64_t cycles = pycoll_cycles();
    uint64_t passed = cycles - clock->last.cycles; /* huge if the counter has gone back */
    if (passed < clock->trusted_cycles)
        return clock->last.now_s + (double)(int64_t)passed * clock->cycle_s;
    pycoll_clock_set(clock, (pycoll_clock_reading){cycles, pycoll_now()});
    return clock->last.now_s;
}

#endif
