#include "support/thread.h"

#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHORTEST_SLICE_NS = 100000 };

bool pycoll_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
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
