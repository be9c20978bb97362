#include "transport/mpi/lobby.h"

#include "support/report.h"

#include <stdlib.h>
#include <string.h>

/* Room for a control note, short enough to be sent eagerly, and a prime: no array has this size. */
enum { PACKET_BYTES = 3571, PAYLOAD_BYTES = PACKET_BYTES - sizeof(int) };

struct pycoll_packet {
    pycoll_packet *next;
    int attempt;
    char payload[PAYLOAD_BYTES];
};

pycoll_status pycoll_lobby_open(pycoll_lobby *lobby, pycoll_handle comm) {
    *lobby = (pycoll_lobby){.comm = comm};
    return pycoll_mpi_status(pycoll_mpi->count_call(comm, &lobby->attempt));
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

bool pycoll_lobby_probe(pycoll_lobby *lobby) {
    int source;
    while (!lobby->arrived &&
           pycoll_mpi->probe(pycoll_abi.tag_ub, lobby->comm, &source) == PACKET_BYTES) {
        pycoll_packet *packet = malloc(sizeof *packet);
        if (!packet)
            break;
        pycoll_handle handle;
        int code = pycoll_mpi->irecv(&packet->attempt, PACKET_BYTES, source, pycoll_abi.tag_ub,
                                     lobby->comm, &handle);
        while (code == 0 && handle)
            code = pycoll_mpi->complete(&handle, 1);
        if (code == 0 && packet->attempt == lobby->attempt)
            lobby->arrived = packet;
        else
            free(packet);
        if (code != 0)
            break;
    }
    return lobby->arrived != NULL;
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
