/* Sends and receives that stall. Each has a clock of its own; the pings and warnings are shared. */
#ifndef PYCOLL_MESSAGE_WATCH_H
#define PYCOLL_MESSAGE_WATCH_H

#include "group/state.h"

/* Call it after the watchdog's tick. A few times a second, it takes time in proportion to the
 * pending messages. */
void pycoll_watch_messages(pycoll_group *group);

/* `peer` has answered a ping: it has left the group, in the way that `how` says. */
void pycoll_note_peer_gone(pycoll_group *group, int peer, const char *how);

#endif
