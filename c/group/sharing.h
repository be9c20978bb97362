/* Setting up the memory that all ranks of a node map: the mailboxes, and the arrays of `empty`. */
#ifndef PYCOLL_SHARING_H
#define PYCOLL_SHARING_H

#include "group/state.h"

/* Give the group its node's transport, if all nodes can have one. Under a held request. */
pycoll_status pycoll_open_mailboxes(pycoll_group *group);

#endif
