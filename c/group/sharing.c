#include "group/sharing.h"

#include "group/bootstrap.h"
#include "support/platform.h"
#include "transport/shm/rounds.h"

#include <errno.h>

/* Of the lowest rank that has any. */
typedef struct {
    int rank, error;
    bool attaching;
} trouble;

static void keep_first_trouble(void *own, const void *theirs) {
    if (((const trouble *)own)->error == 0)
        *(trouble *)own = *(const trouble *)theirs;
}

static const char *remedy_for(trouble first) {
    if (first.error == EMFILE || first.error == ENFILE)
        return "Raise the limit on open files (ulimit -n)";
    if (first.error == ENOMEM)
        return "Free some memory, or raise its limit (ulimit -v) or vm.max_map_count";
    if (first.attaching && (first.error == EACCES || first.error == EPERM))
        return "Run a node's ranks as one user, and let them see each other in /proc";
    if (first.attaching)
        return "Check that the topology puts only ranks of one host and one container on a node";
    if (first.error == EFBIG)
        return "Raise the limit on file size (ulimit -f)";
    return first.error == ENOSPC ? "Enlarge /dev/shm" : "Mount a writable tmpfs on /dev/shm";
}

static void warn_once(pycoll_group *group, size_t bytes, trouble first) {
    pycoll_engine *engine = group->facts.engine;
    if (group->roster.rank == 0 && !engine->warned_of_sharing)
        pycoll_log("rank %d cannot share %zu bytes in /dev/shm with its node (%s), so data will be "
                   "copied or go through MPI, which is slower. %s.",
                   first.rank, bytes, strerror(first.error), remedy_for(first));
    engine->warned_of_sharing = true;
}

static pycoll_team node_team(const pycoll_group *group) {
    const pycoll_embedding *embedding = group->embedding;
    const int *first = &embedding->first_member[embedding->node_of[group->roster.rank]];
    return (pycoll_team){first[1] - first[0], embedding->local_of[group->roster.rank],
                         embedding->members + first[0]};
}

static int attach_others(pycoll_shared_array *array, size_t bytes,
                         const pycoll_segment_handle *handles) {
    for (int rank = 0; rank < array->ranks; rank++) {
        if (rank == array->rank ||
            handles[rank].descriptor < 0) /* its maker has the better errno */
            continue;
        array->segments[rank] = pycoll_segment_attach(bytes, &handles[rank]);
        if (!array->segments[rank])
            return errno;
    }
    return 0;
}

/* Give every rank a segment that its node maps, or, if that fails anywhere, give none any. The
 * caller frees `*handles`. */
static pycoll_status share(pycoll_group *group, size_t bytes, bool inherited,
                           pycoll_shared_array **shared, pycoll_segment_handle **handles) {
    pycoll_team node = node_team(group),
                workers = {group->embedding->ranks, group->roster.rank, NULL};
    pycoll_shared_array *array = pycoll_shared_array_new(node.size, node.index);
    pycoll_segment_handle own = {.descriptor = -1};
    if (array)
        array->segments[node.index] = pycoll_segment_create(bytes, inherited, &own);
    trouble first = {group->roster.rank, own.descriptor < 0 ? errno : 0, false};

    pycoll_status status = pycoll_bootstrap_gather(group, node, &own, sizeof own, (void **)handles);
    if (status == PYCOLL_OK && array && !first.error)
        first = (trouble){first.rank, attach_others(array, bytes, *handles), true};
    if (status == PYCOLL_OK)
        status = pycoll_bootstrap_agree(group, workers, &first, sizeof first, keep_first_trouble);
    pycoll_segment_close_handle(&own);

    if (status == PYCOLL_OK && first.error)
        warn_once(group, bytes, first);
    if (status == PYCOLL_OK && !first.error)
        *shared = array;
    else
        pycoll_shared_array_destroy(array);
    return status;
}

pycoll_status pycoll_open_mailboxes(pycoll_group *group) {
    if (group->embedding->most_local == 1 || pycoll_serves(group))
        return PYCOLL_OK;
    const pycoll_setup *setup = &group->facts.setup;
    pycoll_team team = node_team(group);
    pycoll_node node = {.channels = 1 + pycoll_most_slots(setup),
                        .buffer_bytes = pycoll_mailbox_buffer_bytes(setup),
                        .ranks = team.size,
                        .members = team.members,
                        .local_of = group->embedding->local_of,
                        .arrays = &group->arrays,
                        .workers = &group->workers};
    pycoll_shared_array *mailboxes = NULL;
    pycoll_segment_handle *handles = NULL;
    size_t bytes = pycoll_mailbox_bytes(&node);
    pycoll_status status =
        share(group, bytes + pycoll_pipes_bytes(node.ranks), false, &mailboxes, &handles);
    if (mailboxes) {
        group->node = pycoll_rounds_open(&node, mailboxes, handles);
        group->pipes = group->node ? pycoll_pipes_open(mailboxes, bytes, handles) : NULL;
        status = group->pipes ? PYCOLL_OK : pycoll_out_of_memory("a node's mailboxes");
    }
    free(handles);
    return status;
}

pycoll_status pycoll_group_share(pycoll_group *group, const pycoll_arguments *call,
                                 pycoll_shared_array **array, void **data) {
    pycoll_request request;
    pycoll_status status = pycoll_bootstrap_hold(group, call, &request);
    if (status != PYCOLL_OK)
        return status;
    pycoll_arrays_sweep(&group->arrays);
    pycoll_segment_handle *handles = NULL;
    if (group->node && call->call.count > 0)
        status = share(group, pycoll_call_bytes(&call->call), true, array, &handles);
    free(handles);
    if (*array) {
        (*array)->id = ++group->arrays_made;
        pycoll_link_append(&group->arrays, &(*array)->link);
        *data = pycoll_own_data(*array);
    }
    pycoll_bootstrap_let_go(group, &request);
    return status;
}

void pycoll_group_unshare(pycoll_shared_array *array) {
    pycoll_shared_array_discard(array);
}
