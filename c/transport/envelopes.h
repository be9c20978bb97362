/* Exchanges over a wire. */
#ifndef PYCOLL_ENVELOPES_H
#define PYCOLL_ENVELOPES_H

#include "transport/transport.h"

/* The transport borrows `wire`, and uses its channels below PYCOLL_BOOTSTRAP_CHANNEL. NULL if out
 * of memory. */
pycoll_transport *pycoll_envelopes_open(pycoll_wire *wire);

#endif
