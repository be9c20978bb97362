/* The inbox of a wire that has no communicator yet.
 *
 * Until MPI_Comm_idup has completed, the only way to find out who is missing is the program's own
 * communicator. So the lobby sends only once the making of a group has failed, and it never takes a
 * message of the program's: it probes first, for the highest tag and a size that is ours. */
#ifndef PYCOLL_MPI_LOBBY_H
#define PYCOLL_MPI_LOBBY_H

#include "transport/mpi/requests.h"

typedef struct pycoll_packet pycoll_packet;

typedef struct {
    pycoll_handle comm;
    int attempt; /* the wires opened on `comm` before, whose packets are stale */
    pycoll_packet *sent, *arrived;
} pycoll_lobby;

pycoll_status pycoll_lobby_open(pycoll_lobby *lobby, pycoll_handle comm);
pycoll_status pycoll_lobby_send(pycoll_lobby *lobby, pycoll_request_set *set, int peer,
                                const void *data, size_t bytes, pycoll_ticket *ticket);

/* Whether an envelope has arrived. If so, `take` copies it out. */
bool pycoll_lobby_probe(pycoll_lobby *lobby);
void pycoll_lobby_take(pycoll_lobby *lobby, void *envelope);

/* Only once all its sends have completed. */
void pycoll_lobby_close(pycoll_lobby *lobby);

#endif
