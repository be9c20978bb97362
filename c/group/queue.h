/* A group's collectives start in the order of the calls, overlap, and finish in that order. */
#ifndef PYCOLL_QUEUE_H
#define PYCOLL_QUEUE_H

#include "group/state.h"

void pycoll_queue_init(pycoll_queue *queue);

/* Give a request the next sequence number. The group must not have failed. */
void pycoll_enqueue(pycoll_group *group, pycoll_request *request);

/* Queue the group's closing, unless that has been done. It is a collective like any other, so a
 * rank that leaves early is noticed. */
void pycoll_enqueue_closing(pycoll_group *group);

/* Follow worker 0, as an aggregator. */
pycoll_status pycoll_enqueue_announced(pycoll_group *group, int64_t sequence,
                                       const pycoll_identity *identity);

pycoll_status pycoll_queue_advance(pycoll_group *group, bool *moved);

/* Whether a held request has come to the front, and has nothing left but to be let go. */
bool pycoll_queue_is_held(const pycoll_group *group);

/* Whether a long message is under way. It moves only while it is polled, and shows no progress. */
bool pycoll_queue_needs_polling(const pycoll_group *group);

/* Fill in what `view` says of the oldest collective. */
void pycoll_queue_describe(const pycoll_group *group, pycoll_view *view);

/* Fail all requests with the group's status. */
void pycoll_queue_abort(pycoll_group *group);

#endif
