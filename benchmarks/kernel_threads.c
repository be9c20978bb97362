/* Measure the in-place sum of two arrays on one thread and on two, in turns. */
#include "kernels/kernels.h"
#include "support/platform.h"
#include "support/workers.h"

#include <math.h>
#include <stdio.h>

enum { MOST_BYTES = 64 << 20, TURNS = 9 };

static char left[MOST_BYTES], right[MOST_BYTES];

typedef struct {
    pycoll_reduction reduction;
    size_t bytes;
} sum;

static void add_share(const void *context, int share, int shares) {
    const sum *task = context;
    size_t end, begin = pycoll_share_of(task->bytes, share, shares, &end);
    const void *operands[] = {left + begin, right + begin};
    pycoll_reduce(&task->reduction, left + begin, PYCOLL_VALUE, operands, 2, PYCOLL_VALUE,
                  (end - begin) / pycoll_dtype_bytes(task->reduction.dtype));
}

static double bytes_per_s(const pycoll_workers *workers, const sum *task) {
    double start_s = pycoll_now();
    for (size_t done = 0; done < MOST_BYTES; done += task->bytes)
        pycoll_workers_run(workers, add_share, task, task->bytes);
    return MOST_BYTES / (pycoll_now() - start_s);
}

int main(void) {
    static const pycoll_dtype dtypes[] = {PYCOLL_FLOAT32, PYCOLL_BFLOAT16};
    static pycoll_worker_pool pool;
    memset(right, 0, sizeof right); /* or all its pages would be one */
    printf("Measured, the best of %d turns, with the %s kernels\n", TURNS, pycoll_kernel_name());
    for (int at = 0; at < 2; at++) {
        for (size_t bytes = 256 << 10; bytes <= MOST_BYTES; bytes *= 16) {
            sum task = {{dtypes[at], PYCOLL_SUM, .ranks = 2}, bytes};
            double one = 0, two = 0;
            for (int turn = 0; turn < TURNS; turn++) {
                one = fmax(one, bytes_per_s(&(pycoll_workers){&pool, 1}, &task));
                two = fmax(two, bytes_per_s(&(pycoll_workers){&pool, 2}, &task));
            }
            printf("%-8s %6zu KiB: %5.1f GB/s on one thread, %5.1f on two, %.2fx\n",
                   pycoll_dtype_name(dtypes[at]), bytes >> 10, one / 1e9, two / 1e9, two / one);
        }
    }
    pycoll_worker_pool_stop(&pool);
    return EXIT_SUCCESS;
}
