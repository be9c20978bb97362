/* The simulated clock. Events at one instant fire in the order in which they were set, so a run
 * gives the same times on every machine. */
#ifndef SIM_EVENTS_H
#define SIM_EVENTS_H

#include "support/report.h"

typedef struct sim_event {
    void (*fire)(void *context);
    void *context;
    size_t place; /* in the heap; 0 if it is not there */
    struct sim_event *next;
} sim_event;

double sim_now(void);

/* Fire the event `delay_s` from now. One that was set with this function is moved. */
void sim_after(sim_event *event, double delay_s);
void sim_cancel(sim_event *event);

/* Fire an event that is not set, once all that is due by now has fired. It cannot be moved. */
void sim_soon(sim_event *event);

/* Fire events until none is left. */
void sim_run(void);

/* End the simulation with a message. */
_Noreturn void sim_fail(const char *format, ...) PYCOLL_PRINTF(1, 2);

/* As calloc() and realloc(), but the simulation ends if memory runs out. */
void *sim_new(size_t count, size_t bytes);
void *sim_resize(void *block, size_t count, size_t bytes);

#endif
