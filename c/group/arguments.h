/* What front ends pass to groups, and get back. */
#ifndef PYCOLL_ARGUMENTS_H
#define PYCOLL_ARGUMENTS_H

#include "plan/plan.h"

/* One rank's groups, with the lock and the thread that serve them all. */
typedef struct pycoll_engine pycoll_engine;

/* What an engine knows of the rank that it runs in. */
typedef struct {
    int world_rank, world_size;
    bool thread_safe; /* a thread of the engine's may use the wires at any time */
    /* Optional: sleep until a message arrives on any wire, for `seconds` at most. */
    void (*doze)(void *context, double seconds);
    void *context;
} pycoll_host;

typedef struct pycoll_wire pycoll_wire;

/* Everything that a group can be made from. Unused fields are zero. */
typedef struct {
    pycoll_options options;
    const pycoll_setting *settings;
    size_t setting_count;
    const pycoll_topology *topology; /* instead of options.topology */
    const pycoll_group *parent;      /* the group whose coordinates and settings are inherited */
    const int *members;              /* each rank's rank in the parent */
    int aggregators;                 /* the last ranks, which must then serve */
    const char *objection;           /* why this rank cannot go on; it only tells the others */
} pycoll_blueprint;

/* One collective, send or receive. Unused fields are zero. What the fields point to must last until
 * the call is over, except for `type_name`. */
typedef struct {
    pycoll_call call;
    const void *in; /* a broadcast has only `out`, and a send only `in` */
    void *out;
    const size_t *in_offsets, *out_offsets; /* of uneven parts, as in a pycoll_plan */

    /* What the elements really are, if not just `call.dtype`. Ranks must agree on all its text. */
    const char *type_name;

    int64_t tag; /* of a send or a receive: 0 or more. Negative tags are for pycoll's own use. */
    int *source; /* of a receive: gets the sender's rank */

    /* Both run under the engine's lock, on any thread, and must not call the engine. A collective
     * with a `before` runs alone: that is called once all earlier ones are over, and later ones
     * wait. `completed` is called once the call is over, before anything can see that it is. */
    void (*before)(void *context);
    void (*completed)(void *context, pycoll_status status);

    /* For a blocking call whose caller holds a lock of its own, as Python does. This runs on the
     * caller's thread, perhaps several times, before the call waits, uses MPI or moves much data.
     * A brief call is over without it. It must not call the engine. */
    void (*may_block)(void *context);

    void *context;
} pycoll_arguments;

typedef struct {
    size_t calls, bytes;
    double seconds;
} pycoll_totals;

#endif
