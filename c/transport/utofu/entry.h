/* The entries of a peer's lists, and the records that its outbox makes of them. */
#ifndef PYCOLL_UTOFU_ENTRY_H
#define PYCOLL_UTOFU_ENTRY_H

#include "transport/utofu/lists.h"

typedef enum {
    PYCOLL_SHORT_MESSAGE,
    PYCOLL_RECEIPT,
    PYCOLL_GRANT,
    PYCOLL_REFUSAL,
    PYCOLL_DIVERSION
} pycoll_record_kind;

/* A record is a short message after the start of a header, or a few *notes*: whole headers. */
typedef struct {
    uint16_t kind, channel;
    uint32_t number; /* of a signed message */
    uint64_t signature;
    uint64_t stadd, bytes; /* of a grant */
} pycoll_header;

enum { PYCOLL_SHORT_HEADER_BYTES = offsetof(pycoll_header, signature) };

/* A send, a receive or a note. */
typedef struct {
    pycoll_link link;
    pycoll_peer *peer;
    pycoll_header header;
    char *data;
    size_t bytes;
    pycoll_ticket *ticket; /* NULL while nobody waits for it */

    pycoll_lease lease;
    pycoll_target target;
    int departing; /* its Puts that have yet to leave */
    char copy[];   /* of an early message */
} pycoll_entry;

static inline pycoll_entry *pycoll_entry_at(pycoll_link *link) {
    return PYCOLL_ITEM(link, pycoll_entry, link);
}

/* Both append to `list`. Out of memory, they set the context's fault and return NULL. */
pycoll_entry *pycoll_entry_add(pycoll_peer *peer, pycoll_link *list, pycoll_header head,
                               size_t room_bytes);
pycoll_entry *pycoll_entry_add_awaited(pycoll_peer *peer, pycoll_link *list, pycoll_header head,
                                       const void *data, size_t bytes, pycoll_ticket *ticket);

void pycoll_entry_await(pycoll_entry *awaited, pycoll_ticket *ticket);
void pycoll_entry_move(pycoll_link *list, pycoll_entry *moved);
void pycoll_entry_release_memory(pycoll_entry *done);

/* Its ticket is counted down when the context is next reaped. */
void pycoll_entry_finish(pycoll_entry *done);
void pycoll_entry_discard(pycoll_entry *done);

/* Write as much of the outbox as the peer has room for. */
void pycoll_empty_outbox(pycoll_peer *peer);

/* Free the finished messages, and count down their tickets if those `still_exist`. Returns whether
 * there were any. */
bool pycoll_peer_context_reap(pycoll_peer_context *context, bool still_exist);

#endif
