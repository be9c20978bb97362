/* The ranks that one rank reaches through uTofu, and the lane to each.
 *
 * They are its counterparts on the neighbouring nodes; those that swing pairs it with; and, in a
 * small group, all the rest. Each of these relations is mutual, so nothing has to be sent. */
#ifndef PYCOLL_PARTNERS_H
#define PYCOLL_PARTNERS_H

#include "group/state.h"
#include "transport/utofu/utofu.h"

/* Fill in `partners`, which the caller frees even after a failure, `count` and `lanes`. */
pycoll_status pycoll_list_partners(const pycoll_group *group, pycoll_utofu_options *options);

#endif
