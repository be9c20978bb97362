/* A wire over MPI's point-to-point calls. A tag is just a channel, so any MPI has enough of them.
 */
#include "transport/mpi/open.h"

#include "support/hash.h"
#include "support/list.h"
#include "support/report.h"
#include "transport/mpi/lobby.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    pycoll_wire base;
    bool is_private;
    pycoll_handle comm;
    pycoll_handle duplicate; /* where MPI writes the new communicator */
    pycoll_lobby lobby;
    bool awaits_turn; /* to start duplicating */
    pycoll_link link; /* in `duplicating`, until that is over */

    /* Apart, so that any number of pending sends and receives does not slow the collectives. */
    pycoll_request_set steps, messages;

    /* On a shared communicator. */
    atomic_bool *context_in_use;
    int first_tag;
    int members[];
} mpi_wire;

/* The wires whose MPI_Comm_idup is not over, oldest first. It outlives a try to make a group that
 * has timed out. Open MPI mixes up two at once on one communicator, so there they take turns. */
static pycoll_link duplicating = {&duplicating, &duplicating};

static bool is_like_mpich(void) {
    return pycoll_abi.handle_bytes == sizeof(int);
}

/* The defaults of MPICH and of Open MPI, less room for the headers. */
static size_t host_eager_bytes(void) {
    return (is_like_mpich() ? 16 << 10 : 4 << 10) - 96;
}

static int mpi_rank(const mpi_wire *self, int peer) {
    if (peer == PYCOLL_ANY_PEER)
        return pycoll_abi.any_source;
    return self->context_in_use ? self->members[peer] : peer;
}

static pycoll_status send(pycoll_wire *wire, pycoll_address to, const void *data, size_t bytes,
                          pycoll_ticket *ticket) {
    mpi_wire *self = (mpi_wire *)wire;
    pycoll_request_set *set = to.channel < PYCOLL_INBOX_CHANNEL ? &self->steps : &self->messages;
    if (!self->is_private)
        return wire->established
                   ? PYCOLL_OK
                   : pycoll_lobby_send(&self->lobby, set, to.peer, data, bytes, ticket);
    pycoll_handle handle;
    int code = pycoll_mpi->isend(data, bytes, mpi_rank(self, to.peer), self->first_tag + to.channel,
                                 self->comm, to.channel >= PYCOLL_FIRST_PAYLOAD_CHANNEL, &handle);
    return pycoll_requests_add(set, code, &handle, (pycoll_request_owner){.ticket = ticket});
}

static pycoll_status receive(pycoll_wire *wire, pycoll_address from, void *data, size_t bytes,
                             pycoll_ticket *ticket) {
    mpi_wire *self = (mpi_wire *)wire;
    if (from.channel == PYCOLL_INBOX_CHANNEL && self->lobby.arrived) {
        pycoll_lobby_take(&self->lobby, data);
        return PYCOLL_OK;
    }
    pycoll_handle handle;
    int code = pycoll_mpi->irecv(data, bytes, mpi_rank(self, from.peer),
                                 self->first_tag + from.channel, self->comm, &handle);
    return pycoll_requests_add(from.channel <= PYCOLL_INBOX_CHANNEL ? &self->steps
                                                                    : &self->messages,
                               code, &handle, (pycoll_request_owner){ticket, true});
}

static bool probe(pycoll_wire *wire) {
    mpi_wire *self = (mpi_wire *)wire;
    int source;
    /* Twice: some libraries look at their queue first, and read the network afterwards. */
    for (int look = 0; look < 2; look++) {
        if (!wire->established && !self->context_in_use && pycoll_lobby_probe(&self->lobby))
            return true;
        if (self->is_private &&
            pycoll_mpi->probe(self->first_tag + PYCOLL_INBOX_CHANNEL, self->comm, &source) >= 0)
            return true;
    }
    return false;
}

static void adopt_duplicate(mpi_wire *self) {
    self->comm = self->base.mpi_comm = pycoll_mpi->read_comm(&self->duplicate);
    self->is_private = true;
    pycoll_mpi->return_errors(self->comm);
}

static mpi_wire *first_to_duplicate(pycoll_handle comm) {
    for (pycoll_link *link = duplicating.next; link != &duplicating; link = link->next)
        if (PYCOLL_ITEM(link, mpi_wire, link)->lobby.comm == comm)
            return PYCOLL_ITEM(link, mpi_wire, link);
    return NULL;
}

static pycoll_status start_duplicating(mpi_wire *self) {
    pycoll_handle handle;
    int code = pycoll_mpi->idup(self->lobby.comm, &self->duplicate, &handle);
    self->awaits_turn = false;
    self->base.opening.pending = 0;
    if (!handle)
        pycoll_link_remove(&self->link);
    if (!handle && code == 0)
        adopt_duplicate(self);
    return pycoll_requests_add(&self->steps, code, &handle,
                               (pycoll_request_owner){.ticket = &self->base.opening});
}

static pycoll_status progress(pycoll_wire *wire, bool *moved) {
    mpi_wire *self = (mpi_wire *)wire;
    if (self->steps.count + self->messages.count == 0 && !self->awaits_turn)
        return PYCOLL_OK;
    /* Only a try that is still going on knows that the communicator has not been freed. */
    mpi_wire *first =
        self->awaits_turn && !wire->established ? first_to_duplicate(self->lobby.comm) : NULL;
    if (first && first->awaits_turn)
        return start_duplicating(first);
    bool was_opening = wire->opening.pending > 0;
    pycoll_status status = pycoll_requests_poll(&self->steps, moved);
    if (was_opening && wire->opening.pending == 0)
        pycoll_link_remove(&self->link);
    if (was_opening && status != PYCOLL_OK) {
        wire->established = true; /* it fails on all ranks, so nobody needs telling */
        return pycoll_fail(status,
                           "MPI gave the group no communicator, probably because it has run out "
                           "of them. Close groups or free communicators, and try again. In "
                           "detail, %s",
                           pycoll_last_error());
    }
    if (was_opening && wire->opening.pending == 0)
        adopt_duplicate(self);
    return status == PYCOLL_OK ? pycoll_requests_poll(&self->messages, moved) : status;
}

static void abort_wire(pycoll_wire *wire) {
    mpi_wire *self = (mpi_wire *)wire;
    pycoll_requests_cancel(&self->steps);
    pycoll_requests_cancel(&self->messages);
}

static void close_wire(pycoll_wire *wire) {
    mpi_wire *self = (mpi_wire *)wire;
    bool moved = false;
    pycoll_requests_cancel(&self->steps);
    while (self->steps.count > 0 && pycoll_requests_poll(&self->steps, &moved) == PYCOLL_OK)
        ;
    if (self->context_in_use)
        atomic_store(self->context_in_use, false);
    else if (self->is_private)
        pycoll_mpi->free_comm(self->comm);
    pycoll_lobby_close(&self->lobby);
    pycoll_requests_free(&self->steps);
    pycoll_requests_free(&self->messages);
    free(self);
}

static void locate(pycoll_wire *wire, pycoll_location *location, uint64_t *host) {
    (void)wire;
    char name[256] = "";
    gethostname(name, sizeof name - 1);
    *host = pycoll_mix_text(0, name);
    pycoll_locate_self(location);
}

static pycoll_status allreduce(pycoll_wire *wire, const void *in, void *out, size_t count,
                               pycoll_dtype dtype, pycoll_op op, pycoll_ticket *ticket) {
    mpi_wire *self = (mpi_wire *)wire;
    pycoll_handle handle;
    int code = pycoll_mpi->iallreduce(in, out, count, dtype, op, self->comm, &handle);
    return pycoll_requests_add(&self->steps, code, &handle,
                               (pycoll_request_owner){.ticket = ticket});
}

static const pycoll_wire_ops own_ops = {send,       receive,    probe,  progress,
                                        abort_wire, close_wire, locate, .allreduce = allreduce};
static const pycoll_wire_ops shared_ops = {send,       receive,    probe,  progress,
                                           abort_wire, close_wire, locate, .allreduce = NULL};

pycoll_status pycoll_mpi_decline(const void *comm, pycoll_wire **wire) {
    pycoll_handle handle = pycoll_mpi->read_comm(comm);
    mpi_wire *self = calloc(1, sizeof *self);
    if (!self)
        return pycoll_out_of_memory("a group");
    self->base = (pycoll_wire){.ops = &own_ops, .host_eager_bytes = host_eager_bytes()};
    pycoll_status status =
        pycoll_mpi->place(handle, &self->base.rank, &self->base.size) == 0
            ? pycoll_lobby_open(&self->lobby, handle)
            : pycoll_fail(PYCOLL_ERR_ARGUMENT,
                          "the communicator is not valid. Pass a live intra-communicator.");
    if (status == PYCOLL_OK)
        *wire = &self->base;
    else
        free(self);
    return status;
}

pycoll_status pycoll_mpi_open(const void *comm, pycoll_wire **wire) {
    pycoll_status status = pycoll_mpi_decline(comm, wire);
    if (status != PYCOLL_OK)
        return status;
    mpi_wire *self = (mpi_wire *)*wire;
    /* Any that come before a first try are of a freed communicator with the same handle. */
    for (mpi_wire *old; self->lobby.attempt == 0 && (old = first_to_duplicate(self->lobby.comm));)
        pycoll_link_remove(&old->link);
    self->awaits_turn = !is_like_mpich() && first_to_duplicate(self->lobby.comm);
    self->base.opening.pending = self->awaits_turn;
    pycoll_link_append(&duplicating, &self->link);
    status = self->awaits_turn ? PYCOLL_OK : start_duplicating(self);
    if (status != PYCOLL_OK && self->base.opening.pending == 0)
        close_wire(*wire);
    return status;
}

int pycoll_mpi_contexts(void) {
    return pycoll_abi.tag_ub / PYCOLL_FIRST_PAYLOAD_CHANNEL;
}

pycoll_status pycoll_mpi_share(const void *comm, const int *members, int size, int rank,
                               int context, atomic_bool *in_use, pycoll_wire **wire) {
    pycoll_status status = pycoll_mpi_ready();
    if (status != PYCOLL_OK)
        return status;
    mpi_wire *self = calloc(1, sizeof *self + (size_t)size * sizeof *members);
    if (!self)
        return pycoll_out_of_memory("a group");
    self->base = (pycoll_wire){
        .ops = &shared_ops, .rank = rank, .size = size, .host_eager_bytes = host_eager_bytes()};
    self->is_private = true;
    self->comm = pycoll_mpi->read_comm(comm);
    self->context_in_use = in_use;
    self->first_tag = context * PYCOLL_FIRST_PAYLOAD_CHANNEL;
    memcpy(self->members, members, (size_t)size * sizeof *members);
    *wire = &self->base;
    return PYCOLL_OK;
}
