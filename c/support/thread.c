#include "support/thread.h"

#include "support/platform.h"

#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHORTEST_SLICE_NS = 100000, PAUSES_PER_YIELD = 64 };

bool pycoll_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

void pycoll_thread_join(pthread_t thread) {
    pthread_join(thread, NULL);
}

/* It yields now and then, in case the thread that it waits for needs this core. */
bool pycoll_spin_while(atomic_int *word, int seen, double seconds) {
    for (double until_s = pycoll_now() + seconds; pycoll_now() < until_s; sched_yield()) {
        for (int pauses = 0; pauses < PAUSES_PER_YIELD; pauses++) {
            if (atomic_load(word) != seen)
                return true;
            pycoll_pause();
        }
    }
    return false;
}

void pycoll_sleep_while(atomic_int *word, int seen) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
}

void pycoll_wake_sleepers(atomic_int *word, int count) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

void pycoll_ask_for_short_slices(void) {
    struct { /* sched_setattr(2), which few C libraries declare */
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } wishes = {0};
    if (syscall(SYS_sched_getattr, 0, &wishes, sizeof wishes, 0) == 0 &&
        wishes.policy == SCHED_OTHER) {
        wishes.runtime_ns = SHORTEST_SLICE_NS;
        syscall(SYS_sched_setattr, 0, &wishes, 0);
    }
}
