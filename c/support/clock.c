#include "support/clock.h"

#include <math.h>

/* Long enough that the time between a reading's two halves hardly counts. */
static const double MEASURING_S = 10e-3;

/* A moment is bounded both ways, since a cycle may have been measured far too long or too short. */
static const double MOST_TRUSTED_S = 100e-6, MOST_TRUSTED_CYCLES = 500e3;

void pycoll_clock_set(pycoll_clock *clock, pycoll_clock_reading reading) {
    pycoll_clock_reading base = clock->base;
    clock->last = reading;
    if (reading.now_s - base.now_s < MEASURING_S)
        return;
    clock->base = reading;
    clock->trusted_cycles = 0;
    if (base.cycles == 0 || reading.cycles <= base.cycles)
        return;
    clock->cycle_s = (reading.now_s - base.now_s) / (double)(reading.cycles - base.cycles);
    clock->trusted_cycles = (uint64_t)fmin(MOST_TRUSTED_S / clock->cycle_s, MOST_TRUSTED_CYCLES);
}
