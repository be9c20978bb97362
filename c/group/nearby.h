/* Sends and receives within a node, through its pipes.
 *
 * A long payload is copied once, by the kernel. If its sender has nothing to do but wait, the
 * receiver invites it to copy the first half:
 *
 *     sender     envelope ->            push the head, receipt ->
 *     receiver               invitation ->   pull the tail, receipt ->
 */
#ifndef PYCOLL_NEARBY_H
#define PYCOLL_NEARBY_H

#include "group/parcel.h"

static inline bool pycoll_is_nearby(const pycoll_group *group, int peer) {
    const pycoll_embedding *embedding = group->embedding;
    return group->pipes && peer >= 0 && peer < embedding->ranks && peer != group->roster.rank &&
           embedding->node_of[peer] == embedding->node_of[group->roster.rank];
}

/* Put a whole send in its receiver's pipe, if it is short enough and there is room. */
bool pycoll_pipe_send(pycoll_group *group, const pycoll_request *request);

/* Put a send's header there, if its payload goes apart and there is room. Otherwise the caller must
 * send the envelope on the wire. */
bool pycoll_pipe_header(pycoll_group *group, const pycoll_parcel *parcel);

/* Offer a send's payload in its header, if its receiver can fetch it. */
bool pycoll_offer_payload(pycoll_group *group, pycoll_parcel *parcel);
pycoll_status pycoll_fetch_payload(pycoll_group *group, pycoll_parcel *parcel,
                                   const pycoll_message_header *message);
pycoll_status pycoll_take_reply(pycoll_group *group, const pycoll_reply *reply);

#endif
