#include "transport/mpi/requests.h"

#include "support/report.h"

#include <stdlib.h>

pycoll_status pycoll_mpi_status(int code) {
    if (code == 0)
        return PYCOLL_OK;
    return pycoll_fail(PYCOLL_ERR_MPI, "the MPI library reported: %s", pycoll_mpi->explain(code));
}

static bool make_room(pycoll_request_set *set) {
    if (set->count < set->capacity)
        return true;
    size_t capacity = 2 * (size_t)set->capacity + 16;
    pycoll_handle *handles = realloc(set->handles, capacity * sizeof *handles);
    if (!handles)
        return false;
    set->handles = handles;
    pycoll_request_owner *owners = realloc(set->owners, capacity * sizeof *owners);
    if (!owners)
        return false;
    set->owners = owners;
    set->capacity = (int)capacity;
    return true;
}

pycoll_status pycoll_requests_add(pycoll_request_set *set, int code, const pycoll_handle *handle,
                                  pycoll_request_owner owner) {
    if (!*handle)
        return pycoll_mpi_status(code);
    /* Counted even if it cannot be listed, so that its buffer is never taken to be free. */
    owner.ticket->pending++;
    if (!make_room(set))
        return pycoll_out_of_memory("the list of messages");
    set->handles[set->count] = *handle;
    set->owners[set->count++] = owner;
    return PYCOLL_OK;
}

pycoll_status pycoll_requests_poll(pycoll_request_set *set, bool *moved) {
    if (set->count == 0)
        return PYCOLL_OK;
    int first = set->next_polled < set->count ? set->next_polled : 0;
    int end =
        set->count - first < PYCOLL_POLLED_AT_ONCE ? set->count : first + PYCOLL_POLLED_AT_ONCE;
    int code = pycoll_mpi->complete(set->handles + first, end - first);
    set->next_polled = end < set->count ? end : 0;

    for (int at = end - 1; at >= first; at--) {
        if (set->handles[at])
            continue;
        pycoll_ticket_count_down(set->owners[at].ticket);
        set->count--;
        set->handles[at] = set->handles[set->count];
        set->owners[at] = set->owners[set->count];
        *moved = true;
    }
    return pycoll_mpi_status(code);
}

void pycoll_requests_cancel(pycoll_request_set *set) {
    for (int at = 0; at < set->count; at++) {
        if (set->owners[at].cancellable) {
            pycoll_mpi->cancel(set->handles[at]);
            set->owners[at].cancellable = false;
        }
    }
}

void pycoll_requests_free(pycoll_request_set *set) {
    free(set->handles);
    free(set->owners);
    *set = (pycoll_request_set){0};
}
