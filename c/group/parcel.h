/* A pending send or receive, as messages.c and message_watch.c both see it. */
#ifndef PYCOLL_PARCEL_H
#define PYCOLL_PARCEL_H

#include "group/outbox.h"

typedef struct {
    pycoll_link link;         /* among the pending */
    pycoll_match_entry entry; /* of a receive that has not met its message */
    pycoll_request *request;
    pycoll_ticket ticket;
    uint64_t serial;
    int peer; /* PYCOLL_ANY_PEER until such a receive has met its message */

    /* Its stall, on the watchdog's clock. */
    int last_pending;
    double since_s, ping_after_s;

    /* Of a send, as it travels. */
    pycoll_envelope_header header;
    pycoll_message_header message;
    char payload[];
} pycoll_parcel;

#endif
