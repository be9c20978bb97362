/* A pending send or receive, for the files that match, carry and watch it. */
#ifndef PYCOLL_PARCEL_H
#define PYCOLL_PARCEL_H

#include "group/outbox.h"

typedef struct {
    pycoll_link link;         /* among the pending */
    pycoll_match_entry entry; /* of a receive that has not met its message */
    pycoll_request *request;
    pycoll_ticket ticket;
    uint64_t serial;
    int peer;      /* PYCOLL_ANY_PEER until such a receive has met its message */
    size_t copied; /* of an enclosed payload */

    /* Its stall, on the watchdog's clock. */
    int last_pending;
    double since_s, ping_after_s;

    /* Of a send, or of a receive's invitation, as it travels. */
    pycoll_envelope_header header;
    pycoll_message_header message;
    char payload[];
} pycoll_parcel;

/* Of a send whose payload is enclosed. */
static inline pycoll_message_header pycoll_header_of(const pycoll_request *send) {
    return (pycoll_message_header){send->group->roster.rank, .tag = send->arguments.tag,
                                   .identity = send->identity};
}

static inline size_t pycoll_enclosed_bytes(const pycoll_message_header *message) {
    return message->channel || message->offer.parcel ? 0
                                                     : pycoll_call_bytes(&message->identity.call);
}

#endif
