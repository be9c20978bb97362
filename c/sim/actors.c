/* swapcontext() makes a system call for the signal mask, which would take most of a run. So it only
 * enters a new stack, and _longjmp() does the rest. Its fortified form refuses to change stacks. */
#undef _FORTIFY_SOURCE

#include "sim/actors.h"

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

enum { STACK_BYTES = 512 << 10, STAGGER_BYTES = 320, STAGGERS = 64 };

struct sim_actor {
    sim_event resumption;
    sim_rank *rank;
    bool started, ended, idle, notified;
    jmp_buf place;
    void (*body)(void *context);
    void *context;
    char *stack;
};

static sim_actor *running;
static jmp_buf scheduler;

sim_actor *sim_self(void) {
    return running;
}

sim_rank *sim_own_rank(void) {
    return running->rank;
}

static void live(void) {
    running->body(running->context);
    running->ended = true;
    _longjmp(scheduler, 1);
}

static void start(void) {
    /* Stacks that all began at one offset in a page would evict each other from the caches. */
    static size_t stacks;
    static ucontext_t entry;
    running->started = true;
    running->stack = sim_resize(NULL, STACK_BYTES, 1);
    getcontext(&entry);
    entry.uc_stack.ss_sp = running->stack;
    entry.uc_stack.ss_size = STACK_BYTES - stacks++ % STAGGERS * STAGGER_BYTES;
    makecontext(&entry, live, 0);
    setcontext(&entry);
}

static void run(void *actor) {
    running = actor;
    if (_setjmp(scheduler) == 0) {
        if (!running->started)
            start();
        _longjmp(running->place, 1);
    }
    if (running->ended)
        free(running->stack);
    running = NULL;
}

sim_actor *sim_spawn(sim_rank *rank, void (*body)(void *context), void *context) {
    sim_actor *actor = sim_new(1, sizeof *actor);
    *actor = (sim_actor){.resumption = {.fire = run, .context = actor},
                         .rank = rank,
                         .body = body,
                         .context = context};
    sim_resume(actor);
    return actor;
}

void sim_suspend(void) {
    if (_setjmp(running->place) == 0)
        _longjmp(scheduler, 1);
}

void sim_resume(void *actor) {
    sim_soon(&((sim_actor *)actor)->resumption);
}

void sim_spend(double seconds) {
    if (seconds > 0) {
        sim_after(&running->resumption, seconds);
        sim_suspend();
    }
}

void sim_idle(double seconds) {
    if (!running->notified) {
        running->idle = true;
        if (isfinite(seconds))
            sim_after(&running->resumption, seconds);
        sim_suspend();
    }
    running->idle = running->notified = false;
}

void sim_notify(sim_actor *actor, double delay_s) {
    bool was_waiting = actor->idle && !actor->notified;
    actor->notified = true;
    if (was_waiting && delay_s > 0) {
        sim_after(&actor->resumption, delay_s);
    } else if (was_waiting) {
        sim_cancel(&actor->resumption);
        sim_resume(actor);
    }
}
