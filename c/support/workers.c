#include "support/workers.h"

#include "support/platform.h"

typedef struct {
    char *to;
    const char *from;
    size_t bytes;
} copy_task;

static void copy_share(const void *context, int share, int shares) {
    const copy_task *copy = context;
    size_t end, begin = pycoll_share_of(copy->bytes, share, shares, &end);
    pycoll_copy(copy->to + begin, copy->from + begin, end - begin);
}

void pycoll_workers_copy(const pycoll_workers *workers, void *to, const void *from, size_t bytes) {
    pycoll_workers_run(workers, copy_share, &(copy_task){to, from, bytes}, bytes);
}
