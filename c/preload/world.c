#include "preload/world.h"

#include "support/hash.h"
#include "support/report.h"
#include "transport/mpi/adapter.h"
#include "transport/mpi/open.h"

#include <unistd.h>

enum {
    CONTEXTS = 64, /* few, since each group holds scratch space and shared memory */
    ATTEMPTS = 16  /* to claim a context that other threads may be claiming too */
};

static pycoll_world world;
static MPI_Group everyone;
static atomic_bool running;
static atomic_bool in_use[CONTEXTS];

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, the newest first. Ours is the
 * oldest, so the program's own callbacks still find pycoll running, on all ranks alike. */
static int on_finalize(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    running = false;
    pycoll_finalize();
    PMPI_Group_free(&everyone);
    PMPI_Comm_free(&world.comm);
    return MPI_SUCCESS;
}

/* The program has no attributes yet, so duplicating its communicator runs none of its code. */
void pycoll_preload_start(void) {
    int size = 0, key = MPI_KEYVAL_INVALID;
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    if (running || size == 1 || pycoll_mpi_ready() != PYCOLL_OK ||
        PMPI_Comm_dup(MPI_COMM_WORLD, &world.comm) != MPI_SUCCESS)
        return;
    PMPI_Comm_set_errhandler(world.comm, MPI_ERRORS_RETURN);
    PMPI_Comm_group(MPI_COMM_WORLD, &everyone);
    /* A failure leaves the threshold at 0. The first collective then meets it again, by which time
     * the program has had the chance to set an error handler. */
    (void)pycoll_preload_agree_on_policy(world.comm, &world.policy);
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    PMPI_Comm_free_keyval(&key);
    running = true;
}

const pycoll_world *pycoll_preload_world(void) {
    return running ? &world : NULL;
}

bool pycoll_preload_members(MPI_Comm comm, int size, int *members) {
    MPI_Group group = MPI_GROUP_NULL;
    PMPI_Comm_group(comm, &group);
    bool known = true;
    for (int rank = 0; rank < size && known; rank++) {
        members[rank] = rank;
        /* Open MPI searches all of the world for each rank, which its duplicates need not do. */
        if (group != everyone)
            known = PMPI_Group_translate_ranks(group, 1, &rank, everyone, &members[rank]) ==
                        MPI_SUCCESS &&
                    members[rank] != MPI_UNDEFINED;
    }
    PMPI_Group_free(&group);
    return known;
}

/* Find a context that is free on all ranks, or -1. The search starts at a place that rank 0 draws,
 * so that threads which search at the same time seldom pick the same one. */
static pycoll_status find_context(MPI_Comm comm, int rank, int *found) {
    static atomic_uint draws;
    uint64_t vacant = 0;
    for (int context = 0; context < CONTEXTS && context < pycoll_mpi_contexts(); context++)
        vacant |= (uint64_t)!in_use[context] << context;
    int64_t start = (int64_t)(pycoll_mix((uint64_t)getpid(), draws++) % CONTEXTS);

    int64_t common[] = {(int64_t)vacant, rank == 0 ? start : -1};
    pycoll_status status = pycoll_preload_agree(comm, common, 2, MPI_BAND);
    *found = -1;
    for (int turn = 0; turn < CONTEXTS && status == PYCOLL_OK && *found < 0; turn++) {
        int context = (int)(common[1] + turn) % CONTEXTS;
        if ((uint64_t)common[0] >> context & 1)
            *found = context;
    }
    return status;
}

pycoll_status pycoll_preload_wire(MPI_Comm comm, const int *members, pycoll_wire **wire) {
    int rank = 0, size = 0, context = -1;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &size);
    pycoll_progress(); /* groups that all ranks have given up return their contexts */

    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        *wire = NULL;
        pycoll_status status = find_context(comm, rank, &context);
        if (context < 0)
            return status;
        bool claimed = !atomic_exchange(&in_use[context], true);
        if (claimed && pycoll_mpi_share((const void *)&world.comm, members, size, rank, context,
                                        &in_use[context], wire) != PYCOLL_OK)
            in_use[context] = claimed = false;

        int64_t by_all = claimed;
        status = pycoll_preload_agree(comm, &by_all, 1, MPI_MIN);
        if (status == PYCOLL_OK && by_all)
            return PYCOLL_OK;
        if (claimed)
            (*wire)->ops->close(*wire);
        *wire = NULL;
        if (status != PYCOLL_OK)
            return status;
    }
    return PYCOLL_OK;
}
