/* Sends and receives. They do not queue behind the group's collectives.
 *
 * Each send puts an envelope in its receiver's inbox, where it is matched by source and tag, so the
 * receiver can check the dtype and the count before any data lands. A long payload travels on a
 * channel that its sender gives to no other until this one has been received. There are 64 of
 * those, since MPI's time and memory grow with the square of its unmatched long sends. A further
 * payload waits for its receiver's invitation. Within a node, all take the shorter way of nearby.h.
 */
#ifndef PYCOLL_MESSAGES_H
#define PYCOLL_MESSAGES_H

#include "group/outbox.h"

void pycoll_messages_init(pycoll_messages *messages);
void pycoll_messages_free(pycoll_messages *messages);

/* After a failure the request has not been taken. */
pycoll_status pycoll_post_message(pycoll_group *group, pycoll_request *request);

/* Take a send's envelope from the inbox. */
pycoll_status pycoll_deliver(pycoll_group *group, const pycoll_message_header *message);

/* Take an invitation from the inbox: the header of one of this rank's sends, come back. */
pycoll_status pycoll_send_invited(pycoll_group *group, const pycoll_message_header *message);

/* Copy out what has come of an enclosed payload, if its receive is certain. Returns whether there
 * was more. */
bool pycoll_receive_ahead(pycoll_group *group, const pycoll_message_header *message,
                          size_t missing);

/* Complete those that the wire has finished. */
void pycoll_messages_advance(pycoll_group *group);

/* Fail all with the group's status. */
void pycoll_messages_abort(pycoll_group *group);

#endif
