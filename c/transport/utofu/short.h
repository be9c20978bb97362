/* Short messages, which travel in records. peer.h declares their sends and receives. */
#ifndef PYCOLL_UTOFU_SHORT_H
#define PYCOLL_UTOFU_SHORT_H

#include "transport/utofu/entry.h"

void pycoll_read_short(pycoll_peer *peer, pycoll_header head, const char *payload, size_t bytes);
void pycoll_read_receipt(pycoll_peer *peer, int channel);

#endif
