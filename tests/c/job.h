/* Jobs whose ranks are threads on the loopback network, each with an engine of its own. */
#ifndef TESTS_JOB_H
#define TESTS_JOB_H

#include "api/engine.h"
#include "transport/loopback/loopback.h"

typedef struct {
    int rank, size;
    pycoll_engine *engine;
    pycoll_loopback *network;
    const void *input; /* the same on all ranks */
} job_rank;

/* Run `body` on every rank, and then end its engine. Returns the most peers that any has sent to.
 */
int job_run(pycoll_loopback_options options, void (*body)(job_rank *self), const void *input);

/* Make a group of `size` members, or of all ranks if `blueprint.members` is NULL. `context` is new
 * to each of them. */
pycoll_status job_make_group(job_rank *self, pycoll_blueprint blueprint, int size, int context,
                             pycoll_group **group);

void job_sleep(double seconds);

/* Ends the program unless `holds`, with this thread's last error. */
#define CHECK(holds) job_check(holds, #holds, __FILE__, __LINE__)
void job_check(bool holds, const char *text, const char *file, int line);

#endif
