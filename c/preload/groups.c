#include "preload/groups.h"

#include "preload/world.h"
#include "support/report.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* What we keep for a communicator, as an attribute. All but the pointer is equal on its ranks. */
typedef struct {
    bool agreed; /* on the policy */
    pycoll_policy policy;
    bool left_to_mpi;    /* for good */
    uint64_t wanted;     /* the calls so far that found no group */
    pycoll_group *group; /* NULL until a call is long enough */
} record;

/* A communicator that this thread is freeing. Its delete callbacks may still make collectives on
 * it, and by then its attributes can be neither read nor set. */
typedef struct farewell {
    MPI_Comm comm;
    record record;
    struct farewell *outer;
} farewell;

static _Thread_local farewell *freeing;
static pthread_once_t has_key = PTHREAD_ONCE_INIT;
static int key = MPI_KEYVAL_INVALID;

static int on_delete(MPI_Comm comm, int own_key, void *value, void *extra) {
    (void)comm, (void)own_key, (void)extra;
    record *kept = value;
    if (pycoll_preload_world())
        pycoll_group_free(kept->group);
    free(kept);
    return MPI_SUCCESS;
}

static void make_key(void) {
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, NULL);
}

static record *find_record(MPI_Comm comm) {
    for (farewell *each = freeing; each; each = each->outer)
        if (each->comm == comm)
            return &each->record;
    record *kept = NULL;
    int found = 0;
    pthread_once(&has_key, make_key);
    PMPI_Comm_get_attr(comm, key, (void *)&kept, &found);
    return found ? kept : NULL;
}

/* NULL if out of memory. */
static record *attach(MPI_Comm comm, record value) {
    record *kept = malloc(sizeof *kept);
    if (!kept || PMPI_Comm_set_attr(comm, key, kept) != MPI_SUCCESS) {
        free(kept);
        return NULL;
    }
    *kept = value;
    return kept;
}

int pycoll_preload_free(MPI_Comm *comm, int (*release)(MPI_Comm *)) {
    if (!pycoll_preload_world() || !comm || *comm == MPI_COMM_NULL)
        return release(comm);
    farewell last = {.comm = *comm, .outer = freeing};
    record *kept = find_record(*comm);
    if (kept) {
        last.record = *kept;
        kept->group = NULL;
        PMPI_Comm_delete_attr(*comm, key);
    }
    freeing = &last;
    int code = release(comm);
    freeing = last.outer;
    /* A callback that fails keeps the communicator alive. */
    if (code == MPI_SUCCESS || !last.record.agreed || !attach(last.comm, last.record))
        pycoll_group_free(last.record.group);
    return code;
}

bool pycoll_preload_caller(MPI_Comm comm, pycoll_caller *caller) {
    int inter = 0;
    *caller = (pycoll_caller){.comm = comm};
    if (!pycoll_preload_world() || comm == MPI_COMM_NULL ||
        PMPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS || inter)
        return false;
    PMPI_Comm_rank(comm, &caller->rank);
    PMPI_Comm_size(comm, &caller->size);
    return caller->size > 1;
}

static bool must_carry(const pycoll_caller *caller, const pycoll_policy *policy) {
    return caller->order_matters && policy->sums == PYCOLL_REPRODUCIBLE;
}

static bool is_short(const pycoll_caller *caller, size_t bytes, const pycoll_policy *policy) {
    return bytes < policy->min_bytes && !must_carry(caller, policy);
}

bool pycoll_preload_is_short(const pycoll_caller *caller, size_t bytes) {
    return bytes == 0 || is_short(caller, bytes, &pycoll_preload_world()->policy);
}

static pycoll_status build_group(MPI_Comm comm, pycoll_wire *wire, pycoll_group **group) {
    char name[MPI_MAX_OBJECT_NAME];
    int length = 0;
    PMPI_Comm_get_name(comm, name, &length);
    /* MPI lets a rank arrive as late as it likes, so only the user may set a limit. */
    pycoll_blueprint blueprint = {
        .options = {.name = length > 0 ? name : NULL,
                    .timeout_s = pycoll_preload_variable("PYCOLL_TIMEOUT") ? 0 : INFINITY}};
    return pycoll_group_build_on(NULL, wire, &blueprint, group);
}

/* Either all ranks get a group, or none does. A failure is that of the agreement itself. */
static pycoll_status make_group(const pycoll_caller *caller, const int *members, record *kept) {
    static atomic_bool warned;
    pycoll_wire *wire = NULL;
    pycoll_status status = pycoll_preload_wire(caller->comm, members, &wire);
    if (!wire)
        return status;
    pycoll_status made = build_group(caller->comm, wire, &kept->group);

    /* The first rank that has failed speaks for all; one that knows the cause, if there is any. */
    int64_t claim = made == PYCOLL_OK ? 0 : caller->size - caller->rank;
    claim += made == PYCOLL_OK || made == PYCOLL_ERR_PEER ? 0 : caller->size;
    int64_t strongest = claim;
    status = pycoll_preload_agree(caller->comm, &strongest, 1, MPI_MAX);
    if (status == PYCOLL_OK && strongest == 0)
        return PYCOLL_OK;
    if (status == PYCOLL_OK && claim == strongest && !atomic_exchange(&warned, true))
        pycoll_log("leaving a communicator's collectives to MPI: %s", pycoll_last_error());
    pycoll_group_free(made == PYCOLL_OK ? kept->group : NULL);
    kept->group = NULL;
    kept->left_to_mpi = true;
    return status;
}

/* The part of finding a group that takes the other ranks. */
static pycoll_status negotiate(const pycoll_caller *caller, size_t bytes, record *kept) {
    int *members = malloc((size_t)caller->size * sizeof *members);
    if (!members)
        return pycoll_out_of_memory("a communicator's ranks");
    pycoll_status status = PYCOLL_OK;
    kept->left_to_mpi = !pycoll_preload_members(caller->comm, caller->size, members);
    if (!kept->left_to_mpi && !kept->agreed) {
        status = pycoll_preload_agree_on_policy(caller->comm, &kept->policy);
        kept->agreed = status == PYCOLL_OK;
    }
    if (!kept->left_to_mpi && kept->agreed && !is_short(caller, bytes, &kept->policy))
        status = make_group(caller, members, kept);
    free(members);
    return status;
}

static int leave_to_mpi(const pycoll_caller *caller, const record *kept) {
    if (!must_carry(caller, kept->agreed ? &kept->policy : &pycoll_preload_world()->policy))
        return PYCOLL_NOT_OURS;
    pycoll_set_error(
        "a sum cannot be reproducible on a communicator that %s, or unset PYCOLL_SUMS.",
        kept->left_to_mpi ? "joins separate launches, or whose group has failed. See to that"
                          : "finds all of a rank's groups in use. Free other communicators");
    return pycoll_preload_result(caller, PYCOLL_ERR_ARGUMENT);
}

int pycoll_preload_group(pycoll_caller *caller, size_t bytes) {
    record *kept = find_record(caller->comm);
    if (!kept)
        kept = attach(caller->comm, (record){0});
    if (!kept)
        return pycoll_preload_result(caller, pycoll_out_of_memory("a communicator's attribute"));
    if (kept->left_to_mpi || is_short(caller, bytes, &kept->policy))
        return leave_to_mpi(caller, kept);

    /* While all contexts are taken, only the calls numbered 1, 2, 4, 8 and so on ask again. */
    if (!kept->group) {
        kept->wanted++;
        if (!kept->agreed || must_carry(caller, &kept->policy) ||
            (kept->wanted & (kept->wanted - 1)) == 0) {
            pycoll_status status = negotiate(caller, bytes, kept);
            if (status != PYCOLL_OK)
                return pycoll_preload_result(caller, status);
        }
    }
    caller->group = kept->group;
    return kept->group ? MPI_SUCCESS : leave_to_mpi(caller, kept);
}

int pycoll_preload_result(const pycoll_caller *caller, pycoll_status status) {
    if (status == PYCOLL_OK)
        return MPI_SUCCESS;
    /* A code has no room for the cause, and the default handler is about to abort. */
    pycoll_log("%s", pycoll_last_error());
    /* All ranks see a mismatch in the same call, so a program that goes on can do so with MPI. */
    if (status == PYCOLL_ERR_MISMATCH && caller->group)
        find_record(caller->comm)->left_to_mpi = true;
    int code = status == PYCOLL_ERR_MEMORY ? MPI_ERR_NO_MEM : MPI_ERR_OTHER;
    PMPI_Comm_call_errhandler(caller->comm, code);
    return code;
}
