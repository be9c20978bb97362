#include "python/glue.h"

#include <math.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

static pycoll_call decode(int code, int root, size_t count) {
    return (pycoll_call){(pycoll_collective)(code >> 12),
                         (pycoll_dtype)(code & 15),
                         (pycoll_op)(code >> 4 & 15),
                         (pycoll_algorithm)(code >> 8 & 15),
                         root,
                         count};
}

int pycoll_allreduce_in_place(pycoll_group *group, int code, void *buffer, size_t count) {
    pycoll_call call = decode(code, 0, count);
    return (int)pycoll_run(group, &call, buffer, buffer);
}

int pycoll_run_plain(pycoll_group *group, int code, int root, const char *in, size_t in_count,
                     char *out, size_t out_count) {
    int ranks = pycoll_group_setup(group)->embedding->ranks;
    bool gathers = code >> 12 == PYCOLL_ALLGATHER;
    pycoll_call call = decode(code, root, gathers ? in_count : out_count);
    if (root < 0 || root >= ranks)
        return -1;
    if (call.collective != PYCOLL_BROADCAST) {
        uintptr_t part = (uintptr_t)(gathers ? in : out), whole = (uintptr_t)(gathers ? out : in);
        size_t bytes = call.count * pycoll_dtype_bytes(call.dtype);
        bool apart = part + bytes <= whole || whole + (size_t)ranks * bytes <= part;
        if ((gathers ? out_count : in_count) != (size_t)ranks * call.count ||
            !(apart || part == whole + (size_t)pycoll_group_rank(group) * bytes))
            return -1;
    }
    return (int)pycoll_run(group, &call, in, out);
}

static struct timespec grace;
static pycoll_text last_words;

static void *exit_after_grace(void *unused) {
    (void)unused;
    while (nanosleep(&grace, &grace) != 0)
        ;
    pycoll_log("%s", last_words.chars);
    _exit(1);
}

void pycoll_exit_within(double seconds, const char *reason) {
    pthread_t thread;
    grace.tv_sec = (time_t)fmin(ceil(seconds), 1e9);
    pycoll_append(&last_words, "%s", reason);
    if (pthread_create(&thread, NULL, exit_after_grace, NULL) == 0)
        pthread_detach(thread);
}
