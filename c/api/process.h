/* The engine of this process, for the entry points that name no other. */
#ifndef PYCOLL_API_PROCESS_H
#define PYCOLL_API_PROCESS_H

#include "group/group.h"

/* Take its lock, and tell it about MPI, which must be running. After a failure no lock is held. */
pycoll_status pycoll_enter_process(pycoll_engine **engine);

#endif
