/* The life of one call, from its arguments to its status. */
#ifndef PYCOLL_REQUEST_H
#define PYCOLL_REQUEST_H

#include "group/state.h"

/* For a request on a stack. */
void pycoll_request_init(pycoll_request *request, pycoll_group *group,
                         const pycoll_arguments *arguments);

/* One that the engine and the caller own. NULL if out of memory. */
pycoll_request *pycoll_request_new(pycoll_group *group, const pycoll_arguments *arguments);

/* The engine must not touch the request afterwards. */
void pycoll_request_complete(pycoll_request *request, pycoll_status status);

/* The size of its input or its output on this rank. */
size_t pycoll_request_bytes(const pycoll_request *request, pycoll_buffer buffer);

/* Whether one of the two writes what the other reads or writes. */
bool pycoll_requests_conflict(const pycoll_request *request, const pycoll_request *other);

#endif
