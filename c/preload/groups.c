#include "preload/groups.h"

#include "support/report.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_MIN_BYTES = 64 << 10 };

typedef struct {
    uint64_t min_bytes;  /* the same on all ranks */
    pycoll_group *group; /* NULL until a call is large enough */
} attribute;

static pthread_once_t started = PTHREAD_ONCE_INIT;
static int keyval = MPI_KEYVAL_INVALID;
static atomic_bool finalized;

static int on_comm_free(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)extra;
    attribute *state = value;
    pycoll_group_free(state->group);
    free(state);
    return MPI_SUCCESS;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, in whichever language it is
 * called. Some Fortran bindings would bypass a replacement of the function itself. */
static int on_finalize(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    finalized = true;
    pycoll_finalize();
    return MPI_SUCCESS;
}

static void start(void) {
    int self_keyval = MPI_KEYVAL_INVALID;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_comm_free, &keyval, NULL);
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &self_keyval, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, self_keyval, NULL);
}

/* Read "1048576", "4k" or "64MiB". */
static bool parse_bytes(const char *text, uint64_t *bytes) {
    static const char *const units[] = {"", "b", "k", "kib", "m", "mib", "g", "gib"};
    char *unit = NULL;
    errno = 0;
    long long number = strtoll(text, &unit, 10);
    if (unit == text || number < 0 || errno)
        return false;
    unit += strspn(unit, " ");
    for (unsigned i = 0; i < sizeof units / sizeof units[0]; i++) {
        unsigned shift = i / 2 * 10;
        if (strcasecmp(unit, units[i]) == 0 && number <= INT64_MAX >> shift) {
            *bytes = (uint64_t)number << shift;
            return true;
        }
    }
    return false;
}

/* A variable may not reach every rank, and ranks that decided differently would hang. */
static pycoll_status agree_on_min_bytes(MPI_Comm comm, uint64_t *min_bytes) {
    const char *text = getenv("PYCOLL_PRELOAD_MIN_BYTES");
    uint64_t mine = DEFAULT_MIN_BYTES;
    bool readable = !text || !*text || parse_bytes(text, &mine);
    int64_t proposal = readable ? (int64_t)mine : -1;
    int64_t bounds[2] = {proposal, -proposal};
    if (PMPI_Allreduce(MPI_IN_PLACE, bounds, 2, MPI_INT64_T, MPI_MAX, comm) != MPI_SUCCESS)
        return pycoll_fail(PYCOLL_ERR_MPI, "MPI_Allreduce failed while ranks compared settings.");
    if (!readable)
        return pycoll_fail(
            PYCOLL_ERR_ARGUMENT,
            "PYCOLL_PRELOAD_MIN_BYTES is \"%s\". Write a size such as 0, 4k or 1MiB.", text);
    if (-bounds[1] < 0)
        return pycoll_fail(
            PYCOLL_ERR_PEER,
            "PYCOLL_PRELOAD_MIN_BYTES is not a size on another rank, which says so.");
    *min_bytes = (uint64_t)bounds[0];
    return PYCOLL_OK;
}

static pycoll_status attach(MPI_Comm comm, attribute **attached) {
    uint64_t min_bytes = 0;
    pycoll_status status = agree_on_min_bytes(comm, &min_bytes);
    if (status != PYCOLL_OK)
        return status;
    attribute *state = calloc(1, sizeof *state);
    if (!state)
        return pycoll_out_of_memory("a communicator's attribute");
    state->min_bytes = min_bytes;
    if (PMPI_Comm_set_attr(comm, keyval, state) != MPI_SUCCESS) {
        free(state);
        return pycoll_fail(PYCOLL_ERR_MPI, "MPI_Comm_set_attr failed.");
    }
    *attached = state;
    return PYCOLL_OK;
}

static pycoll_status make_group(MPI_Comm comm, pycoll_group **group) {
    /* MPI lets a rank arrive as late as it likes, so only the user may set a limit. */
    const char *timeout = getenv("PYCOLL_TIMEOUT");
    char name[MPI_MAX_OBJECT_NAME];
    int length = 0;
    PMPI_Comm_get_name(comm, name, &length);
    pycoll_options options = {.name = length > 0 ? name : NULL,
                              .timeout_s = timeout && *timeout ? 0 : INFINITY};
    return pycoll_group_create((const void *)&comm, &options, group);
}

int pycoll_preload_ranks(MPI_Comm comm) {
    int initialized = 0, over = 0, inter = 0, ranks = 0;
    if (finalized || comm == MPI_COMM_NULL)
        return 0;
    /* A program that uses only sessions has no MPI_COMM_WORLD for a topology to describe. */
    PMPI_Initialized(&initialized);
    PMPI_Finalized(&over);
    if (!initialized || over || PMPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS || inter)
        return 0;
    PMPI_Comm_size(comm, &ranks);
    return ranks > 1 ? ranks : 0;
}

pycoll_status pycoll_preload_group(MPI_Comm comm, size_t bytes, pycoll_group **group) {
    attribute *state = NULL;
    int found = 0;
    *group = NULL;
    pthread_once(&started, start);
    PMPI_Comm_get_attr(comm, keyval, (void *)&state, &found);
    pycoll_status status = found ? PYCOLL_OK : attach(comm, &state);
    if (status != PYCOLL_OK || bytes < state->min_bytes)
        return status;
    if (!state->group)
        status = make_group(comm, &state->group);
    *group = state->group;
    return status;
}

int pycoll_preload_result(MPI_Comm comm, pycoll_status status) {
    if (status == PYCOLL_OK)
        return MPI_SUCCESS;
    /* A code has no room for the cause, and the default handler is about to abort. */
    pycoll_log("%s", pycoll_last_error());
    int code = status == PYCOLL_ERR_MEMORY ? MPI_ERR_NO_MEM : MPI_ERR_OTHER;
    PMPI_Comm_call_errhandler(comm, code);
    return code;
}
