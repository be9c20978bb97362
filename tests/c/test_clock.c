/* The calls' clock trusts the cycle counter only for a moment, whatever that counter does. */
#include "job.h"

#include "support/clock.h"

#include <math.h>

static const uint64_t START_CYCLES = 1000000000;

/* A clock that has seen its counter reach `cycles` in one second. */
static pycoll_clock measured(uint64_t cycles) {
    pycoll_clock clock = {0};
    pycoll_clock_set(&clock, (pycoll_clock_reading){START_CYCLES, 5});
    CHECK(clock.trusted_cycles == 0);
    pycoll_clock_set(&clock, (pycoll_clock_reading){cycles, 6});
    return clock;
}

int main(void) {
    pycoll_clock steady = measured(3 * START_CYCLES), stalled = measured(START_CYCLES + 1000000);
    CHECK(fabs(steady.cycle_s - 0.5e-9) < 1e-15 && steady.trusted_cycles > 0);
    CHECK((double)stalled.trusted_cycles * stalled.cycle_s < 1e-3);
    CHECK(measured(UINT64_MAX).trusted_cycles < 1000000);
    CHECK(measured(START_CYCLES).trusted_cycles == 0);
    CHECK(measured(START_CYCLES / 2).trusted_cycles == 0);

    pycoll_clock clock = {0};
    for (double end_s = pycoll_now() + 0.05, after_s = 0; after_s < end_s;) {
        double now_s = pycoll_clock_now(&clock);
        after_s = pycoll_now();
        CHECK(now_s < after_s + 1e-3);
    }
    return EXIT_SUCCESS;
}
