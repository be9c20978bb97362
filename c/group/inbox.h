/* A group's inbox, and the watch that it feeds. */
#ifndef PYCOLL_INBOX_H
#define PYCOLL_INBOX_H

#include "group/state.h"

/* Whether something is known to be coming. Only then does a receive wait at the inbox. */
static inline bool pycoll_inbox_expects(const pycoll_group *group) {
    return group->messages.unmatched_on_wire > 0 || group->messages.uninvited > 0 ||
           group->messages.pipe_is_bypassed ||
           (pycoll_serves(group) && !group->closed && group->executor && !pycoll_has_failed(group));
}

/* Act on the envelopes that have arrived: those that are expected or, with `probes`, any. */
pycoll_status pycoll_inbox_read(pycoll_group *group, bool probes, double now_s, bool *moved);

/* The same for all envelopes in the pipes from the node's other ranks. */
pycoll_status pycoll_inbox_read_pipes(pycoll_group *group, bool *moved);

/* Let the watchdog look at the group's collectives, and the like at its messages. */
void pycoll_watch_group(pycoll_group *group, double now_s);

#endif
