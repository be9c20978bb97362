/* The lock may be taken again by the thread that holds it, since a signal handler or a garbage
 * collector can call pycoll in the middle of anything. */
#include "group/lock.h"

#include "support/platform.h"

#include <sched.h>

static bool is_forked_child;

static void note_fork(void) {
    is_forked_child = true;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

void pycoll_lock_init(pycoll_engine *engine) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&engine->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
}

static void enter(pycoll_engine *engine) {
    if (engine->lock_depth++ > 0)
        return;
    engine->float_mode = pycoll_float_mode();
    if (engine->float_mode != 0)
        pycoll_set_float_mode(0);
}

static void leave(pycoll_engine *engine) {
    if (--engine->lock_depth == 0 && engine->float_mode != 0)
        pycoll_set_float_mode(engine->float_mode);
}

bool pycoll_engine_try_lock(pycoll_engine *engine) {
    if (is_forked_child || pthread_mutex_trylock(&engine->lock) != 0)
        return false;
    enter(engine);
    return true;
}

pycoll_status pycoll_engine_lock(pycoll_engine *engine) {
    if (pycoll_engine_try_lock(engine))
        return PYCOLL_OK;
    if (is_forked_child)
        return pycoll_fail(PYCOLL_ERR_MPI,
                           "this process is a forked child, which is no rank of the "
                           "job. Make all calls in the parent.");
    atomic_fetch_add(&engine->contenders, 1);
    pthread_mutex_lock(&engine->lock);
    atomic_fetch_sub(&engine->contenders, 1);
    enter(engine);
    return PYCOLL_OK;
}

void pycoll_engine_unlock(pycoll_engine *engine) {
    if (is_forked_child)
        return;
    leave(engine);
    pthread_mutex_unlock(&engine->lock);
}

/* The yields are few, because a thread that has only let go of an inner hold would wait for ever.
 */
void pycoll_lock_after_others(pycoll_engine *engine) {
    enum { MOST_YIELDS = 1000 };
    for (int yields = 0; yields < MOST_YIELDS && pycoll_lock_is_wanted(engine); yields++)
        sched_yield();
    pthread_mutex_lock(&engine->lock);
    enter(engine);
}

void pycoll_lock_sleep(pycoll_engine *engine, pthread_cond_t *condition) {
    leave(engine);
    pthread_cond_wait(condition, &engine->lock);
    enter(engine);
}
