#include "support/cores.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* From Open MPI, MPICH and Intel MPI, Cray's PALS, Fujitsu's scheduler and torchrun. */
static const char *const local_size_variables[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                                   "PALS_LOCAL_SIZE", "PJM_PROC_BY_NODE",
                                                   "LOCAL_WORLD_SIZE"};

/* The greatest count in a list such as Slurm's "4(x3),2", or 0. */
static long most_in(const char *list) {
    long most = 0;
    for (const char *item = list; item; item = strchr(item, ',')) {
        item += *item == ',';
        long count = strtol(item, NULL, 10);
        most = count > most ? count : most;
    }
    return most;
}

static long ranks_on_host(int world_size) {
    long ranks = 0;
    for (size_t at = 0; at < sizeof local_size_variables / sizeof(char *) && ranks == 0; at++)
        ranks = most_in(getenv(local_size_variables[at]));
    if (ranks == 0)
        ranks = most_in(getenv("SLURM_STEP_TASKS_PER_NODE"));
    return ranks > 0 ? ranks : world_size;
}

int pycoll_allowed_cores(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

/* The kernel cuts a wish for all cores down to the job's cpuset. */
static int cores_of_job(void) {
    cpu_set_t allowed, all;
    memset(&all, 0xff, sizeof all);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 1;
    sched_setaffinity(0, sizeof all, &all);
    int cores = pycoll_allowed_cores();
    sched_setaffinity(0, sizeof allowed, &allowed);
    return cores;
}

int pycoll_own_cores(int world_size) {
    int allowed = pycoll_allowed_cores();
    long share = allowed > 1 ? cores_of_job() / ranks_on_host(world_size) : 1;
    return share < 1 ? 1 : share < allowed ? (int)share : allowed;
}
