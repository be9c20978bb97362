/* The library's own threads. */
#ifndef PYCOLL_THREAD_H
#define PYCOLL_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/* With all signals blocked, since those belong to the user's threads. */
bool pycoll_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* An MPI library may yield inside a poll, which costs a thread a whole time slice. From Linux 6.12
 * it can ask for short ones; older kernels ignore the request. */
void pycoll_ask_for_short_slices(void);

#endif
