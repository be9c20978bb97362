/* Signed messages, which wait for grants. peer.h declares their sends and receives. */
#ifndef PYCOLL_UTOFU_SIGNED_H
#define PYCOLL_UTOFU_SIGNED_H

#include "transport/utofu/entry.h"

void pycoll_read_grant(pycoll_peer *peer, pycoll_header grant); /* or a refusal */
void pycoll_read_diversion(pycoll_peer *peer, pycoll_header notice);

/* Start what those two have made possible, and empty the outbox. */
pycoll_status pycoll_advance_signed(pycoll_peer *peer);

#endif
