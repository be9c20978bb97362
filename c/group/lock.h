/* More ways with the engine's lock than group.h offers. */
#ifndef PYCOLL_LOCK_H
#define PYCOLL_LOCK_H

#include "group/state.h"

void pycoll_lock_init(pycoll_engine *engine);

/* A mutex is not fair, so a thread that polls takes it back only after those that have waited. */
void pycoll_lock_after_others(pycoll_engine *engine);

/* Let go of the lock until `condition` is signalled. */
void pycoll_lock_sleep(pycoll_engine *engine, pthread_cond_t *condition);

static inline bool pycoll_lock_is_wanted(const pycoll_engine *engine) {
    return atomic_load_explicit(&engine->contenders, memory_order_relaxed) > 0;
}

#endif
