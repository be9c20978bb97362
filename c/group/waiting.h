/* Whoever waits advances all groups, and a thread does so while nobody waits. */
#ifndef PYCOLL_WAITING_H
#define PYCOLL_WAITING_H

#include "group/state.h"

typedef struct {
    bool (*is_over)(const void *subject);
    const void *subject;
    pycoll_group *group; /* which an interrupt fails. With NULL, it only ends the wait. */
    double now_s, patience_s;
} pycoll_wait_terms;

/* Lets go of the lock now and then. Returns false after an interrupt. */
bool pycoll_wait_until(pycoll_engine *engine, const pycoll_wait_terms *terms);

void pycoll_wake_progress_thread(pycoll_engine *engine);
void pycoll_stop_progress_thread(pycoll_engine *engine);

#endif
