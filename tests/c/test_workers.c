/* Each share of a task is done once, and is there to be read when the pool says so. */
#include "job.h"

#include "support/workers.h"

#include <stdlib.h>

enum { COUNT = 50021, TASKS = 3, ROUNDS = 200, BYTES = COUNT * sizeof(int) };

static void count_up(const void *context, int share, int shares) {
    int *counts = (int *)context;
    for (size_t end, at = pycoll_share_of(COUNT, share, shares, &end); at < end; at++)
        counts[at]++;
}

static void check_counts(const int *counts, int expected) {
    for (int at = 0; at < COUNT; at++)
        CHECK(counts[at] == expected);
}

int main(void) {
    static int handed_over[TASKS][COUNT], own[COUNT];
    pycoll_worker_pool pool = {0};
    pycoll_workers workers = {&pool, 4};
    for (int round = 1; round <= ROUNDS; round++) {
        unsigned numbers[TASKS];
        if (round % 100 < 50)
            pycoll_workers_alert(&workers);
        for (int task = 0; task < TASKS; task++) {
            while (!pycoll_workers_have_room(&workers))
                pycoll_workers_assist(&workers);
            numbers[task] = pycoll_workers_hand_over(&workers, count_up, handed_over[task], BYTES);
        }
        pycoll_workers_run(&workers, count_up, own, BYTES);
        check_counts(own, round);

        if (round % 2) /* as when a call fails */
            pycoll_workers_finish(&workers);
        for (int task = TASKS - 1; task >= 0; task--) {
            while (round % 2 == 0 && !pycoll_workers_have_done(&workers, numbers[task]))
                pycoll_workers_assist(&workers);
            check_counts(handed_over[task], round);
        }
        if (round % 50 == 0) /* long enough for the workers to fall asleep */
            job_sleep(10 * PYCOLL_LINGER_S);
    }
    pycoll_worker_pool_stop(&pool);
    return EXIT_SUCCESS;
}
