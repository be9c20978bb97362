/* What ranks send to each other's inboxes. */
#ifndef PYCOLL_OUTBOX_H
#define PYCOLL_OUTBOX_H

#include "group/state.h"

typedef enum {
    PYCOLL_NOTHING, /* the receive was withdrawn */
    PYCOLL_NOTE,
    PYCOLL_MESSAGE,
    PYCOLL_REPLY,
    PYCOLL_INVITATION,
    PYCOLL_ANNOUNCEMENT /* from worker 0 to an aggregator: "this call has begun" */
} pycoll_envelope_kind;

/* A rank's buffer, for another of its node to copy from or to. Both values are its own. */
typedef struct {
    void *parcel;
    uint64_t address;
} pycoll_offer;

/* Of a send. A short payload follows it. A long one is on offer, or comes on a channel. */
typedef struct {
    int source;
    int channel; /* or 0 */
    int64_t tag;
    pycoll_offer offer;
    bool would_help;
    pycoll_identity identity;
} pycoll_message_header;

/* To an offer: a receipt or, with `head_bytes`, an invitation to copy that much. */
typedef struct {
    int source;
    void *parcel; /* of the offer */
    pycoll_offer invitation;
    size_t head_bytes;
} pycoll_reply;

typedef struct {
    int64_t sequence;
    pycoll_identity identity;
} pycoll_announcement;

typedef struct {
    /* MPI reuses communicators, and with them what nobody received on the last one. A note from a
     * rank that is still making the group has 0 here. */
    uint64_t group;
    uint64_t kind;
} pycoll_envelope_header;

typedef struct pycoll_envelope {
    pycoll_envelope_header header;
    union {
        pycoll_note note;
        pycoll_message_header message;
        pycoll_reply reply;
        pycoll_announcement announcement;
        char bytes[PYCOLL_ENVELOPE_BYTES - sizeof(pycoll_envelope_header)];
    };
} pycoll_envelope;

/* Send a copy of `content` to each of `peers`. */
pycoll_status pycoll_outbox_send(pycoll_group *group, const int *peers, int count,
                                 pycoll_envelope_kind kind, const void *content, size_t bytes);

/* Free the copies that have gone out, or all of them. */
void pycoll_outbox_sweep(pycoll_group *group, bool all);

/* Where the watchdog of `group` sends its notes and warnings. */
pycoll_outlet pycoll_outbox_outlet(pycoll_group *group);

#endif
