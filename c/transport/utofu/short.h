/* Short messages, which travel in records. */
#ifndef PYCOLL_UTOFU_SHORT_H
#define PYCOLL_UTOFU_SHORT_H

#include "transport/utofu/entry.h"

pycoll_status pycoll_send_short(pycoll_peer *peer, int channel, const void *data, size_t bytes,
                                pycoll_ticket *ticket);
pycoll_status pycoll_receive_short(pycoll_peer *peer, int channel, void *data, size_t bytes,
                                   pycoll_ticket *ticket);

void pycoll_read_short(pycoll_peer *peer, pycoll_header head, const char *payload, size_t bytes);
void pycoll_read_receipt(pycoll_peer *peer, int channel);

#endif
