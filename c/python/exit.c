#include "python/glue.h"

#include <math.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

static struct timespec grace;
static pycoll_text last_words;

static void *exit_after_grace(void *unused) {
    (void)unused;
    while (nanosleep(&grace, &grace) != 0)
        ;
    pycoll_log("%s", last_words.chars);
    _exit(1);
}

void pycoll_exit_within(double seconds, const char *reason) {
    pthread_t thread;
    grace.tv_sec = (time_t)fmin(ceil(seconds), 1e9);
    pycoll_append(&last_words, "%s", reason);
    if (pthread_create(&thread, NULL, exit_after_grace, NULL) == 0)
        pthread_detach(thread);
}
