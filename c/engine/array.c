/* Memory that all ranks of a node map: the mailboxes, and the arrays of pycoll.empty. */
#include "engine/state.h"

#include "transport/remote.h"
#include "transport/segment.h"

#include <errno.h>

/* A user's array follows a line that says whether its owner has freed it. Until all have, a rank
 * may still lend from its own, so the others keep it mapped. */
static atomic_bool *freed_flag(const pycoll_array *array, int rank) {
    return (atomic_bool *)array->mappings[rank];
}

void *pycoll_array_data(const pycoll_array *array) {
    return array->mappings[array->rank] + PYCOLL_CACHE_LINE;
}

size_t pycoll_offset_in(const pycoll_array *array, const char *address) {
    return (size_t)(address - (const char *)pycoll_array_data(array));
}

static void unmap_others(pycoll_array *array) {
    for (int rank = 0; rank < array->ranks; rank++) {
        if (rank != array->rank) {
            pycoll_segment_unmap(array->mappings[rank], array->bytes);
            array->mappings[rank] = NULL;
        }
    }
}

static void destroy(pycoll_array *array) {
    if (!array)
        return;
    unmap_others(array);
    pycoll_segment_unmap(array->mappings[array->rank], array->bytes);
    free(array);
}

static int local_ranks(const pycoll_group *group) {
    const int *first = &group->embedding->first_member[group->embedding->node_of[group->rank]];
    return first[1] - first[0];
}

static int attach_others(const pycoll_group *group, const pycoll_ticket *tickets,
                         pycoll_array *array) {
    const pycoll_embedding *embedding = group->embedding;
    const int *members =
        embedding->members + embedding->first_member[embedding->node_of[group->rank]];
    for (int rank = 0; rank < array->ranks; rank++) {
        const pycoll_ticket *ticket = &tickets[members[rank]];
        array->processes[rank] = ticket->process;
        if (rank == array->rank || ticket->descriptor < 0) /* its maker has the better errno */
            continue;
        array->mappings[rank] = pycoll_segment_attach(array->bytes, ticket);
        if (!array->mappings[rank])
            return errno;
    }
    return 0;
}

static void warn_once(const pycoll_group *group, size_t bytes, int64_t trouble) {
    static bool warned;
    if (group->rank == 0 && !warned)
        pycoll_log("rank %d cannot share %zu bytes in /dev/shm with its node (%s), so data will be "
                   "copied or go through MPI, which is slower. Enlarge /dev/shm, and check that "
                   "the topology puts only ranks of one host on a node.",
                   (int)(trouble >> 16), bytes, strerror((int)(trouble & 0xFFFF)));
    warned = true;
}

/* Give every rank a segment that its node maps, or, if that fails anywhere, give none any. */
static pycoll_status share(pycoll_group *group, pycoll_call call, size_t bytes,
                           pycoll_array **shared) {
    const pycoll_embedding *embedding = group->embedding;
    int ranks = local_ranks(group);
    pycoll_array *array =
        calloc(1, sizeof *array + (size_t)ranks * (sizeof(char *) + sizeof(int32_t)));
    /* After a failure MPI may still use these, so they are then left allocated. */
    struct {
        int64_t trouble;
        pycoll_ticket tickets[];
    } *round = calloc(1, sizeof *round + (size_t)embedding->ranks * sizeof(pycoll_ticket));
    if (!array || !round) {
        free(array);
        free(round);
        return pycoll_out_of_memory("shared memory's bookkeeping");
    }
    *array =
        (pycoll_array){.bytes = bytes, .ranks = ranks, .rank = embedding->local_of[group->rank]};

    array->processes = (int32_t *)(array->mappings + ranks);
    pycoll_ticket *own = &round->tickets[group->rank];
    array->mappings[array->rank] = pycoll_segment_create(bytes, own);
    int error = array->mappings[array->rank] ? 0 : errno;
    pycoll_ticket ticket = *own;
    pycoll_call gather = {PYCOLL_ALLGATHER, PYCOLL_UINT8, .count = sizeof ticket};
    pycoll_status status = pycoll_run_as(group, call, gather, own, round->tickets);
    if (status == PYCOLL_OK) {
        if (!error)
            error = attach_others(group, round->tickets, array);
        round->trouble = error ? (int64_t)group->rank << 16 | error : 0;
        pycoll_call worst = {PYCOLL_ALLREDUCE, PYCOLL_INT64, PYCOLL_MAX, PYCOLL_TORUS, .count = 1};
        status = pycoll_run_as(group, call, worst, &round->trouble, &round->trouble);
    }
    pycoll_ticket_close(&ticket);

    if (status == PYCOLL_OK && round->trouble)
        warn_once(group, bytes, round->trouble);
    if (status == PYCOLL_OK && !round->trouble)
        *shared = array;
    else
        destroy(array);
    if (status == PYCOLL_OK)
        free(round);
    return status; /* NOLINT(clang-analyzer-unix.Malloc) */
}

pycoll_status pycoll_open_mailboxes(pycoll_group *group) {
    if (pycoll_simulated || group->embedding->most_local == 1 || pycoll_serves(group))
        return PYCOLL_OK;
    const pycoll_setup *setup = &group->setup;
    pycoll_array *mailboxes = NULL;
    pycoll_status status = share(group, (pycoll_call){.collective = PYCOLL_CREATE},
                                 pycoll_mailbox_bytes(pycoll_most_slots(setup),
                                                      local_ranks(group), pycoll_mailbox_buffer_bytes(setup)),
                                 &mailboxes);
    if (!mailboxes)
        return status;
    pycoll_free_strands(group); /* they were made without channels */
    group->mailboxes = mailboxes;
    group->reaches_node = true;
    for (int rank = 0; rank < mailboxes->ranks; rank++)
        group->reaches_node &= pycoll_remote_is_reachable(mailboxes->processes[rank]);
    return status;
}

static void sweep(pycoll_group *group) {
    for (pycoll_array **link = &group->arrays; *link;) {
        pycoll_array *array = *link;
        bool unused = true;
        for (int rank = 0; rank < array->ranks; rank++)
            unused &= atomic_load(freed_flag(array, rank));
        if (unused) {
            *link = array->next;
            destroy(array);
        } else {
            link = &array->next;
        }
    }
}

pycoll_status pycoll_array_create(pycoll_group *group, size_t count, pycoll_dtype dtype,
                                  pycoll_array **array) {
    pycoll_call call = {PYCOLL_EMPTY, dtype, .count = count};
    size_t bytes = PYCOLL_CACHE_LINE + count * pycoll_dtype_bytes(dtype);
    *array = NULL;
    pycoll_lock();
    sweep(group);
    pycoll_status status = group->mailboxes && count > 0
                               ? share(group, call, bytes, array)
                               : pycoll_run_as(group, call, (pycoll_call){0}, NULL, NULL);
    if (*array) {
        (*array)->id = ++group->arrays_made;
        (*array)->group = group;
        (*array)->next = group->arrays;
        group->arrays = *array;
    }
    pycoll_unlock();
    return status;
}

void pycoll_array_free(pycoll_array *array) {
    pycoll_lock();
    pycoll_segment_discard(array->mappings[array->rank], array->bytes);
    atomic_store(freed_flag(array, array->rank), true);
    if (array->group)
        sweep(array->group);
    else
        destroy(array);
    pycoll_unlock();
}

const pycoll_array *pycoll_array_holding(const pycoll_group *group, const void *address) {
    for (const pycoll_array *array = group->arrays; array; array = array->next)
        if ((uintptr_t)address - (uintptr_t)array->mappings[array->rank] < array->bytes)
            return array;
    return NULL;
}

char *pycoll_array_of(const pycoll_group *group, uint32_t id, int local_rank) {
    const pycoll_array *array = group->arrays;
    while (array->id != id)
        array = array->next;
    return array->mappings[local_rank] + PYCOLL_CACHE_LINE;
}

/* The user's arrays outlive their group, as ordinary memory. */
void pycoll_drop_arrays(pycoll_group *group) {
    destroy(group->mailboxes);
    while (group->arrays) {
        pycoll_array *array = group->arrays;
        group->arrays = array->next;
        array->group = NULL;
        if (atomic_load(freed_flag(array, array->rank)))
            destroy(array);
        else
            unmap_others(array);
    }
}
