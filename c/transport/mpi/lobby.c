#include "transport/mpi/lobby.h"

#include "support/report.h"

#include <stdlib.h>
#include <string.h>

/* Room for a control note, short enough to be sent eagerly, and a prime: no array has this size. */
enum { PACKET_BYTES = 3571, PAYLOAD_BYTES = PACKET_BYTES - sizeof(int) };

struct pycoll_packet {
    pycoll_packet *next;
    pycoll_handle comm; /* that it came on. Only the fields below travel. */
    int attempt;
    char payload[PAYLOAD_BYTES];
};

/* What has been received and not taken, oldest first. A late rank finds the packets of all the
 * others' attempts at once, and needs each when it makes that attempt itself. */
static pycoll_packet *received;

/* Drops the packets of earlier attempts on the way, or with `all` every one of this handle. */
static pycoll_packet **find(const pycoll_lobby *lobby, bool all) {
    pycoll_packet **link = &received;
    for (pycoll_packet *packet; (packet = *link);) {
        if (packet->comm != lobby->comm || (!all && packet->attempt > lobby->attempt)) {
            link = &packet->next;
        } else if (all || packet->attempt < lobby->attempt) {
            *link = packet->next;
            free(packet);
        } else {
            break;
        }
    }
    return link;
}

pycoll_status pycoll_lobby_open(pycoll_lobby *lobby, pycoll_handle comm) {
    *lobby = (pycoll_lobby){.comm = comm};
    pycoll_status status = pycoll_mpi_status(pycoll_mpi->count_call(comm, &lobby->attempt));
    if (lobby->attempt == 0) /* the handle may have been another communicator's */
        find(lobby, true);
    return status;
}

pycoll_status pycoll_lobby_send(pycoll_lobby *lobby, pycoll_request_set *set, int peer,
                                const void *data, size_t bytes, pycoll_ticket *ticket) {
    pycoll_packet *packet = calloc(1, sizeof *packet);
    if (!packet)
        return pycoll_out_of_memory("a control message");
    packet->next = lobby->sent;
    lobby->sent = packet;
    packet->attempt = lobby->attempt;
    memcpy(packet->payload, data, bytes < PAYLOAD_BYTES ? bytes : PAYLOAD_BYTES);

    pycoll_handle handle;
    int code = pycoll_mpi->isend(&packet->attempt, PACKET_BYTES, peer, pycoll_abi.tag_ub,
                                 lobby->comm, false, &handle);
    return pycoll_requests_add(set, code, &handle, (pycoll_request_owner){.ticket = ticket});
}

/* NULL if none has arrived. */
static pycoll_packet *receive(pycoll_handle comm) {
    int source;
    pycoll_packet *packet = pycoll_mpi->probe(pycoll_abi.tag_ub, comm, &source) == PACKET_BYTES
                                ? calloc(1, sizeof *packet)
                                : NULL;
    if (!packet)
        return NULL;
    pycoll_handle handle;
    packet->comm = comm;
    int code =
        pycoll_mpi->irecv(&packet->attempt, PACKET_BYTES, source, pycoll_abi.tag_ub, comm, &handle);
    while (code == 0 && handle)
        code = pycoll_mpi->complete(&handle, 1);
    if (code == 0)
        return packet;
    free(packet);
    return NULL;
}

bool pycoll_lobby_probe(pycoll_lobby *lobby) {
    while (!lobby->arrived) {
        pycoll_packet **link = find(lobby, false);
        if (*link) {
            lobby->arrived = *link;
            *link = lobby->arrived->next;
        } else if (!(*link = receive(lobby->comm))) {
            return false;
        }
    }
    return true;
}

void pycoll_lobby_take(pycoll_lobby *lobby, void *envelope) {
    memcpy(envelope, lobby->arrived->payload, PAYLOAD_BYTES);
    free(lobby->arrived);
    lobby->arrived = NULL;
}

void pycoll_lobby_close(pycoll_lobby *lobby) {
    free(lobby->arrived);
    while (lobby->sent) {
        pycoll_packet *packet = lobby->sent;
        lobby->sent = packet->next;
        free(packet);
    }
}
