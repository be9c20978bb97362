/* The library's own threads. */
#ifndef PYCOLL_THREAD_H
#define PYCOLL_THREAD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* With all signals blocked, since those belong to the user's threads. */
bool pycoll_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
void pycoll_thread_join(pthread_t thread);

/* Keep the core busy until `*word` is no longer `seen`, or for `seconds`. Whether it has changed.
 */
bool pycoll_spin_while(atomic_int *word, int seen, double seconds);

/* Sleep until woken, unless `*word` is no longer `seen`. It may return early. */
void pycoll_sleep_while(atomic_int *word, int seen);
void pycoll_wake_sleepers(atomic_int *word, int count);

/* An MPI library may yield inside a poll, which costs a thread a whole time slice. From Linux 6.12
 * it can ask for short ones; older kernels ignore the request. */
void pycoll_ask_for_short_slices(void);

#endif
