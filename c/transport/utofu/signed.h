/* Signed messages, which wait for grants. */
#ifndef PYCOLL_UTOFU_SIGNED_H
#define PYCOLL_UTOFU_SIGNED_H

#include "transport/utofu/entry.h"

pycoll_status pycoll_send_signed(pycoll_peer *peer, pycoll_signed_address to, const void *data,
                                 size_t bytes, pycoll_ticket *ticket);
pycoll_status pycoll_receive_signed(pycoll_peer *peer, pycoll_signed_address from, void *data,
                                    size_t bytes, pycoll_ticket *ticket);

/* Grant a signed message ahead of its receive. The grant leaves when the peer next advances. */
void pycoll_expect_signed(pycoll_peer *peer, pycoll_signed_address from, void *data, size_t bytes);

void pycoll_read_grant(pycoll_peer *peer, pycoll_header grant); /* or a refusal */
void pycoll_read_diversion(pycoll_peer *peer, pycoll_header notice);

/* Start what those two have made possible, and empty the outbox. */
pycoll_status pycoll_advance_signed(pycoll_peer *peer);

#endif
