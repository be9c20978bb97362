/* An actor is a simulated thread with a core to itself. Actors are coroutines: one runs at a time,
 * and the clock stands still while it does. */
#ifndef SIM_ACTORS_H
#define SIM_ACTORS_H

#include "sim/events.h"

typedef struct sim_actor sim_actor;
typedef struct sim_rank sim_rank;

/* Start a thread of `rank`. */
sim_actor *sim_spawn(sim_rank *rank, void (*body)(void *context), void *context);

/* The actor that is running, and its rank. */
sim_actor *sim_self(void);
sim_rank *sim_own_rank(void);

/* Keep this core busy. */
void sim_spend(double seconds);

/* Stop until another calls sim_resume(), which takes an actor so that it can be an event. */
void sim_suspend(void);
void sim_resume(void *actor);

/* What stands for a polling loop: return once the actor has been notified since it last idled, or
 * after `seconds`, which may be infinite. */
void sim_idle(double seconds);

/* Something that the actor may be polling for has changed. It sees that after `delay_s`. */
void sim_notify(sim_actor *actor, double delay_s);

#endif
